//! Fits a result into the model's context.

use tackroom_plugin_api::ToolResult;

const BYTES_PER_TOKEN: u64 = 4;
const PERCENT_OF_WINDOW: u64 = 30;
/// More than the longest notice takes.
const NOTICE_BYTES: usize = 128;
/// Leaves room for some content beside the notice, however small the window.
const MIN_LIMIT: usize = 2 * NOTICE_BYTES;

/// The most bytes of text that one result may have under this context window.
pub(super) fn limit(context_window: u64) -> usize {
    let bytes = context_window.saturating_mul(BYTES_PER_TOKEN * PERCENT_OF_WINDOW) / 100;
    usize::try_from(bytes).unwrap_or(usize::MAX).max(MIN_LIMIT)
}

/// Cuts the middle out of text that is longer than `limit`, and drops details that are.
pub(super) fn shorten(result: &mut ToolResult, limit: usize) {
    if !result.details.is_null() && result.details.to_string().len() > limit {
        result.details.take();
    }
    let text = &result.text;
    if text.len() <= limit {
        return;
    }
    let half = (limit - NOTICE_BYTES) / 2;
    let (head, rest) = text.split_at(text.floor_char_boundary(half));
    let (cut, tail) = rest.split_at(rest.ceil_char_boundary(rest.len() - half));
    let first = 1 + head.matches('\n').count();
    let last = first + cut.matches('\n').count();
    result.text = format!(
        "{head}\n[... truncated: {} of {} bytes were cut here, in lines {first} to {last} ...]\n{tail}",
        cut.len(),
        text.len(),
    );
}

/// The start of `text`, marked if there is more.
pub(crate) fn excerpt(text: &str, max_bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(max_bytes)) {
        (whole, "") => whole.to_owned(),
        (start, rest) => format!("{start}... ({} more bytes)", rest.len()),
    }
}
