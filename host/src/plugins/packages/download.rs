//! Getting a file from a web server or from a path.

use std::io::Write;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt as _, TryStreamExt as _};
use reqwest::redirect::{Attempt, Policy};
use tokio_util::bytes::Bytes;
use tokio_util::io::ReaderStream;

use super::{PackageError, Result};
use crate::config::PackageUrl;
use crate::system::http_client::{causes, http_client, is_local};

/// How long a server may send nothing.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

/// How far the download of an archive has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct DownloadProgress<'a> {
    /// The archive's URL, without its login.
    pub file: &'a str,
    /// How many bytes have come.
    pub done: u64,
    /// How many there are, if that is known.
    pub total: Option<u64>,
}

/// What is told of each step of a download.
pub(crate) type OnProgress<'a> = &'a (dyn Fn(DownloadProgress<'_>) + Sync);

/// A download that has begun.
pub(super) struct Download {
    file: String,
    /// What the server says of its length.
    length: Option<u64>,
    chunks: BoxStream<'static, Result<Bytes, String>>,
}

impl Download {
    pub(super) async fn start(url: &PackageUrl) -> Result<Self> {
        let failed = |cause: String| PackageError::DownloadFailed { file: url.to_string(), cause };
        if let Some(path) = url.local_path() {
            let opened = tokio::fs::File::open(path).await.map_err(|it| failed(it.to_string()))?;
            let chunks =
                ReaderStream::with_capacity(opened, 1 << 20).map_err(|it| it.to_string()).boxed();
            return Ok(Self { file: url.to_string(), length: None, chunks });
        }
        let client = http_client(url.url(), Policy::custom(redirect)).await;
        let request = client.map_err(|it| failed(it.to_string()))?.get(url.url().clone()).send();
        let response = tokio::time::timeout(STALL_LIMIT, request).await;
        let response =
            response.map_err(|_| failed(stalled()))?.map_err(|it| failed(describe(it)))?;
        if !response.status().is_success() {
            return Err(failed(format!("the server answered {}", response.status())));
        }
        let length = response.content_length();
        Ok(Self {
            file: url.to_string(),
            length,
            chunks: response.bytes_stream().map_err(describe).boxed(),
        })
    }

    /// Writes the file, and gives its length. It gives `None` as soon as that is more than `most`.
    /// A failure to write goes through `unwritable`.
    pub(super) async fn save(
        mut self,
        to: &mut (dyn Write + Send),
        most: u64,
        unwritable: impl Fn(std::io::Error) -> PackageError,
        on_progress: OnProgress<'_>,
    ) -> Result<Option<u64>> {
        let mut done = 0;
        while done.max(self.length.unwrap_or(0)) <= most {
            let chunk = tokio::time::timeout(STALL_LIMIT, self.chunks.next()).await;
            match chunk.unwrap_or_else(|_| Some(Err(stalled()))) {
                Some(Ok(chunk)) => {
                    to.write_all(&chunk).map_err(&unwritable)?;
                    done += chunk.len() as u64;
                    on_progress(DownloadProgress { file: &self.file, done, total: self.length });
                }
                Some(Err(cause)) => {
                    return Err(PackageError::DownloadCut { file: self.file, got: done, cause });
                }
                None => return Ok(Some(done)),
            }
        }
        Ok(None)
    }
}

/// A file of at most so many mebibytes.
pub(super) async fn small_file(url: &PackageUrl, mebibytes: u64) -> Result<Vec<u8>> {
    let (mut content, unwritable) = (Vec::new(), |error| PackageError::malformed(url, error));
    let saved = Download::start(url)
        .await?
        .save(&mut content, mebibytes << 20, unwritable, &|_| ())
        .await?;
    let too_long =
        || PackageError::malformed(url, format_args!("it is larger than {mebibytes} MiB"));
    saved.map(|_| content).ok_or_else(too_long)
}

/// A release page sends its clients on to where the files are. Only loopback may send them to plain HTTP.
fn redirect(attempt: Attempt) -> reqwest::redirect::Action {
    let is_on_loopback = attempt.previous().iter().chain([attempt.url()]).all(is_local);
    if attempt.previous().len() > MAX_REDIRECTS {
        attempt.error("there are too many redirects")
    } else if attempt.url().scheme() == "https" || is_on_loopback {
        attempt.follow()
    } else {
        attempt.error("it leads to plain HTTP, which is accepted only on loopback")
    }
}

fn stalled() -> String {
    format!("the server sent nothing for {STALL_LIMIT:?}")
}

/// A URL can hold a token.
fn describe(error: reqwest::Error) -> String {
    causes(&error.without_url())
}
