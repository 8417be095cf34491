//! Puts an approval to the editor as a permission request.

use agent_client_protocol_schema::v1::{
    self as acp, PermissionOption, PermissionOptionKind, ToolCallContent, ToolCallStatus, ToolKind,
};
use serde_json::Value;

use super::frames::Payload;
use super::text::{fenced, visible};
use super::{calls, diff};
use crate::SessionKey;

pub(super) const METHOD: &str = "session/request_permission";
const ALLOW: &str = "allow";

/// Finds the call that an approval is about, among the calls that have not been asked about.
///
/// An approval names only its tool, and its details usually repeat the call's arguments. This gives
/// the first call with exactly those arguments, or else the only call that does not contradict
/// them. That is a guess, so the request also shows the approval's own summary.
pub(super) fn find_call<'a>(
    calls: impl Iterator<Item = (usize, &'a acp::ToolCall)>,
    tool: &str,
    details: &Value,
) -> Option<usize> {
    let agrees = |call: &acp::ToolCall| {
        let mut args = call.raw_input.iter().flat_map(Value::as_object).flatten();
        call.name.as_deref() == Some(tool)
            && args.all(|(name, value)| details.get(name).is_none_or(|detail| detail == value))
    };
    let candidates: Vec<_> = calls.filter(|(_, call)| agrees(call)).collect();
    let is_same = |(_, call): &&(usize, &acp::ToolCall)| call.raw_input.as_ref() == Some(details);
    let same = candidates.iter().find(is_same);
    same.or(candidates.first().filter(|_| candidates.len() == 1)).map(|(index, _)| *index)
}

/// The request for `call`. It always has the host's `summary`, which says what is really at stake.
///
/// The arguments of a write do not say what the file held. If the summary does, the call keeps that
/// diff from now on.
pub(super) fn request(
    session: &SessionKey,
    call: &mut acp::ToolCall,
    summary: &str,
) -> acp::RequestPermissionRequest {
    if let Some(diffs) = diffs_of_write(call, summary) {
        call.content = diffs.into_iter().map(Into::into).collect();
    }
    let summary = visible(summary.trim());
    // Some editors show only the title, so it must have all of a command and every warning.
    let title = match call.kind {
        _ if summary.is_empty() => call.title.clone(),
        ToolKind::Edit => diff::remarks(&summary).collect::<Vec<_>>().join("\n"),
        _ => summary.clone(),
    };
    let said = (!summary.is_empty()).then(|| ToolCallContent::from(fenced(&summary)));
    let mut shown = call.clone().status(ToolCallStatus::Pending);
    shown.title = title;
    shown.content.extend(said);
    let options = vec![
        PermissionOption::new(ALLOW, "Allow", PermissionOptionKind::AllowOnce),
        PermissionOption::new("reject", "Reject", PermissionOptionKind::RejectOnce),
    ];
    acp::RequestPermissionRequest::new(session.to_string(), shown.into(), options)
}

/// The diff of a call that writes one whole file, if the summary tells all of it.
fn diffs_of_write(call: &acp::ToolCall, summary: &str) -> Option<Vec<acp::Diff>> {
    let ([file], text) = (&call.locations[..], calls::written_text(call)?) else { return None };
    // A guard's reason for asking comes first, on a line in brackets.
    let after_reason = summary.strip_prefix('[').and_then(|rest| rest.split_once("]\n"));
    let summary = after_reason.map_or(summary, |(_, rest)| rest);
    if summary.starts_with("create ") {
        return Some(vec![acp::Diff::new(&file.path, text)]);
    }
    // A remark after the heading says that something is left out. A long line may also be cut.
    let hunks = diff::hunks(&file.path, summary);
    let is_whole = summary.starts_with("overwrite ")
        && diff::remarks(summary).count() == 1
        && hunks.iter().all(|hunk| text.contains(hunk.new_text.trim_end_matches('\n')));
    (is_whole && !hunks.is_empty()).then_some(hunks)
}

/// Only the choice of the option that allows is a yes.
pub(super) fn is_granted(result: &Payload) -> bool {
    result.parse::<acp::RequestPermissionResponse>().is_ok_and(|response| {
        matches!(response.outcome, acp::RequestPermissionOutcome::Selected(selected)
            if selected.option_id.to_string() == ALLOW)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_approval_belongs_to_a_call_only_if_no_other_call_fits() {
        let call = |name: &str, command| {
            acp::ToolCall::new("id", "")
                .name(name.to_owned())
                .raw_input(json!({ "command": command }))
        };
        let calls = [call("exec", "a"), call("exec", "b"), call("shell", "a")];
        let find = |tool, details| find_call(calls.iter().enumerate(), tool, &details);
        assert_eq!(find("exec", json!({ "command": "b" })), Some(1));
        assert_eq!(find("shell", json!({ "reason": "why" })), Some(2));
        assert_eq!(find("exec", json!({ "reason": "why" })), None);
        assert_eq!(find("shell", json!({ "command": "b" })), None);
    }
}
