use std::{slice, str};

use tackroom_abi as abi;

use crate::Media;
use crate::bridge::Reply;

pub fn lend(text: &str) -> abi::Str {
    abi::Str { ptr: text.as_ptr().cast(), len: text.len() }
}

pub fn lend_media(media: &[Media]) -> Vec<abi::Media> {
    let lend_one = |file: &Media| abi::Media {
        mime: lend(&file.mime),
        data: file.data.as_ptr(),
        len: file.data.len(),
    };
    media.iter().map(lend_one).collect()
}

pub fn with_payload<T>(reply: &Reply, use_it: impl FnOnce(&abi::Payload) -> T) -> T {
    let media = lend_media(&reply.media);
    use_it(&abi::Payload {
        text: lend(&reply.text),
        json: lend(&reply.json),
        media: media.as_ptr(),
        media_len: media.len(),
    })
}

pub(super) unsafe fn items<'a, T>(ptr: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise; only an empty slice may come with a null pointer.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(ptr, len) } }
}

pub(super) unsafe fn text<'a>(text: abi::Str) -> &'a str {
    // SAFETY: the host sends only UTF-8, and the caller vouches for the lifetime.
    unsafe { str::from_utf8_unchecked(items(text.ptr.cast(), text.len)) }
}

pub(super) unsafe fn files<'a>(ptr: *const abi::Media, len: usize) -> Vec<(&'a str, &'a [u8])> {
    // SAFETY: the caller's promise covers the array and all that it points to.
    unsafe {
        items(ptr, len).iter().map(|file| (text(file.mime), items(file.data, file.len))).collect()
    }
}

pub(super) unsafe fn copy_media(ptr: *const abi::Media, len: usize) -> Vec<Media> {
    // SAFETY: the caller's promise, and nothing borrowed outlives this call.
    unsafe { files(ptr, len) }.into_iter().map(|(mime, data)| Media::new(mime, data)).collect()
}
