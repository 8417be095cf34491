//! An instance for the conformance checker. It reports to an [`Observer`]. The checker can also
//! force sequences of events that only a race would produce in the host.

use std::ffi::CStr;

use std::path::Path;
use std::sync::Arc;

use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;

use tackroom_plugin_api::Media;
use tackroom_plugin_api::bridge::Reply;

use super::calls::OpenCall;
use super::observer::{Observer, Rule};
use super::{InProcessLink, entry, loader, registering};
use crate::plugins::abi::functions::{Arguments, Function, MAX_TEXTS, OwnedArguments};
use crate::plugins::abi::link::{Request, TurnPeer};
use crate::plugins::abi::registrations::Registrations;
use crate::plugins::abi::{Code, StartError};
use crate::types::TimeLimits;
use crate::types::registry::Registry;

/// Loads a library, which runs its constructors, and does not call its entry.
pub fn load_only(path: &Path, symbol: &str) -> Result<(), StartError> {
    loader::load(path, symbol).map(drop)
}

/// An in-process instance that the checker calls directly.
pub struct ObservedInstance {
    link: Arc<InProcessLink>,
    pub registrations: Registrations,
}

impl ObservedInstance {
    /// Runs the entry with any JSON for its `info`.
    pub fn start(
        id: &str,
        code: Code<'_>,
        info: &serde_json::Value,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, StartError> {
        // A plugin is checked against the limit that every host gives it by default.
        let limit = TimeLimits::default().plugin_shutdown;
        let (link, registrations) = entry::start(id, code, info, limit, Some(observer))?;
        Ok(Self { link: Arc::new(link), registrations })
    }

    /// Its registrations as the host would keep them.
    pub fn registry(&self) -> Result<Registry, StartError> {
        self.registrations.clone().into_registry(&self.link.0.name, &(Arc::clone(&self.link) as _))
    }

    /// Starts a call, and returns its id and its reply. If the attempt is already cancelled, the
    /// plugin gets `cancel` first and then the call. The host itself would not make such a call.
    pub fn call(
        &self,
        function: Function,
        object: usize,
        arguments: OwnedArguments,
        peer: Option<TurnPeer>,
    ) -> (u64, BoxFuture<'static, Reply>) {
        let cancelled = peer.as_ref().is_some_and(TurnPeer::is_cancelled);
        let (original, lent) = (arguments.texts.clone(), Arc::new(arguments));
        let request = Request { function, object, arguments: Box::new(Arc::clone(&lent)), peer };
        let (call, reply) = OpenCall::open(&self.link.0, request);
        let (id, instance) = (call.id, Arc::clone(&self.link.0));
        self.link.0.quotas.pool.spawn(move || {
            let guard = instance.gate.enter();
            if cancelled && guard.is_some() {
                // SAFETY: the guard delays `shutdown`.
                unsafe { instance.cancel(id) };
            }
            call.dispatch_with(guard);
        });
        let number = self.link.0.number;
        let compare = move |_: &Reply| {
            if lent.texts != original {
                registering::report(
                    number,
                    Rule::WellFormed,
                    "it wrote into text that the host had only lent it",
                );
            }
        };
        (id, reply.wait().inspect(compare).boxed())
    }

    /// Calls `cancel` with any id. False if the plugin has no such function.
    pub fn cancel(&self, call: u64) -> bool {
        let instance = &self.link.0;
        // SAFETY: the guard delays `shutdown`.
        instance.gate.enter().inspect(|_| unsafe { instance.cancel(call) });
        instance.takes_cancels()
    }

    /// Whether `get_table` gives anything for a name; `None` if there is no `get_table`.
    pub fn has_table(&self, name: &CStr) -> Option<bool> {
        let instance = &self.link.0;
        let (_guard, get_table) = (instance.gate.enter()?, instance.get_table?);
        // SAFETY: the guard delays `shutdown`, and the name is lent for the call.
        Some(!unsafe { get_table(instance.ctx.0, name.as_ptr()) }.is_null())
    }

    pub fn has_layouts(&self) -> bool {
        self.link.0.tables.layout.is_some()
    }

    pub fn has_function(&self, function: Function) -> bool {
        self.link.0.tables.functions.has(function)
    }

    /// Ends the instance as the host would. False if the host would have given up waiting.
    pub fn shut_down(&self) -> bool {
        self.link.shut_down_in_time()
    }

    /// Whether all of its functions have returned.
    pub fn is_idle(&self) -> bool {
        self.link.0.gate.drain(Duration::ZERO)
    }
}

impl Arguments for Arc<OwnedArguments> {
    fn texts(&self) -> [&str; MAX_TEXTS] {
        OwnedArguments::texts(self)
    }

    fn media(&self) -> &[Media] {
        &self.media
    }
}
