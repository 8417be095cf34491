//! Reads files within the memory budget, for `read` and `message`.

use std::sync::Arc;

use tackroom_plugin_api::{Media, ToolResult};

use super::memory::{self, Reservation};
use super::names::{self, Found};
use super::target::MAX_FILE_BYTES;
use super::workspace::{Intent, Workspace};
use super::{CallContext, FileError, Output};

/// Why one of several files could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(in crate::tools) struct Unreadable {
    /// The index of the file's path in the list.
    pub(in crate::tools) index: usize,
    cause: FileError,
}

impl From<std::io::Error> for Unreadable {
    fn from(error: std::io::Error) -> Self {
        Self { index: 0, cause: error.into() }
    }
}

/// The tool `read`, before its lines are selected.
pub(super) async fn read(context: &CallContext<'_>, path: &str) -> Result<Output, FileError> {
    let convert = |path: &str, content| (present(path, content), path.to_owned());
    match load(context, [path.to_owned()].into(), MAX_FILE_BYTES, convert).await {
        Ok((mut files, memory)) => {
            let (result, path) = files.swap_remove(0);
            Ok(Output { result: result?, path: Some(path), memory })
        }
        Err(Unreadable { cause: FileError::Folder, .. }) => {
            let path = path.to_owned();
            let list = move |workspace: &Workspace| {
                let Found { target, path, .. } = find(workspace, &path)?;
                Ok(Output { path: Some(path), ..ToolResult::text(target.list()?).into() })
            };
            context.blocking((), list).await
        }
        Err(error) => Err(error.cause),
    }
}

/// Reads files of at most `limit` bytes in all, and calls `convert` with each real path and its
/// content. The caller keeps the reservation for as long as it keeps the results.
pub(in crate::tools) async fn load<T: Send + 'static>(
    context: &CallContext<'_>,
    paths: Arc<[String]>,
    limit: u64,
    convert: fn(&str, Vec<u8>) -> T,
) -> Result<(Vec<T>, Reservation), Unreadable> {
    // Most files are small enough to need no reservation, so they are read before they are measured.
    let mut expected = 0;
    loop {
        let (memory, listed) = (memory::reserve(expected).await, Arc::clone(&paths));
        let read = move |workspace: &Workspace| {
            let mut left = memory::allowance(expected).min(limit);
            each(&listed, |path| {
                let Found { target, path, .. } = find(workspace, path)?;
                let content = target.read(left)?;
                left -= content.len() as u64;
                Ok(convert(&path, content))
            })
        };
        match context.blocking(memory.clone(), read).await {
            Err(Unreadable { cause: FileError::Changed, .. }) if expected < limit => {}
            read => return Ok((read?, memory)),
        }
        expected = match expected {
            0 => total_size(context, Arc::clone(&paths), limit).await?.max(1),
            // A file has grown since it was measured.
            _ => limit,
        };
    }
}

async fn total_size(
    context: &CallContext<'_>,
    paths: Arc<[String]>,
    limit: u64,
) -> Result<u64, Unreadable> {
    let measure = move |workspace: &Workspace| {
        let mut total = 0;
        each(&paths, |path| {
            total += find(workspace, path)?.target.size()?;
            if total > limit { Err(FileError::TotalTooLarge(limit >> 20)) } else { Ok(()) }
        })?;
        Ok(total)
    };
    context.blocking((), measure).await
}

pub(super) fn find(workspace: &Workspace, path: &str) -> Result<Found, FileError> {
    names::find(workspace, path, Intent::Read)?.or_near_match()
}

fn each<T>(
    paths: &[String],
    mut work: impl FnMut(&str) -> Result<T, FileError>,
) -> Result<Vec<T>, Unreadable> {
    let step =
        |(index, path): (_, &String)| work(path).map_err(|cause| Unreadable { index, cause });
    paths.iter().enumerate().map(step).collect()
}

/// The media type of an image that models can take, from its first bytes.
pub fn image_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if content.contains(&0) => {
            Some("image/gif")
        }
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// Whether `read` gives this content as text.
pub(super) fn is_text(content: &[u8]) -> bool {
    image_type(content).is_none() && (std::str::from_utf8(content).is_ok() || !content.contains(&0))
}

/// A file's content as a model can take it.
fn present(path: &str, content: Vec<u8>) -> Result<ToolResult, FileError> {
    if is_text(&content) {
        let lossy = |error: std::string::FromUtf8Error| {
            String::from_utf8_lossy(error.as_bytes()).into_owned()
        };
        return Ok(ToolResult::text(String::from_utf8(content).unwrap_or_else(lossy)));
    }
    let mime = image_type(&content).ok_or(FileError::NotText)?;
    let text = format!("Read the image {path} ({mime}, {} bytes).", content.len());
    Ok(ToolResult { media: vec![Media::new(mime, content)], ..ToolResult::text(text) })
}

/// Applies a read's `offset` and `limit`. This comes after middleware, which must see the whole
/// file: one line from the middle of a private key does not look like a secret.
pub(super) fn select_lines(
    mut result: ToolResult,
    offset: Option<usize>,
    limit: Option<usize>,
) -> ToolResult {
    if result.is_error || !result.media.is_empty() || offset.or(limit).is_none() {
        return result;
    }
    let skipped = offset.unwrap_or(1).saturating_sub(1);
    let lines = || result.text.split_inclusive('\n');
    if skipped > 0 && lines().nth(skipped).is_none() {
        let count = lines().count();
        return ToolResult::error(format!("The offset is past the end: line {count} is the last."));
    }
    let limit = limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    result.text = lines().skip(skipped).take(limit).collect();
    result
}
