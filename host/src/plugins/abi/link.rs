//! Calls into a started plugin, whether it runs in-process or in a worker.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tackroom_plugin_api::CancellationToken;
use tackroom_plugin_api::bridge::{Reply, TurnHost};

use super::functions::{Arguments, Function};

/// A link to one instance. Dropping a call's future cancels the call and discards its reply.
pub trait Link: Send + Sync {
    /// Starts a call, and needs a tokio runtime. It does not block, unless the function's rules
    /// say `is_inline`.
    fn call(&self, request: Request) -> BoxFuture<'static, Reply>;

    /// Shuts the instance down, and waits for it up to `plugin_shutdown`. Later calls fail.
    fn shutdown(&self);

    /// How often its worker has been started again.
    fn restarts(&self) -> u64 {
        0
    }

    /// Why the last start of its worker failed. It is `None` again once a start succeeds.
    fn fault(&self) -> Option<String> {
        None
    }

    /// Begins to replace a worker that has ended. It never blocks.
    fn revive(&self) {}
}

/// One call into a plugin.
pub struct Request {
    /// Which of the ABI's functions to call.
    pub function: Function,
    /// The index of the registration, among the registrations of the function's kind.
    pub object: usize,
    /// What to pass.
    pub arguments: Box<dyn Arguments>,
    /// Where the call's events and services go, if it belongs to a turn.
    pub peer: Option<TurnPeer>,
}

/// The host's side of a call that belongs to a turn.
#[derive(Clone)]
pub struct TurnPeer {
    /// Takes the events and serves the requests.
    pub host: Arc<dyn TurnHost>,
    /// Asks an attempt to stop. The host still accepts its events and its completion.
    pub cancel: Option<CancellationToken>,
}

impl TurnPeer {
    /// Whether the call has been asked to stop.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(CancellationToken::is_cancelled)
    }
}
