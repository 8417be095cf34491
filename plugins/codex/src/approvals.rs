//! Describes Codex's command or patch to the person who approves it.

use std::fs::File;
use std::io::{Read as _, Seek as _, SeekFrom};
use std::path::Path;

use serde::Deserialize;
use tackroom_plugin_api::files::{FileRules, Refusal};
use tackroom_plugin_api::{Attempt, EquivalentCall, SandboxMode, diff};

use crate::messages::{CommandApproval, FileChange};

/// How much of the end of a thread's file is searched for the call that is waiting.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

/// How much of the model's reason is shown.
const MAX_REASON_CHARS: usize = 500;

const OUTSIDE_WARNING: &str = "Run a command outside the sandbox. It can change all that you can.";
const MAYBE_OUTSIDE_WARNING: &str = "Run a command that may run outside the sandbox, where it can change \
                               all that you can. Codex does not say whether this one will.";

/// The summary of a request to run `command`. `rollout` is the file in which Codex keeps the thread.
pub fn command(
    attempt: &Attempt,
    command: &str,
    request: &CommandApproval,
    rollout: Option<&Path>,
) -> String {
    if attempt.sandbox == SandboxMode::Off {
        return command.to_owned();
    }
    // Unless the model gave a reason, the request does not show whether the command will leave the
    // sandbox. The model's call in the rollout does, but Codex does not record a call from code.
    let arguments = rollout.and_then(|file| arguments_of(&request.item_id, file));
    let stays_inside =
        arguments.map(|it| it.sandbox_permissions.is_none_or(|it| it == "use_default"));
    match (&request.reason, stays_inside) {
        // The reason is quoted on one line, so that it cannot pass for a part of the request.
        (Some(reason), _) => {
            let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
            format!("{OUTSIDE_WARNING}\nThe model's reason: {reason:?}\n{command}")
        }
        (None, Some(false)) => format!("{OUTSIDE_WARNING}\n{command}"),
        (None, None) => format!("{MAYBE_OUTSIDE_WARNING}\n{command}"),
        (None, Some(true)) => command.to_owned(),
    }
}

/// One line of a rollout that holds a tool call or its output.
#[derive(Deserialize)]
struct RolloutLine {
    payload: RolloutCall,
}

#[derive(Deserialize)]
struct RolloutCall {
    #[serde(rename = "type")]
    kind: String,
    call_id: String,
    /// JSON as text. An output has none.
    arguments: Option<String>,
}

#[derive(Deserialize)]
struct CommandArguments {
    sandbox_permissions: Option<String>,
}

fn arguments_of(call_id: &str, rollout: &Path) -> Option<CommandArguments> {
    let (mut file, mut end) = (File::open(rollout).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(MAX_SEARCHED_BYTES)))
        .ok()?;
    file.read_to_end(&mut end).ok()?;
    let end = String::from_utf8_lossy(&end);
    let lines = end.lines().rev().filter(|line| line.contains(call_id));
    let mut items = lines.flat_map(serde_json::from_str::<RolloutLine>).map(|line| line.payload);
    // If the last item with this id is an output, the rollout holds only an earlier call.
    let last = items.find(|it| it.call_id == call_id && it.kind.starts_with("function_call"))?;
    serde_json::from_str(&last.arguments?).ok()
}

/// The calls of the host's file tools that would make one change of a patch.
pub fn equivalents(FileChange { path, kind, .. }: &FileChange) -> Vec<EquivalentCall> {
    match (kind.name.as_str(), &kind.move_path) {
        ("update", None) => vec![EquivalentCall::on_file("edit", path)],
        (_, to) => {
            [path].into_iter().chain(to).map(|it| EquivalentCall::on_file("write", it)).collect()
        }
    }
}

/// The summary of a patch, with a diff of each file; or why the sandbox's rules refuse it. Codex
/// applies an approved patch outside its sandbox, so the paths must be checked here.
pub fn patch(attempt: &Attempt, changes: &[FileChange]) -> Result<String, (String, Refusal)> {
    let rules = FileRules::of(attempt);
    let replaced = |path: &str, is_whole: bool| match attempt.sandbox {
        SandboxMode::Off => Ok(std::fs::read_to_string(path).ok()),
        _ if is_whole => rules.check_rewrite(path).map_err(|refusal| (path.to_owned(), refusal)),
        _ => rules.check_write(path).map(|_| None).map_err(|refusal| (path.to_owned(), refusal)),
    };
    let describe = |FileChange { path, diff: lines, kind, .. }: &FileChange| {
        let whole = |path: &str, new: &str| {
            let old = replaced(path, true)?;
            let verb = if old.is_some() { "overwrite" } else { "create" };
            Ok(format!("{verb} {path}\n{}", diff::unified(&old.unwrap_or_default(), new)))
        };
        match (kind.name.as_str(), &kind.move_path) {
            ("add", _) => whole(path, lines),
            ("delete", _) => replaced(path, false)
                .map(|_| format!("delete {path}\n{}", diff::unified(lines, ""))),
            (_, None) => replaced(path, false).map(|_| format!("change {path}\n{lines}")),
            (_, Some(to)) => {
                replaced(path, false)?;
                let lost = replaced(to, true)?
                    .map(|old| format!("\noverwrite {to}\n{}", diff::unified(&old, "")));
                Ok(format!("change {path}\n{lines}{}", lost.unwrap_or_default()))
            }
        }
    };
    let parts: Vec<String> = changes.iter().map(describe).collect::<Result<_, _>>()?;
    if parts.is_empty() {
        return Err(("an unknown file".to_owned(), Refusal::Unreadable));
    }
    Ok(parts.iter().map(|part| part.trim_end()).collect::<Vec<_>>().join("\n"))
}
