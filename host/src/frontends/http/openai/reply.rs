//! A turn as a chat completion, whole or in chunks.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use futures_util::{StreamExt as _, stream};
use http::HeaderValue;
use tokio::time::{Instant, timeout_at};

use super::request::Streaming;
use super::response::{ChatCompletion, Chunk, ChunkChoice, Delta, Head, StreamEvent};
use crate::frontends::http::error::ApiError;
use crate::frontends::http::sse;
use crate::frontends::irrevocable::Irrevocable;
use crate::{ErrorCode, RunningTurn, TurnEvent, TurnResult};

/// How long after an attempt began a stream's head is held back, so that a failure can still have
/// its own status.
const HEAD_DELAY: Duration = Duration::from_secs(1);

/// The response to one request. Dropping it, as a lost connection does, cancels the turn.
pub(super) struct Reply {
    turn: RunningTurn,
    chunks: Chunks,
}

/// Writes the parts of a completion.
struct Chunks {
    run: String,
    model: String,
    created: i64,
    streaming: Option<Streaming>,
    sent: Irrevocable,
}

impl Reply {
    pub(super) fn new(turn: RunningTurn, model: String, streaming: Option<Streaming>) -> Self {
        let (run, created) = (turn.id().to_owned(), jiff::Timestamp::now().as_second());
        Self {
            turn,
            chunks: Chunks { run, model, created, streaming, sent: Irrevocable::default() },
        }
    }

    pub(super) async fn respond(self) -> Response {
        let session = self.turn.session().map(|key| key.to_string()).unwrap_or_default();
        let headers = [(super::REQUEST_ID, self.turn.id()), (super::SESSION, &session)];
        let headers = headers.map(|(name, value)| Some((name, HeaderValue::from_str(value).ok()?)));
        let response =
            if self.chunks.streaming.is_some() { self.stream().await } else { self.whole().await };
        let mut response = response.into_response();
        for (name, value) in headers.into_iter().flatten() {
            response.headers_mut().insert(name, value);
        }
        response
    }

    async fn whole(self) -> Result<Response, ApiError> {
        let result = self.chunks.success(self.turn).await?;
        Ok(Json(ChatCompletion::new(self.chunks.head(), &result)).into_response())
    }

    /// The head goes out with the first side effect at the latest, since no client retries a stream
    /// that has begun.
    async fn stream(mut self) -> Result<Response, ApiError> {
        use TurnEvent::{Attempt, Reasoning, Text, ToolStart};
        let (role, content) = (Some("assistant"), Some(String::new()));
        let mut opening = self.chunks.more(Delta { role, content, ..Delta::default() });
        let mut deadline = Instant::now() + sse::HEARTBEAT;
        while let Ok(event) = timeout_at(deadline, self.turn.next_event()).await {
            match event {
                Some(Attempt { .. }) => deadline = Instant::now() + HEAD_DELAY,
                Some(event @ (Text { .. } | Reasoning { .. } | ToolStart { .. })) => {
                    opening.extend(self.chunks.delta(event));
                    break;
                }
                Some(_) => {}
                None => {
                    opening += &self.chunks.closing(&self.chunks.success(self.turn).await?);
                    return Ok(sse::respond(stream::iter([opening.into()])));
                }
            }
        }
        let rest = stream::unfold(Some(self), |reply| async {
            let Self { mut turn, mut chunks } = reply?;
            while !chunks.sent.has_diverged()
                && let Some(event) = turn.next_event().await
            {
                if let Some(frame) = chunks.delta(event) {
                    return Some((frame, Some(Self { turn, chunks })));
                }
            }
            let end = chunks.success(turn).await.map(|result| chunks.closing(&result));
            Some((end.unwrap_or_else(|error| frame(StreamEvent::Failure(error.body()))), None))
        });
        Ok(sse::respond(stream::iter([opening]).chain(rest).map(Into::into)))
    }
}

impl Chunks {
    /// The turn's result, if the turn succeeded and what was sent is its reply.
    async fn success(&self, turn: RunningTurn) -> Result<TurnResult, ApiError> {
        if !self.sent.has_diverged() {
            let result = turn.result().await;
            if let Some(error) = result.error {
                return Err(ApiError::from(error).after_side_effects(result.side_effects));
            } else if self.sent.is_true() {
                return Ok(result);
            }
        }
        let why = "the reply was replaced after part of it was sent, which a stream cannot take \
                   back; ask without `stream`, or use POST /api/turns";
        Err(ApiError::new(ErrorCode::ReplySuperseded, why).after_side_effects(true))
    }

    fn delta(&mut self, event: TurnEvent) -> Option<String> {
        let delta = match event {
            TurnEvent::Text { text } => {
                let new = Some(self.sent.push(&text)).filter(|new| !new.is_empty())?;
                Delta { content: Some(new.to_owned()), ..Delta::default() }
            }
            TurnEvent::Reasoning { text } => {
                Delta { reasoning_content: Some(text), ..Delta::default() }
            }
            TurnEvent::Supersede { withdrawn } => {
                self.sent.withdraw(&withdrawn);
                return None;
            }
            _ => return None,
        };
        Some(self.more(delta))
    }

    fn more(&self, delta: Delta) -> String {
        let choice = ChunkChoice { index: 0, delta, finish_reason: None };
        frame(StreamEvent::Chunk(&self.chunk(vec![choice])))
    }

    fn closing(&self, result: &TurnResult) -> String {
        let choice =
            ChunkChoice { index: 0, delta: Delta::default(), finish_reason: Some(result.into()) };
        let last = Chunk { tackroom: Some(result.into()), ..self.chunk(vec![choice]) };
        let mut frames = frame(StreamEvent::Chunk(&last));
        if self.streaming.is_some_and(|asked| asked.include_usage == Some(true)) {
            let counts = Chunk { usage: Some(result.into()), ..self.chunk(Vec::new()) };
            frames += &frame(StreamEvent::Chunk(&counts));
        }
        frames + "data: [DONE]\n\n"
    }

    fn chunk(&self, choices: Vec<ChunkChoice>) -> Chunk<'_> {
        Chunk { head: self.head(), choices, usage: None, tackroom: None }
    }

    fn head<Object: Default>(&self) -> Head<'_, Object> {
        let id = format!("chatcmpl-{}", self.run);
        Head { id, object: Object::default(), created: self.created, model: &self.model }
    }
}

fn frame(event: StreamEvent) -> String {
    match serde_json::to_string(&event) {
        Ok(data) => format!("data: {data}\n\n"),
        // Only a path that is not UTF-8 can fail.
        Err(why) => frame(StreamEvent::Failure(ApiError::new(ErrorCode::HostFailure, why).body())),
    }
}
