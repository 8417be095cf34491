//! Writes a chat completion, whole or in chunks.

use axum::Json;
use axum::response::{IntoResponse as _, Response};

use super::response::{ChatCompletion, Chunk, ChunkChoice, Delta, Head, StreamEvent, tool_calls};
use crate::ErrorCode;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::openai::ids::Id;
use crate::frontends::http::openai::output::Output;
use crate::frontends::http::openai::reply::Format;

pub(super) struct Chunks {
    pub id: Id,
    pub model: String,
    pub includes_usage: bool,
}

impl Format for Chunks {
    fn whole(self, output: &Output) -> Response {
        Json(ChatCompletion::new(self.head(), output)).into_response()
    }

    fn opening(&mut self) -> String {
        let (role, content) = (Some("assistant"), Some(""));
        self.more(Delta { role, content, ..Delta::default() })
    }

    fn text(&mut self, text: &str) -> String {
        self.more(Delta { content: Some(text), ..Delta::default() })
    }

    fn reasoning(&mut self, text: &str) -> String {
        self.more(Delta { reasoning_content: Some(text), ..Delta::default() })
    }

    fn closing(&mut self, output: &Output) -> String {
        let one = |call| self.more(Delta { tool_calls: vec![call], ..Delta::default() });
        let mut frames: String = tool_calls(output, true).into_iter().map(one).collect();
        let choice =
            ChunkChoice { index: 0, delta: Delta::default(), finish_reason: Some(output.into()) };
        let last = Chunk { tackroom: output.extras(), ..self.chunk(vec![choice]) };
        frames += &frame(StreamEvent::Chunk(&last));
        if self.includes_usage {
            let counts = Chunk { usage: Some(output.usage.into()), ..self.chunk(Vec::new()) };
            frames += &frame(StreamEvent::Chunk(&counts));
        }
        frames + "data: [DONE]\n\n"
    }

    fn failure(&mut self, error: &ApiError) -> String {
        frame(StreamEvent::Failure(error.body()))
    }
}

impl Chunks {
    fn more(&self, delta: Delta) -> String {
        let choice = ChunkChoice { index: 0, delta, finish_reason: None };
        frame(StreamEvent::Chunk(&self.chunk(vec![choice])))
    }

    fn chunk<'a>(&'a self, choices: Vec<ChunkChoice<'a>>) -> Chunk<'a> {
        Chunk { head: self.head(), choices, usage: None, tackroom: None }
    }

    fn head<Object: Default>(&self) -> Head<'_, Object> {
        let id = match self.id.request {
            0 => format!("chatcmpl-{}", self.id.run),
            after => format!("chatcmpl-{}-{after}", self.id.run),
        };
        Head { id, object: Object::default(), created: self.id.created(), model: &self.model }
    }
}

fn frame(event: StreamEvent) -> String {
    match serde_json::to_string(&event) {
        Ok(data) => format!("data: {data}\n\n"),
        // Only a path that is not UTF-8 can fail.
        Err(why) => frame(StreamEvent::Failure(ApiError::new(ErrorCode::HostFailure, why).body())),
    }
}
