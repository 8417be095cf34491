//! The systems on which nothing confines a command.

use std::io;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::tools::files::Workspace;

/// There is none.
pub(super) enum Sandbox {}

impl Sandbox {
    pub(super) fn missing() -> Option<&'static str> {
        Some("only Linux can enforce sandbox.mode")
    }

    pub(super) fn new(_: &Workspace, _: Option<&Path>) -> io::Result<(Self, Vec<PathBuf>)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn confine(self, _: &mut Command) {
        match self {}
    }
}
