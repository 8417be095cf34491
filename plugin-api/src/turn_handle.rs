//! What a tool or a hook can do in the turn that called it.

use std::fmt;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use serde_json::json;

use crate::bridge::{Service, TurnHost};
use crate::{CompletionRequest, Event, Failure, SideCompletion};

/// A tool's or a hook's way to its turn. It works until that call has returned.
///
/// The default handle belongs to no turn: its notices go nowhere, and its side completions fail.
#[derive(Clone, Default)]
pub struct TurnHandle(Option<Arc<dyn TurnHost>>);

impl TurnHandle {
    /// Asks a model once, without tools or history. This leaves no session and fires no hook, and
    /// its usage counts towards the turn. Dropping the future withdraws the request.
    pub fn side_completion(
        &self,
        request: &CompletionRequest,
    ) -> impl Future<Output = Result<SideCompletion, Failure>> + Send + use<> {
        let json = json!(request).to_string();
        let reply = self.0.as_ref().map(|host| host.request(Service::SideCompletion, &json));
        async move {
            let reply = OptionFuture::from(reply).await;
            let reply = reply.ok_or_else(|| Failure::harness("this call belongs to no turn"))?;
            reply.into_side_completion()
        }
    }

    /// Shows the user a text in full, such as the address of a device login. See [`Event::Notice`].
    pub fn notice(&self, text: impl Into<String>) {
        self.emit(Event::Notice { text: text.into() });
    }

    /// Tells whoever is watching what is going on. See [`Event::Progress`].
    pub fn progress(&self, text: impl Into<String>) {
        self.emit(Event::Progress { text: text.into() });
    }

    /// For hosts: a handle that `host` serves.
    pub fn new(host: Arc<dyn TurnHost>) -> Self {
        Self(Some(host))
    }

    /// For hosts: what stands behind this handle.
    pub fn host(&self) -> Option<&Arc<dyn TurnHost>> {
        self.0.as_ref()
    }

    fn emit(&self, event: Event) {
        if let Some(host) = &self.0 {
            host.emit(event);
        }
    }
}

/// A handle is not data, so it makes no difference between the values that carry it.
impl PartialEq for TurnHandle {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for TurnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TurnHandle(..)")
    }
}
