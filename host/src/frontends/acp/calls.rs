//! Describes a tool call to an editor: its title, its kind, its files and its diff.
//!
//! The host's tools and the agent programs' own tools use a few usual names for themselves and for
//! their arguments. A call that has other names is shown with its name and its raw arguments.

use std::path::Path;

use agent_client_protocol_schema::v1::{
    self as acp, Diff, SessionUpdate, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolKind,
};
use serde::Deserialize;
use serde_json::Value;

use super::diff;
use super::text::{fenced, one_line};

const MAX_TITLE_CHARS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    #[serde(alias = "file_path", alias = "filePath", alias = "notebook_path")]
    path: Option<String>,
    /// The first line to read.
    offset: Value,
    #[serde(alias = "cmd", alias = "pattern", alias = "query", alias = "url")]
    command: Option<String>,
    /// An agent's own words for a call whose arguments it does not report.
    title: Option<String>,
    content: Option<String>,
    #[serde(rename = "oldText", alias = "old_string", alias = "oldString")]
    old_text: Option<String>,
    #[serde(rename = "newText", alias = "new_string", alias = "newString")]
    new_text: Option<String>,
    /// The files of a patch.
    changes: Vec<FileChange>,
}

#[derive(Deserialize)]
struct FileChange {
    path: String,
    kind: ChangeKind,
    /// The content of a file that is added or deleted, or else a unified diff.
    diff: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum ChangeKind {
    Add,
    Delete,
    Update {
        /// Where the file goes, if it is also moved.
        move_path: Option<String>,
    },
    #[serde(other)]
    Unknown,
}

impl FileChange {
    fn paths(&self) -> impl Iterator<Item = &String> {
        let target = match &self.kind {
            ChangeKind::Update { move_path } => move_path.as_ref(),
            _ => None,
        };
        [&self.path].into_iter().chain(target)
    }
}

/// A call's id for the editor. A harness's id is unique only in its turn, and this one is unique in
/// the session.
pub(super) fn call_id(run: &str, id: &str) -> acp::ToolCallId {
    acp::ToolCallId::new(format!("{run}/{id}"))
}

/// A call that has begun. Its relative paths start from `cwd`.
pub(super) fn describe(id: acp::ToolCallId, name: &str, args: &Value, cwd: &Path) -> acp::ToolCall {
    let kind = kind(name);
    let known = (kind != ToolKind::Other).then(|| Arguments::deserialize(args).ok());
    let known = known.flatten().unwrap_or_default();
    let paths = known.path.iter().chain(known.changes.iter().flat_map(FileChange::paths));
    let paths: Vec<_> = paths.map(String::as_str).collect();
    let title = match (&known.command, kind) {
        (Some(command), ToolKind::Execute) => command.clone(),
        (Some(subject), _) => format!("{name} {subject}"),
        (None, _) => known.title.clone().unwrap_or_else(|| format!("{name} {}", paths.join(", "))),
    };
    let line = known.offset.as_u64().and_then(|line| u32::try_from(line).ok());
    let locations = paths.iter().map(|path| ToolCallLocation::new(cwd.join(path)).line(line));
    let locations = locations.collect();
    let changes = if kind == ToolKind::Edit { changes(known, cwd) } else { Vec::new() };
    acp::ToolCall::new(id, one_line(&title, MAX_TITLE_CHARS))
        .name(name.to_owned())
        .kind(kind)
        .status(ToolCallStatus::InProgress)
        .locations(locations)
        .content(changes)
        .raw_input(args.clone())
}

/// The update that ends a call. A change that succeeded keeps its diff, and a failed one loses it.
pub(super) fn finish(call: acp::ToolCall, result: &str, is_error: bool) -> SessionUpdate {
    let (status, mut content) = match is_error {
        true => (ToolCallStatus::Failed, Vec::new()),
        false => (ToolCallStatus::Completed, call.content),
    };
    content.extend((!result.is_empty()).then(|| ToolCallContent::from(fenced(result))));
    let fields = acp::ToolCallUpdateFields::new().status(status).content(content);
    let fields = fields.raw_output(Value::from(result));
    SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(call.tool_call_id, fields))
}

fn kind(name: &str) -> ToolKind {
    match name.to_ascii_lowercase().replace('_', "").as_str() {
        "read" | "readfile" | "viewimage" => ToolKind::Read,
        "write" | "writefile" | "edit" | "notebookedit" | "applypatch" => ToolKind::Edit,
        "exec" | "execute" | "execcommand" | "bash" | "shell" => ToolKind::Execute,
        "search" | "grep" | "glob" | "toolsearch" => ToolKind::Search,
        "fetch" | "webfetch" | "websearch" => ToolKind::Fetch,
        "delete" => ToolKind::Delete,
        "move" => ToolKind::Move,
        "think" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

/// The text of the file, if all that the call does is to write one whole file.
pub(super) fn written_text(call: &acp::ToolCall) -> Option<String> {
    let args = call.raw_input.as_ref().filter(|_| call.kind == ToolKind::Edit)?;
    let Arguments { content, mut changes, .. } = Arguments::deserialize(args).ok()?;
    match changes[..] {
        [] => content,
        [FileChange { kind: ChangeKind::Add, .. }] => changes.pop().map(|change| change.diff),
        _ => None,
    }
}

/// What a call changes, from its arguments alone. Reading the files would bypass the tools' rules.
///
/// A write does not say what the file held, and a diff without old text would claim that the file
/// is new. So the text of a whole file is shown as a code block.
fn changes(known: Arguments, cwd: &Path) -> Vec<ToolCallContent> {
    let Arguments { path, content, old_text, new_text, changes, .. } = known;
    let of_file = match (path, old_text, new_text.or(content)) {
        (Some(path), Some(old), Some(new)) => {
            Some(Diff::new(cwd.join(path), new).old_text(old).into())
        }
        (_, _, new) => new.map(|text| fenced(&text).into()),
    };
    let of_patch = changes.into_iter().flat_map(|FileChange { path, kind, diff: text }| {
        let path = cwd.join(path);
        match kind {
            ChangeKind::Add | ChangeKind::Unknown => vec![ToolCallContent::from(fenced(&text))],
            ChangeKind::Delete => vec![Diff::new(path, "").old_text(text).into()],
            ChangeKind::Update { .. } => {
                diff::hunks(&path, &text).into_iter().map(Into::into).collect()
            }
        }
    });
    of_file.into_iter().chain(of_patch).collect()
}
