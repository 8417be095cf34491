//! The workspace's instructions for agents.

use std::ffi::OsString;

use futures_util::future::BoxFuture;

use super::read::read;
use super::{CallContext, FileError, Workspace};
use crate::tools::shorten::shorten;

/// The first of these that has any text is used.
const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

/// The instructions as `read` would show them within `limit` bytes, under a heading. The error is
/// for the user.
pub(in crate::tools) async fn workspace_instructions<'a>(
    context: &CallContext<'_>,
    limit: usize,
    may_read: impl Fn(String) -> BoxFuture<'a, bool>,
) -> Result<Option<String>, String> {
    let names = context.blocking((), |workspace| Ok::<_, FileError>(candidates(workspace))).await;
    for name in names.unwrap_or_default() {
        let unusable =
            |why: &dyn std::fmt::Display| format!("The model was not given {name}: {why}.");
        if !may_read(name.clone()).await {
            return Err(unusable(&"a rule in tools.rules restricts reading it"));
        }
        let file = read(context, &name).await.map_err(|error| unusable(&error))?;
        let text = file.result.text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if text.trim().is_empty() {
            continue;
        }
        let mut shown = (context.filter)(&name, text).await;
        if shown.is_error {
            return Err(unusable(&"middleware withholds it"));
        }
        shorten(&mut shown, limit);
        return Ok(Some(format!(
            "The workspace's {name} has these instructions:\n\n{}",
            shown.text.trim()
        )));
    }
    Ok(None)
}

/// The files that have one of the names in any letter case, the best first.
fn candidates(workspace: &Workspace) -> Vec<String> {
    let rank = |name: OsString| {
        let rank = NAMES.iter().position(|known| name.eq_ignore_ascii_case(known))?;
        let is_file = workspace.root().join(&name).is_file();
        name.into_string().ok().filter(|_| is_file).map(|name| (rank, name))
    };
    let entries = std::fs::read_dir(workspace.root()).into_iter().flatten().flatten();
    let mut found = Vec::from_iter(entries.filter_map(|entry| rank(entry.file_name())));
    found.sort_unstable();
    found.into_iter().map(|(_, name)| name).collect()
}
