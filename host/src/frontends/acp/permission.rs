//! Puts an approval to the editor as a permission request.

use agent_client_protocol_schema::v1::{
    self as acp, PermissionOption, PermissionOptionKind, ToolCallContent, ToolCallStatus, ToolKind,
};
use serde_json::Value;

use super::frames::Payload;
use super::text::{fenced, visible};
use super::{calls, diff};
use crate::SessionKey;
use crate::ask::Decision;

pub(super) const METHOD: &str = "session/request_permission";
const ALLOW: &str = "allow";
const ALLOW_FOR_SESSION: &str = "allow-for-session";
const EXPLAIN: &str = "reject-with-reason";

/// The choices of a request. `for_session` is what the user may allow for the rest of the session.
/// A permission request takes no text, so only an editor with forms can give a reason.
pub(super) fn options(for_session: Option<&str>, has_forms: bool) -> Vec<PermissionOption> {
    use PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};

    let always = |kinds| {
        PermissionOption::new(
            ALLOW_FOR_SESSION,
            format!("Allow {} in this session", visible(kinds)),
            AllowAlways,
        )
    };
    let options = [
        Some(PermissionOption::new(ALLOW, "Allow", AllowOnce)),
        for_session.map(always),
        Some(PermissionOption::new("reject", "Reject", RejectOnce)),
        has_forms.then(|| PermissionOption::new(EXPLAIN, "Reject, and say why", RejectOnce)),
    ];
    options.into_iter().flatten().collect()
}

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
    options: Vec<PermissionOption>,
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

/// What the user chose. It is `None` if she rejects the action and has a reason to give. An unknown
/// choice is a denial.
pub(super) fn decision(result: Option<Payload>, offers_session: bool) -> Option<Decision> {
    let response = result.and_then(|it| it.parse::<acp::RequestPermissionResponse>().ok());
    let Some(acp::RequestPermissionOutcome::Selected(selected)) = response.map(|it| it.outcome)
    else {
        return Some(Decision::default());
    };
    match selected.option_id.to_string().as_str() {
        ALLOW => Some(Decision::Allow),
        ALLOW_FOR_SESSION if offers_session => Some(Decision::AllowForSession),
        EXPLAIN => None,
        _ => Some(Decision::default()),
    }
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
