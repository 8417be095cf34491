//! What every call in a turn can do, be it an attempt, a tool or a hook: tell the user something,
//! and ask a model.

use std::sync::{Arc, Weak};

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use tackroom_abi::{TACKROOM_GONE, TACKROOM_INVALID};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{CompletionRequest, Event, Failure};
use tokio::time::Instant;

use super::context::TurnContext;
use super::journal::Sink;
use crate::secrets::Secrets;
use crate::tools::excerpt;
use crate::types::{Entry, TurnEvent};

/// The most bytes of one notice or remark.
const MAX_REMARK_BYTES: usize = 64 << 10;

/// The host's side of a [`TurnHandle`](tackroom_plugin_api::TurnHandle).
pub(super) struct Handle {
    /// A plugin can keep its handle, which must not keep the turn's plugins running.
    turn: Weak<TurnContext>,
    sink: Arc<dyn Sink>,
    /// The `provider/model` for a side completion that names none.
    model: String,
    secrets: Secrets,
    /// It is `None` while the turn's own deadline applies.
    deadline: Option<Instant>,
}

impl TurnContext {
    pub(super) fn handle(
        self: &Arc<Self>,
        sink: Arc<dyn Sink>,
        model: &str,
        secrets: Secrets,
    ) -> Handle {
        Handle {
            turn: Arc::downgrade(self),
            sink,
            model: model.to_owned(),
            secrets,
            deadline: None,
        }
    }
}

impl Handle {
    /// Replaces the turn's own deadline, for a call that outlasts the turn.
    pub(super) fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub(super) fn side_completion(
        &self,
        mut request: CompletionRequest,
    ) -> BoxFuture<'static, Reply> {
        let Some(turn) = self.turn.upgrade() else {
            return ready(Failure::cancelled().into()).boxed();
        };
        request.model.get_or_insert_with(|| self.model.clone());
        let deadline = self.deadline.unwrap_or_else(|| turn.work_deadline());
        turn.side_completion(request, Arc::clone(&self.sink), deadline).map(Reply::from).boxed()
    }

    fn shown(&self, text: &str) -> Option<String> {
        (!text.is_empty()).then(|| excerpt(&self.secrets.scrub(text), MAX_REMARK_BYTES))
    }
}

impl TurnHost for Handle {
    fn emit(&self, event: Event) {
        match event {
            Event::Notice { text } if let Some(text) = self.shown(&text) => {
                self.sink.append(Entry::Notice { text });
            }
            Event::Progress { text } if let Some(text) = self.shown(&text) => {
                self.sink.stream(TurnEvent::Progress { text });
            }
            _ => {}
        }
    }

    fn emit_text(&self, _: &str) {}

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        if service != Service::SideCompletion {
            return ready(Reply::status(TACKROOM_GONE)).boxed();
        }
        match serde_json::from_str(json) {
            Ok(request) => self.side_completion(request),
            Err(error) => {
                ready(Reply { text: error.to_string(), ..Reply::status(TACKROOM_INVALID) }).boxed()
            }
        }
    }
}
