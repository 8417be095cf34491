//! The life of an instance, from the entry to `shutdown`.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use serde_json::json;
use tackroom_abi::{self as abi, Status};
use tokio::runtime::Runtime;

use super::calls::Calls;
use super::host::{HostLink, missing};
use super::tables::{Object, get_table};
use super::view::{lend, text};
use crate::{Failure, PluginApi, Register};

/// How long the plugin's own shutdown work may take, and then how long its threads are waited
/// for. Together they stay within the three seconds that the host allows.
const SHUTDOWN_WORK_LIMIT: Duration = Duration::from_secs(2);
const THREAD_JOIN_LIMIT: Duration = Duration::from_millis(500);

/// A plugin that is compiled into its host, and goes through the same entry as a loaded one.
#[derive(Debug)]
pub struct LinkedPlugin {
    manifest: &'static str,
    entry: abi::Entry,
}

impl LinkedPlugin {
    #[doc(hidden)]
    pub const fn new(manifest: &'static [u8], entry: abi::Entry) -> Self {
        match std::str::from_utf8(manifest.split_at(manifest.len() - 1).0) {
            Ok(manifest) => Self { manifest, entry },
            Err(_) => panic!("the manifest is not UTF-8"),
        }
    }

    /// The manifest, as JSON.
    pub fn manifest(&self) -> &'static str {
        self.manifest
    }

    /// The entry.
    pub fn entry(&self) -> abi::Entry {
        super::log::mark_as_linked();
        self.entry
    }
}

/// What `plugin.ctx` points to.
pub(super) struct Instance {
    pub(super) calls: Arc<Calls>,
    /// The registered objects, whose addresses the host holds.
    objects: Vec<Arc<dyn Any + Send + Sync>>,
    shutdown: Vec<BoxFuture<'static, ()>>,
    runtime: Runtime,
}

/// The body of every entry that [`define_plugin_entry!`](crate::define_plugin_entry) writes.
///
/// # Safety
/// The pointers are those that a host passed to the entry.
#[doc(hidden)]
pub unsafe fn enter(
    host: *const abi::Host,
    plugin: *mut abi::Plugin,
    register: Register,
) -> Status {
    // SAFETY: the caller's promise; `info` is used only until the entry returns.
    let (link, info) = unsafe { (HostLink::new(&*host), text((*host).info)) };
    let Some(link) = link else { return abi::TACKROOM_UNSUPPORTED };
    // Starting the runtime panics where the system has no thread to spare.
    let started = catch_unwind(AssertUnwindSafe(|| Instance::start(link, info, register)));
    match started.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))) {
        Ok(instance) => {
            let ctx = Box::into_raw(Box::new(instance)).cast();
            let filled = abi::Plugin { ctx, get_table: Some(get_table), shutdown: Some(shutdown) };
            // SAFETY: the host lends `plugin` to be filled in.
            unsafe { plugin.write(filled) };
            abi::TACKROOM_OK
        }
        // SAFETY: the reason is lent for the length of the call.
        Err(failure) => unsafe { (link.registry.refuse)(link.ctx(), lend(&failure.message)) },
    }
}

impl Instance {
    fn start(link: HostLink, info: &str, register: Register) -> Result<Self, Failure> {
        super::log::forward_tracing(link);
        // At least two threads, so that one task that never yields does not stop all the others.
        let threads = std::thread::available_parallelism().map_or(2, |n| n.get().clamp(2, 4));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(1 << 16)
            .thread_name("tackroom-plugin")
            .enable_all()
            .build()?;
        let calls = Calls::new(link, runtime.handle().clone());
        let mut instance = Self { calls, objects: Vec::new(), shutdown: Vec::new(), runtime };
        let registered = catch_unwind(AssertUnwindSafe(|| {
            let handle = instance.runtime.handle().clone();
            let _runtime = handle.enter();
            let mut api = PluginApi::new(serde_json::from_str(info)?);
            register(&mut api)?;
            instance.register_hooks(link, &mut api)?;
            instance.register_with_host(link, api);
            Ok(())
        }));
        match registered.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))) {
            Ok(()) => Ok(instance),
            Err(failure) => {
                instance.runtime.shutdown_background();
                Err(failure)
            }
        }
    }

    /// Passes guards and prompt hooks on. A host that cannot run them must refuse the plugin.
    fn register_hooks(&mut self, link: HostLink, api: &mut PluginApi) -> Result<(), Failure> {
        let table = || link.hooks.ok_or_else(missing::<abi::HooksTable>);
        // SAFETY: each object lives as long as the instance.
        unsafe {
            for guard in api.guards.drain(..) {
                (table()?.register_guard)(link.ctx(), self.keep(guard));
            }
            for hook in api.prompt_hooks.drain(..) {
                (table()?.register_prompt_hook)(link.ctx(), self.keep(hook));
            }
        }
        Ok(())
    }

    /// Passes the other registrations on. The host notes any that it refuses, and then shuts down the
    /// whole instance.
    fn register_with_host(&mut self, link: HostLink, api: PluginApi) {
        let (table, host) = (link.registry, link.ctx());
        // SAFETY: each text is lent for its call, and each object lives as long as the instance.
        unsafe {
            for provider in api.providers {
                (table.register_provider)(host, lend(&json!(provider).to_string()));
            }
            for harness in api.harnesses {
                let json = json!(harness.info()).to_string();
                (table.register_agent_harness)(host, self.keep(harness), lend(&json));
            }
            for middleware in api.middleware {
                super::panics::install_hook();
                let json = json!({ "tools": middleware.tools() }).to_string();
                let object = self.keep(middleware);
                (table.register_agent_tool_result_middleware)(host, object, lend(&json));
            }
            for tool in api.tools {
                let json = json!(tool.spec()).to_string();
                (table.register_tool)(host, self.keep(tool), lend(&json));
            }
            for hook in api.end_hooks {
                (table.on_agent_end)(host, self.keep(hook));
            }
            if let Some(catalog) = link.catalog {
                for (provider, list) in api.model_lists {
                    (catalog.register_model_list)(host, self.keep(list), lend(&provider));
                }
            }
        }
        self.shutdown = api.shutdown;
    }

    fn keep<T: ?Sized + Send + Sync + 'static>(&mut self, value: Arc<T>) -> *mut c_void {
        let object = Arc::new(Object { calls: Arc::clone(&self.calls), value });
        let address = ptr::from_ref(&*object).cast_mut().cast();
        self.objects.push(object);
        address
    }

    fn end(self) {
        let Self { objects, shutdown, runtime, .. } = self;
        runtime.block_on(async move {
            // Each runs in its own task, so that a panic or a blocking call stops no other.
            let work = join_all(shutdown.into_iter().map(tokio::spawn));
            let _ = tokio::time::timeout(SHUTDOWN_WORK_LIMIT, work).await;
            drop(objects);
        });
        runtime.shutdown_timeout(THREAD_JOIN_LIMIT);
    }
}

unsafe extern "C" fn shutdown(ctx: *mut c_void) {
    // SAFETY: `ctx` is the box that the entry made, and the host shuts an instance down once,
    // while none of its other functions runs.
    let instance = unsafe { Box::from_raw(ctx.cast::<Instance>()) };
    // A panic has been printed by now, and there is nobody else to tell.
    let _ = catch_unwind(AssertUnwindSafe(|| instance.end()));
}
