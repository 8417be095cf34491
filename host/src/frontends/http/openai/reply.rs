//! A part of a turn as a response, whole or as a stream.

use std::time::Duration;

use axum::response::{IntoResponse as _, Response};
use futures_util::{StreamExt as _, stream};
use http::HeaderValue;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::feed::Feed;
use super::output::Output;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::idempotency::REPLAYED;
use crate::frontends::http::sse;
use crate::frontends::irrevocable::Irrevocable;
use crate::{ErrorCode, TurnEvent};

/// How long after an attempt began a stream's head is held back, so that a failure can still have
/// its own status.
const HEAD_DELAY: Duration = Duration::from_secs(1);

/// The shape that one API gives a response. The methods that give text give a stream's frames.
pub(super) trait Format: Send + 'static {
    fn whole(self, output: &Output) -> Response;
    fn opening(&mut self) -> String;
    fn text(&mut self, text: &str) -> String;
    fn reasoning(&mut self, text: &str) -> String;
    fn closing(&mut self, output: &Output) -> String;
    fn failure(&mut self, error: &ApiError) -> String;
}

/// The response to one request.
pub(super) struct Reply<F> {
    feed: Feed,
    format: F,
    /// Whether the request demands a call of one of its tools.
    must_call: bool,
    sent: Irrevocable,
    /// A server that drains waits for this.
    _under_way: TaskTrackerToken,
}

impl<F: Format> Reply<F> {
    pub(super) fn new(feed: Feed, format: F, must_call: bool, under_way: TaskTrackerToken) -> Self {
        Self { feed, format, must_call, sent: Irrevocable::default(), _under_way: under_way }
    }

    pub(super) async fn respond(self, is_streamed: bool) -> Response {
        let Feed { id, session, is_replayed, .. } = &self.feed;
        let turn = id.turn();
        let headers = [(super::REQUEST_ID, turn.as_str()), (super::SESSION, session)];
        let headers = headers.into_iter().chain(is_replayed.then_some((REPLAYED, "true")));
        let headers: Vec<_> = headers
            .filter_map(|(name, value)| Some((name, HeaderValue::from_str(value).ok()?)))
            .collect();
        let response = if is_streamed { self.stream().await } else { self.whole().await };
        let mut response = response.into_response();
        for (name, value) in headers {
            response.headers_mut().insert(name, value);
        }
        response
    }

    async fn whole(mut self) -> Result<Response, ApiError> {
        while self.feed.next().await.is_some() {}
        let output = self.output().await?;
        Ok(self.format.whole(&output))
    }

    /// The head goes out with the first side effect at the latest, since no client retries a stream
    /// that has begun.
    async fn stream(mut self) -> Result<Response, ApiError> {
        use TurnEvent::{Attempt, Closed, Reasoning, Text, ToolStart};
        let mut opening = self.format.opening();
        let mut deadline = Instant::now() + sse::HEARTBEAT;
        while let Ok(event) = timeout_at(deadline, self.feed.next()).await {
            match event {
                Some(Attempt { .. } | Closed { .. }) => deadline = Instant::now() + HEAD_DELAY,
                Some(event @ (Text { .. } | Reasoning { .. } | ToolStart { .. })) => {
                    opening += &self.delta(event);
                    break;
                }
                Some(_) => {}
                None => {
                    let output = self.output().await?;
                    opening += &self.format.closing(&output);
                    return Ok(sse::respond(stream::iter([opening.into()])));
                }
            }
        }
        let rest = stream::unfold(Some(self), |reply| async {
            let mut reply = reply?;
            while !reply.sent.has_diverged()
                && let Some(event) = reply.feed.next().await
            {
                let frames = reply.delta(event);
                if !frames.is_empty() {
                    return Some((frames, Some(reply)));
                }
            }
            let end = match reply.output().await {
                Ok(output) => reply.format.closing(&output),
                Err(error) => reply.format.failure(&error),
            };
            Some((end, None))
        });
        Ok(sse::respond(stream::iter([opening]).chain(rest).map(Into::into)))
    }

    fn delta(&mut self, event: TurnEvent) -> String {
        match event {
            TurnEvent::Text { text } => match self.sent.push(&text) {
                "" => String::new(),
                new => self.format.text(new),
            },
            TurnEvent::Reasoning { text } => self.format.reasoning(&text),
            TurnEvent::Supersede { withdrawn } => {
                self.sent.withdraw(&withdrawn);
                String::new()
            }
            _ => String::new(),
        }
    }

    /// The output, if the part succeeded and what was sent is its text.
    async fn output(&mut self) -> Result<Output, ApiError> {
        let output = self.feed.output().await?;
        let (code, why) = match &output.result {
            Some(result) if let Some(error) = &result.error => {
                return Err(ApiError::from(error.clone()).after_side_effects(result.side_effects));
            }
            _ if !self.sent.is_true() => (
                ErrorCode::ReplySuperseded,
                "the reply was replaced after part of it was sent, which a stream cannot take \
                 back; ask without `stream`, or use POST /api/turns",
            ),
            Some(_) if self.must_call => (
                ErrorCode::ToolNotCalled,
                "`tool_choice` demands a call, and the model answered without one; a harness can \
                 only be told to call a tool, so try again or choose another model",
            ),
            _ => return Ok(output),
        };
        Err(ApiError::new(code, why).after_side_effects(true))
    }
}
