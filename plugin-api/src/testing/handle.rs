//! The test host's side of notices and side completions, which any call in a turn can use.

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;

use crate::bridge::{Reply, Service, TurnHost};
use crate::{CompletionRequest, Event, Failure, SideCompletion, TurnHandle};

type Model = dyn Fn(&CompletionRequest) -> Result<String, Failure> + Send + Sync;

/// Clones share what has been recorded.
#[derive(Clone, Default)]
pub(super) struct Handle {
    pub answer: Option<Arc<Model>>,
    pub notices: Arc<Mutex<Vec<String>>>,
    pub requests: Arc<Mutex<Vec<CompletionRequest>>>,
    /// The `provider/model` for a side completion that names none.
    model: String,
}

impl Handle {
    /// The same handle, for a turn on `model`.
    pub(super) fn on(&self, model: impl Into<String>) -> Self {
        Self { model: model.into(), ..self.clone() }
    }

    pub(super) fn turn(&self) -> TurnHandle {
        TurnHandle::new(Arc::new(self.clone()))
    }

    fn complete(&self, json: &str) -> Result<SideCompletion, Failure> {
        let request: CompletionRequest = serde_json::from_str(json)?;
        self.requests.lock().push(request.clone());
        let answer = self.answer.as_ref().ok_or_else(|| {
            Failure::harness("the test host has no model; give it one with `completing`")
        })?;
        let text = answer(&request)?;
        let model = request.model.unwrap_or_else(|| self.model.clone());
        Ok(SideCompletion { text, model, ..SideCompletion::default() })
    }
}

impl TurnHost for Handle {
    fn emit(&self, event: Event) {
        if let Event::Notice { text } = event {
            self.notices.lock().push(text);
        }
    }

    fn emit_text(&self, _: &str) {}

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        let answer = match service {
            Service::SideCompletion => self.complete(json),
            _ => Err(Failure::cancelled()),
        };
        ready(answer.into()).boxed()
    }
}
