//! Saving the files that tools deliver to the user.

use std::io::{self, Write as _};
use std::path::Path;

use sha2::{Digest as _, Sha256};
use tackroom_plugin_api::Media;

use crate::system::home::create_private_dir;
use crate::types::MediaFile;

/// Saves a file under a name that comes from its content and never from a tool.
pub fn save_file(folder: &Path, Media { mime, data }: &Media) -> io::Result<MediaFile> {
    let path = folder.join(stem(data)).with_extension(extension(mime));
    write_whole(&path, data)?;
    Ok(MediaFile { path, mime: mime.clone() })
}

/// Writes a private file, which nobody can see before it is whole.
pub(crate) fn write_whole(path: &Path, data: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(data)?;
    file.as_file().sync_data()?;
    Ok(file.persist(path).map(drop)?)
}

/// The name of a file with this content, without its extension.
pub(super) fn stem(data: &[u8]) -> String {
    hex::encode(&Sha256::digest(data)[..16])
}

/// Whether a file of this type is saved under an extension that says what it is.
pub(crate) fn has_extension(mime: &str) -> bool {
    extension(mime) != "bin"
}

/// The usual extension of a type that is safe to open, and `bin` for any other.
fn extension(mime: &str) -> &'static str {
    match mime.split(';').next().unwrap_or_default().trim().to_lowercase().as_str() {
        "image/png" => "png",
        "image/jpeg" => "jpg",
        "image/gif" => "gif",
        "image/webp" => "webp",
        "image/svg+xml" => "svg",
        "image/avif" => "avif",
        "image/heif" | "image/heic" => "heic",
        "image/tiff" => "tiff",
        "audio/aac" => "aac",
        "audio/mpeg" | "audio/mp3" => "mp3",
        "audio/wav" | "audio/x-wav" | "audio/wave" => "wav",
        "audio/ogg" | "audio/opus" => "ogg",
        "audio/flac" | "audio/x-flac" => "flac",
        "audio/mp4" | "audio/m4a" => "m4a",
        "video/mp4" => "mp4",
        "video/webm" => "webm",
        "video/quicktime" => "mov",
        "video/x-matroska" => "mkv",
        "application/zip" => "zip",
        "application/gzip" => "gz",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document" => "docx",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet" => "xlsx",
        "application/vnd.openxmlformats-officedocument.presentationml.presentation" => "pptx",
        "application/pdf" => "pdf",
        "application/json" => "json",
        "text/markdown" => "md",
        text if text.starts_with("text/") => "txt",
        _ => "bin",
    }
}
