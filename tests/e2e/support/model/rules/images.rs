//! The rules for images.

use std::io::Cursor;

use image::{ImageFormat, ImageReader};
use serde_json::Value;
use tackroom::api::Media;

use super::super::{Api, Request, Vendor, list, text};
use super::{Checked, Rule, require};

const MAX_BASE64_BYTES: usize = 5 << 20;

/// An image that a request holds inline.
pub(super) struct Image<'a> {
    /// The index of its message.
    message: usize,
    mime: &'a str,
    pub base64: &'a str,
}

pub(super) fn all(request: &Request) -> Vec<Image<'_>> {
    fn collect<'a>(part: &'a Value, message: usize, images: &mut Vec<Image<'a>>) {
        let url = text(part["image_url"].get("url").unwrap_or(&part["image_url"]));
        let source = &part["source"];
        let inline = match part["type"] == "image" {
            true => source["media_type"].as_str().zip(source["data"].as_str()),
            false => url.strip_prefix("data:").and_then(|url| url.split_once(";base64,")),
        };
        images.extend(inline.map(|(mime, base64)| Image { message, mime, base64 }));
        for inner in list(&part["content"]).iter().chain(list(&part["output"])) {
            collect(inner, message, images);
        }
    }
    let mut images = Vec::new();
    request.messages().iter().enumerate().for_each(|(m, it)| collect(it, m, &mut images));
    images
}

pub(super) fn check(request: &Request, vendor: Vendor, text_only: bool) -> Checked {
    let images = all(request);
    if text_only && !images.is_empty() {
        let (status, message) = match vendor {
            Vendor::OpenRouter => (404, "No endpoints found that support image input"),
            Vendor::StrictTemplate => (500, "image input is not supported"),
            Vendor::DeepSeek => (400, "unknown variant `image_url`, expected `text`"),
            _ => (400, "Invalid content type. image_url is only supported by certain models."),
        };
        return Err(Rule::Image.broken(message).status(status));
    }
    let anthropic = request.api == Api::Messages
        || (vendor == Vendor::OpenRouter && request.model().contains("claude"));
    for Image { message, mime, base64 } in &images {
        let at = format!("messages.{message}.content.image.source.base64");
        let bytes = Media::from_base64(*mime, base64).map(|media| media.data).unwrap_or_default();
        let format = image::guess_format(&bytes).ok().filter(|format| {
            matches!(
                format,
                ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::Gif | ImageFormat::WebP
            )
        });
        require!(format.is_some(), Image, "{at}: Could not process image");
        if !anthropic {
            continue;
        }
        require!(
            format.is_some_and(|format| format.to_mime_type() == *mime),
            Image,
            "{at}.data: Image does not match the provided media type {mime}"
        );
        require!(
            base64.len() <= MAX_BASE64_BYTES,
            Image,
            "{at}: image exceeds 5 MB maximum: {} bytes > {MAX_BASE64_BYTES} bytes",
            base64.len()
        );
        let (most, kind) =
            if images.len() > 20 { (2000, " for many-image requests") } else { (8000, "") };
        require!(
            size(&bytes).is_none_or(|(width, height)| width.max(height) <= most),
            Image,
            "{at}.data: At least one of the image dimensions exceed max allowed size{kind}: {most} pixels"
        );
    }
    Ok(())
}

/// The width and height in the header. Bytes that a test made up may have none.
fn size(bytes: &[u8]) -> Option<(u32, u32)> {
    let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    match bytes.get(12..16) {
        Some(b"IHDR") => number(16).zip(number(20)),
        _ => {
            ImageReader::new(Cursor::new(bytes)).with_guessed_format().ok()?.into_dimensions().ok()
        }
    }
}
