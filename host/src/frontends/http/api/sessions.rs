//! Stored sessions.

use axum::Json;
use axum::response::{IntoResponse as _, NoContent, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_PAGE, MAX_PAGE, page_size};
use crate::ErrorCode;
use crate::SessionKey;
use crate::frontends::http::auth::Caller;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::input::{Path, Query};
use crate::sessions::{SearchHit, SessionInfo, Transcript};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::frontends::http) struct Page {
    /// The most entries to return.
    #[schemars(range(min = 1, max = MAX_PAGE), extend("default" = DEFAULT_PAGE))]
    limit: Option<usize>,
    /// The `next` of the previous page.
    before: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct ListedSession {
    #[serde(flatten)]
    session: SessionInfo,
    /// The start of its first message since its last reset.
    title: Option<String>,
}

/// A page of sessions.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct SessionList {
    sessions: Vec<ListedSession>,
    /// Pass it as `before` for the next page. It is null on the last page.
    next: Option<u64>,
}

pub(in crate::frontends::http) async fn list(
    Caller(caller): Caller,
    Query(page): Query<Page>,
) -> Result<Json<SessionList>, ApiError> {
    let size = page_size(page.limit)?;
    let mut sessions = caller.sessions(size + 1, page.before).await?;
    let next = (sessions.len() > size).then(|| sessions[size - 1].position);
    sessions.truncate(size);
    let titled = caller.titles(&sessions).await?.into_iter().zip(sessions);
    let listed = titled.map(|(title, session)| ListedSession { session, title }).collect();
    Ok(Json(SessionList { sessions: listed, next }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::frontends::http) struct Search {
    /// The words to look for.
    q: String,
    /// The most entries to return.
    #[schemars(range(min = 1, max = MAX_PAGE), extend("default" = DEFAULT_PAGE))]
    limit: Option<usize>,
}

/// The messages that were found, newest first.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct SearchResults {
    hits: Vec<SearchHit>,
    /// Whether `limit` left some out.
    more: bool,
}

pub(in crate::frontends::http) async fn search(
    Caller(caller): Caller,
    Query(search): Query<Search>,
) -> Result<Json<SearchResults>, ApiError> {
    if search.q.trim().is_empty() {
        return Err(ApiError::invalid("q", "is empty; give a word to look for"));
    }
    let size = page_size(search.limit)?;
    let mut hits = caller.search(&search.q, size + 1).await?;
    let more = hits.len() > size;
    hits.truncate(size);
    Ok(Json(SearchResults { hits, more }))
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct SessionPath {
    /// The session's key.
    key: String,
}

/// A session with its turns and messages, oldest first.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct TranscriptPage {
    #[serde(flatten)]
    transcript: Transcript,
    /// Pass it as `before` for earlier turns. It is null if there are none, or if no page was asked for.
    next: Option<u64>,
}

/// With `limit` or `before`, it gives the newest turns before that one, of any generation.
pub(in crate::frontends::http) async fn show(
    Caller(caller): Caller,
    Path(SessionPath { key }): Path<SessionPath>,
    Query(Page { limit, before }): Query<Page>,
) -> Result<Json<TranscriptPage>, ApiError> {
    let key = SessionKey::parse(&key)?;
    if limit.is_none() && before.is_none() {
        return Ok(Json(TranscriptPage { transcript: caller.show(&key).await?, next: None }));
    }
    let size = page_size(limit)?;
    let mut transcript = caller.page(&key, size + 1, before).await?;
    let next = (transcript.turns.len() > size).then(|| {
        let extra = transcript.turns.remove(0).id;
        transcript.messages.retain(|message| message.turn != extra);
        transcript.turns[0].id
    });
    Ok(Json(TranscriptPage { transcript, next }))
}

pub(in crate::frontends::http) async fn reset(
    Caller(caller): Caller,
    Path(SessionPath { key }): Path<SessionPath>,
) -> Result<NoContent, ApiError> {
    caller.reset(&SessionKey::parse(&key)?).await?;
    Ok(NoContent)
}

pub(in crate::frontends::http) async fn delete(
    Caller(caller): Caller,
    Path(SessionPath { key }): Path<SessionPath>,
) -> Result<NoContent, ApiError> {
    caller.delete(&SessionKey::parse(&key)?).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::frontends::http) struct MediaPath {
    /// The session's key.
    key: String,
    /// The last part of the file's `path`.
    name: String,
}

pub(in crate::frontends::http) async fn media(
    Caller(caller): Caller,
    Path(MediaPath { key, name }): Path<MediaPath>,
) -> Result<Response, ApiError> {
    let path = caller.media_path(&SessionKey::parse(&key)?, &name).await?;
    let file = tokio::fs::File::open(&path).await;
    let file = file.map_err(|error| ApiError::new(ErrorCode::MediaNotFound, error))?;
    let headers = [
        (
            "content-type",
            mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream"),
        ),
        ("content-disposition", "attachment"),
        ("x-content-type-options", "nosniff"),
        // If a browser shows the file all the same, it runs no script and has no origin.
        ("content-security-policy", "sandbox; default-src 'none'"),
        ("cache-control", "private, no-store"),
    ];
    Ok((headers, axum::body::Body::from_stream(tokio_util::io::ReaderStream::new(file)))
        .into_response())
}
