//! Fits a result into the model's context.

use serde_json::Value;
use tackroom_plugin_api::ToolResult;

const BYTES_PER_TOKEN: u64 = 4;
const PERCENT_OF_WINDOW: u64 = 30;
/// More than the longest notice takes.
const NOTICE_BYTES: usize = 128;
/// Leaves room for some content beside the notice, however small the window.
const MIN_LIMIT: usize = 2 * NOTICE_BYTES;
/// Claude Code replaces a result of over 500,000 characters with its first 2,000.
const MAX_LIMIT: usize = 500_000;

/// The most bytes of text that one result may have under this context window.
pub(super) fn limit(context_window: u64) -> usize {
    let bytes = context_window.saturating_mul(BYTES_PER_TOKEN * PERCENT_OF_WINDOW) / 100;
    usize::try_from(bytes).unwrap_or(usize::MAX).clamp(MIN_LIMIT, MAX_LIMIT)
}

/// Cuts the middle out of text that is longer than `limit`, and drops details that are.
pub(super) fn shorten(result: &mut ToolResult, limit: usize) {
    if details_size(result) > limit {
        result.details.take();
    }
    if let Some(text) = without_middle(&result.text, limit) {
        result.text = text;
    }
}

/// What [`shorten`] would leave of a result.
pub(super) fn shortened(result: &ToolResult, limit: usize) -> ToolResult {
    ToolResult {
        text: without_middle(&result.text, limit).unwrap_or_else(|| result.text.clone()),
        is_error: result.is_error,
        details: if details_size(result) > limit { Value::Null } else { result.details.clone() },
        media: result.media.clone(),
    }
}

/// The bytes of a result's details as JSON.
pub(super) fn details_size(result: &ToolResult) -> usize {
    if result.details.is_null() { 0 } else { result.details.to_string().len() }
}

fn without_middle(text: &str, limit: usize) -> Option<String> {
    if text.len() <= limit {
        return None;
    }
    let half = (limit - NOTICE_BYTES) / 2;
    let (head, rest) = text.split_at(text.floor_char_boundary(half));
    let (cut, tail) = rest.split_at(rest.ceil_char_boundary(rest.len() - half));
    let first = 1 + head.matches('\n').count();
    let last = first + cut.matches('\n').count();
    Some(format!(
        "{head}\n[... truncated: {} of {} bytes were cut here, in lines {first} to {last} ...]\n{tail}",
        cut.len(),
        text.len(),
    ))
}

/// Whether a line is one of the host's notices that text was cut: from a result, from a command's
/// output, or to fit the context window.
pub(super) fn is_cut_notice(line: &str) -> bool {
    let notice = line.trim().strip_prefix("[... ").and_then(|rest| rest.strip_suffix(" ...]"));
    notice.is_some_and(|it| it.starts_with("truncated: ") || it.ends_with(" bytes were not kept"))
}

/// The start of `text`, marked if there is more.
pub(crate) fn excerpt(text: &str, max_bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(max_bytes)) {
        (whole, "") => whole.to_owned(),
        (start, rest) => format!("{start}... ({} more bytes)", rest.len()),
    }
}
