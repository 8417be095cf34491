//! Validates the pointers and text that a plugin passes. A dangling pointer cannot be detected.
//! Only running the plugin in a worker protects the host from one.

use tackroom_abi::{self as abi, Status};
use tackroom_plugin_api::Media;
use tackroom_plugin_api::bridge::Reply;

/// The most bytes in one text or array. A length beyond it is almost always a negative number.
const MAX_BYTES: usize = 256 << 20;

/// How an argument broke the rules.
#[derive(Debug, thiserror::Error)]
pub(super) enum Malformed {
    #[error("a null or misaligned pointer with a length of {0}")]
    Pointer(usize),
    #[error("a length of {0}, past the limit of {MAX_BYTES} bytes")]
    Length(usize),
    #[error("text that is not UTF-8 (after {} good bytes)", .0.valid_up_to())]
    Utf8(#[from] std::str::Utf8Error),
    #[error("malformed JSON ({0})")]
    Json(#[from] serde_json::Error),
}

/// # Safety
/// If `ptr` is not null, it points to `len` values that stay unchanged for `'a`.
unsafe fn items<'a, T>(ptr: *const T, len: usize) -> Result<&'a [T], Malformed> {
    if len == 0 {
        Ok(&[])
    } else if ptr.is_null() || !ptr.is_aligned() {
        Err(Malformed::Pointer(len))
    } else if len > MAX_BYTES / size_of::<T>() {
        Err(Malformed::Length(len))
    } else {
        // SAFETY: checked above as far as it can be; the rest is the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(ptr, len) })
    }
}

/// # Safety
/// The plugin lends `text` for `'a`.
pub(super) unsafe fn text<'a>(text: abi::Str) -> Result<&'a str, Malformed> {
    // SAFETY: the caller's promise.
    Ok(std::str::from_utf8(unsafe { items(text.ptr.cast(), text.len) }?)?)
}

/// JSON text, where empty stands for `{}`.
///
/// # Safety
/// As [`text`].
pub(super) unsafe fn json_text<'a>(json: abi::Str) -> Result<&'a str, Malformed> {
    // SAFETY: the caller's promise.
    unsafe { text(json) }.map(|json| if json.is_empty() { "{}" } else { json })
}

/// A copy of a completion.
///
/// # Safety
/// `payload` is null, or the plugin lends it and all that it points to for this call.
pub(super) unsafe fn reply(
    status: Status,
    payload: *const abi::Payload,
) -> Result<Reply, Malformed> {
    if payload.is_null() {
        return Ok(Reply::status(status));
    }
    // SAFETY: the caller's promise.
    unsafe {
        let payload = &items(payload, 1)?[0];
        let copy =
            |file: &abi::Media| Ok(Media::new(text(file.mime)?, items(file.data, file.len)?));
        let media: Result<_, Malformed> =
            items(payload.media, payload.media_len)?.iter().map(copy).collect();
        let (text, json) = (text(payload.text)?.to_owned(), text(payload.json)?.to_owned());
        Ok(Reply { status, text, json, media: media? })
    }
}
