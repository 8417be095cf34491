//! Plugins that run in the host's process.
//!
//! A plugin never gets a pointer to the host's state. Its context and its call ids are numbers that
//! are never reused, so a late or repeated callback finds nothing and gets an error status. The
//! host holds no lock while plugin code runs.

#![allow(unsafe_code)]

mod calls;
mod checked;

mod entry;
mod gate;
mod host_tables;
mod loader;
pub mod observed;
pub mod observer;
mod registering;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use tackroom_plugin_api::bridge::Reply;
use tackroom_plugin_api::{Failure, PluginInfo};
use tokio::sync::OwnedSemaphorePermit;

use super::link::{Link, Request};
use super::registrations::Registrations;
use super::{Code, StartError};
use calls::OpenCall;
use entry::Instance;
pub use loader::is_loaded;

/// The link to an in-process instance. Dropping it shuts the instance down.
pub struct InProcessLink(Arc<Instance>);

impl InProcessLink {
    pub fn start(
        plugin: &str,
        code: Code<'_>,
        info: &PluginInfo,
        shutdown_limit: Duration,
    ) -> Result<(Self, Registrations), StartError> {
        entry::start(plugin, code, info, shutdown_limit, None)
    }

    /// Shuts the instance down. Returns false if the plugin took too long and was given up.
    fn shut_down_in_time(&self) -> bool {
        let waited = self.begin_shutdown().recv_timeout(self.0.shutdown_limit);
        waited != Err(mpsc::RecvTimeoutError::Timeout)
    }

    /// Begins the shutdown on a new thread, because it may hang and must not run in an async
    /// context.
    fn begin_shutdown(&self) -> mpsc::Receiver<()> {
        let (done, finished) = mpsc::channel();
        if self.0.gate.close() {
            self.0.quotas.close();
            let instance = Arc::clone(&self.0);
            let spawned =
                std::thread::Builder::new().name("tackroom-shutdown".into()).spawn(move || {
                    instance.shut_down();
                    drop(done);
                });
            if let Err(error) = spawned {
                tracing::warn!(target: "plugins", plugin = %self.0.name, %error, "cannot shut the plugin down");
            }
        }
        finished
    }
}

fn start_call(
    instance: &Arc<Instance>,
    request: Request,
    permit: OwnedSemaphorePermit,
) -> BoxFuture<'static, Reply> {
    let (call, reply) = OpenCall::open(instance, request);
    instance.quotas.pool.spawn_with(permit, move || call.dispatch());
    reply.wait().boxed()
}

impl InProcessLink {
    /// Calls the plugin, on this thread if the plugin `may_block` it.
    pub(in crate::plugins::abi) fn call_from(
        &self,
        request: Request,
        may_block: bool,
    ) -> BoxFuture<'static, Reply> {
        let quota = self.0.quotas.of(request.function);
        if may_block && let Ok(_permit) = quota.try_acquire() {
            let (call, reply) = OpenCall::open(&self.0, request);
            call.dispatch();
            return reply.wait().boxed();
        }
        if let Ok(permit) = Arc::clone(quota).try_acquire_owned() {
            return start_call(&self.0, request, permit);
        }
        let (instance, permit) = (Arc::clone(&self.0), Arc::clone(quota).acquire_owned());
        let cancel = request.peer.as_ref().and_then(|peer| peer.cancel.clone()).unwrap_or_default();
        Box::pin(async move {
            match cancel.run_until_cancelled(permit).await {
                Some(Ok(permit)) => start_call(&instance, request, permit).await,
                Some(Err(_)) => Failure::harness("it has been shut down").into(),
                None => Failure::cancelled().into(),
            }
        })
    }
}

impl Link for InProcessLink {
    fn call(&self, request: Request) -> BoxFuture<'static, Reply> {
        let is_inline = request.function.rules().is_inline;
        self.call_from(request, is_inline)
    }

    fn shutdown(&self) {
        if !self.shut_down_in_time() {
            tracing::warn!(target: "plugins", plugin = %self.0.name, "the plugin did not shut down in time");
        }
    }
}

impl Drop for InProcessLink {
    fn drop(&mut self) {
        self.begin_shutdown();
    }
}
