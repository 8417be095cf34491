//! A stand-in for a model, on loopback. It shows a check what a harness sends to its model, and
//! lets the check make the model call a tool or keep the harness waiting.

mod calls;
mod server;
mod wire;

use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;
use tackroom_plugin_api::{Endpoint, ModelApi, Secret};
use tokio::sync::watch;

pub(super) use calls::PlannedCall;
use wire::ModelReply;

use crate::models::ResolvedModel;

/// The id of each call that the model makes. A request that holds it carries that call's result.
pub(super) const CALL_ID: &str = "call_scripted_check";
/// The model answers with the digits that follow the last of these in a request.
pub(super) const NUMBER_REQUEST: &str = "Reply with the number ";
/// The most bytes of requests that are kept.
const MAX_KEPT_BYTES: usize = 64 << 20;

pub(super) struct ScriptedModel {
    base_url: String,
    is_paused: watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: Vec<String>,
    planned: Option<PlannedCall>,
    has_called: bool,
}

impl ScriptedModel {
    /// The model of this process. The first call starts it, and needs a tokio runtime.
    pub fn shared() -> io::Result<&'static Self> {
        static SHARED: OnceLock<Arc<ScriptedModel>> = OnceLock::new();
        if let Some(model) = SHARED.get() {
            return Ok(model);
        }
        let listener = server::bind()?;
        let base_url = format!("http://{}/v1", listener.local_addr()?);
        Ok(SHARED.get_or_init(|| {
            let is_paused = watch::Sender::new(false);
            let model = Arc::new(Self { base_url, is_paused, state: Mutex::default() });
            tokio::spawn(server::serve(listener, Arc::clone(&model)));
            model
        }))
    }

    /// `model`, as if the operator had pointed its provider here.
    pub fn in_place_of(&self, model: &ResolvedModel, api: ModelApi) -> ResolvedModel {
        let base_url = Some(self.base_url.clone());
        ResolvedModel {
            endpoint: Endpoint { base_url, api: Some(api), custom: true, ..Endpoint::default() },
            api_key: Some(Secret::new("made-up-key-9d04c7e1a3")),
            api_key_is_ambient: false,
            ..model.clone()
        }
    }

    /// Forgets the requests so far, the plan and any pause.
    pub fn reset(&self) {
        *self.state.lock() = State::default();
        self.resume();
    }

    /// Makes this call once, in answer to the first request that offers a tool for it.
    pub fn plan(&self, call: PlannedCall) {
        self.state.lock().planned = Some(call);
    }

    /// Whether the planned call has been made.
    pub fn has_called(&self) -> bool {
        self.state.lock().has_called
    }

    /// Answers no request until [`resume`](Self::resume).
    pub fn pause(&self) {
        self.is_paused.send_replace(true);
    }

    pub fn resume(&self) {
        self.is_paused.send_replace(false);
    }

    pub fn request_count(&self) -> usize {
        self.state.lock().requests.len()
    }

    /// The body of the latest request that holds `text`.
    pub fn request_with(&self, text: &str) -> Option<String> {
        self.state.lock().requests.iter().rfind(|body| body.contains(text)).cloned()
    }

    async fn answer(&self, body: &str, request: &Value) -> ModelReply {
        self.record(body);
        // The sender lives in `self`, so the wait cannot fail.
        drop(self.is_paused.subscribe().wait_for(|is_paused| !is_paused).await);
        let mut state = self.state.lock();
        if let Some(call) = state.planned.as_ref().and_then(|planned| planned.fit(request)) {
            (state.planned, state.has_called) = (None, true);
            return ModelReply::Call(call);
        }
        let after = body.rsplit_once(NUMBER_REQUEST).map_or("", |(_, after)| after);
        let number: String = after.chars().take_while(char::is_ascii_digit).collect();
        ModelReply::Text(if number.is_empty() { "Done.".to_owned() } else { number })
    }

    fn record(&self, body: &str) {
        let requests = &mut self.state.lock().requests;
        if requests.iter().map(String::len).sum::<usize>() < MAX_KEPT_BYTES {
            requests.push(body.to_owned());
        }
    }
}
