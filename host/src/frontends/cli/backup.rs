//! `tackroom backup` and `tackroom restore`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Output;
use crate::sessions::Backup;
use crate::{Error, Host};

// These are commands both of `tackroom` and of `tackroom sessions`.
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write the SQLite store and its delivered files to one archive, even while a server runs
    #[command(display_order = 12)]
    Backup {
        /// A new file, or a FOLDER/ to put a file with the time in its name into
        path: PathBuf,
    },
    /// Put a backup in the place of the SQLite store; stop every server first
    #[command(display_order = 13)]
    Restore {
        /// A backup, or a folder whose newest backup is taken
        path: PathBuf,
    },
}

pub(super) fn run(host: &Host, command: Command, output: &Output) -> Result<ExitCode, Error> {
    let (done, way, backup) = match command {
        Command::Backup { path } => ("Wrote", "to", host.backup(&path)?),
        Command::Restore { path } => ("Restored", "from", host.restore(&path)?),
    };
    output.result(&backup, |Backup { path, sessions, files, replaced, restored_tokens, .. }| {
        let path = path.display();
        let mut text = format!("{done} the store {way} {path} (sessions: {sessions}, delivered files: {files}).\n");
        if let Some(old) = replaced {
            text += &format!("The earlier store is in {}. Delete it when you no longer need it.\n", old.display());
        }
        if !restored_tokens.is_empty() {
            let names = restored_tokens.join(", ");
            text += &format!("These tokens work again: {names}. Revoke any that you had revoked since the backup.\n");
        }
        text
    })
}
