//! The life of an instance: the entry, its tables, and `shutdown`.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::type_layout::TypeLayout;
use tackroom_abi as abi;
use tackroom_plugin_api::bridge::lend;

use super::gate::Gate;
use super::observer::Observer;
use super::registering::{self, Objects, Opaque, Pending};
use super::{InProcessLink, calls, host_tables, loader};
use crate::plugins::abi::functions::{Function, FunctionTables, Need, fetch_table};
use crate::plugins::abi::registrations::Registrations;
use crate::plugins::abi::threads::{Pool, Quotas};
use crate::plugins::abi::{Code, StartError};

/// How long `shutdown` waits for the instance's other functions to return.
const DRAIN_GRACE: Duration = Duration::from_millis(500);

type GetTable = unsafe extern "C" fn(ctx: *mut c_void, name: *const c_char) -> *const c_void;

pub(super) struct Instance {
    pub(super) number: usize,
    pub(super) name: Arc<str>,
    pub(super) gate: Arc<Gate>,
    pub(super) quotas: Quotas,
    pub(super) objects: Objects,
    pub(super) tables: Tables,
    pub(super) ctx: Opaque,
    pub(super) get_table: Option<GetTable>,
    shutdown: Option<unsafe extern "C" fn(ctx: *mut c_void)>,
    pub(super) shutdown_limit: Duration,
}

/// Copies of the plugin's tables.
#[derive(Default)]
pub(super) struct Tables {
    pub(super) functions: FunctionTables,
    pub(super) layout: Option<abi::LayoutTable>,
    cancel: Option<abi::CancelTable>,
}

pub(super) fn start(
    plugin: &str,
    code: Code<'_>,
    info: &impl serde::Serialize,
    shutdown_limit: Duration,
    observer: Option<Arc<dyn Observer>>,
) -> Result<(InProcessLink, Registrations), StartError> {
    let entry = match code {
        Code::Linked { linked, .. } => linked.entry(),
        Code::Library { path, entry } => loader::load(path, entry)?,
    };
    let name = Arc::from(plugin);
    let pool = observer.as_ref().map_or_else(Pool::shared, |observer| Pool(observer.thread_pool()));
    let number = registering::begin(&name, observer);
    let info = serde_json::json!(info).to_string();
    let host = abi::Host {
        ctx: ptr::without_provenance_mut(number),
        get_table: host_tables::get_table,
        info: lend(&info),
    };
    let mut filled = abi::Plugin { ctx: ptr::null_mut(), get_table: None, shutdown: None };
    // SAFETY: the plugin is admitted, which makes it trusted code, and both structs are lent for
    // the length of the call.
    let status = unsafe { entry(&host, &mut filled) };
    let pending = registering::end(number);
    if status != abi::TACKROOM_OK {
        let silent = || StartError::Entry(format!("its entry returned the status {status}"));
        return Err(pending.error.unwrap_or_else(silent));
    }

    // SAFETY: the entry succeeded and filled the struct in.
    let (tables, problem) = match unsafe { Tables::fetch(&filled) } {
        Ok(tables) => (tables, pending.error.clone()),
        Err(error) => (Tables::default(), Some(error)),
    };
    let problem = problem.or_else(|| tables.check_complete(&pending).err());
    let link = InProcessLink(Arc::new(Instance {
        number,
        name,
        gate: Arc::default(),
        quotas: Quotas::new(pool),
        objects: pending.objects,
        tables,
        ctx: Opaque(filled.ctx),
        get_table: filled.get_table,
        shutdown: filled.shutdown,
        shutdown_limit,
    }));
    // Dropping the link shuts a refused instance down.
    problem.map_or(Ok((link, pending.registrations)), Err)
}

impl Tables {
    /// # Safety
    /// `plugin` is what a successful entry filled in.
    unsafe fn fetch(plugin: &abi::Plugin) -> Result<Self, StartError> {
        // SAFETY: the caller's promise. A layout has the format that its table is named for, and
        // lives in the library, which stays mapped.
        unsafe {
            let layout = fetch_table(plugin);
            if let Some(abi::LayoutTable { layout: Some(layout) }) = layout {
                for &(name, ours) in abi::LAYOUTS {
                    let theirs = layout(name.as_ptr()).cast::<TypeLayout>().as_ref();
                    check_layout(&name.to_string_lossy(), ours, theirs.unwrap_or(ours))?;
                }
            }
            Ok(Self {
                functions: FunctionTables::fetch(plugin),
                layout,
                cancel: fetch_table(plugin),
            })
        }
    }

    /// Checks that the plugin has every function that its registrations need.
    fn check_complete(&self, pending: &Pending) -> Result<(), StartError> {
        let is_missing = |function: &&Function| {
            let rules = function.rules();
            let is_needed = match rules.need {
                Need::Required => !pending.objects[rules.object as usize].is_empty(),
                Need::RequiredIf(condition) => condition(&pending.registrations),
                Need::Optional => false,
            };
            is_needed && !self.functions.has(**function)
        };
        let Some(missing) = Function::ALL.iter().find(is_missing) else { return Ok(()) };
        let (table, function) = missing.names();
        Err(StartError::Registration(format!(
            "what it registers needs `{function}` in the table {table:?}, and its `get_table` \
             offers none"
        )))
    }
}

fn check_layout(
    table: &str,
    ours: &'static TypeLayout,
    theirs: &'static TypeLayout,
) -> Result<(), StartError> {
    if ptr::eq(ours, theirs) {
        return Ok(());
    }
    check_layout_compatibility(ours, theirs).map_err(|errors| {
        tracing::debug!(target: "plugins", table, %errors, "the layouts differ");
        let detail = "TACKROOM_LOG=plugins=debug shows how".to_owned();
        StartError::Layout { table: table.to_owned(), detail }
    })
}

impl Instance {
    /// Calls the plugin's `cancel`, which may block.
    ///
    /// # Safety
    /// The instance has not been shut down, and is not during this call.
    pub(super) unsafe fn cancel(&self, call: u64) {
        if let Some(abi::CancelTable { cancel: Some(cancel) }) = self.tables.cancel {
            // SAFETY: `cancel` takes any id; the rest is the caller's promise.
            unsafe { cancel(self.ctx.0, call) };
        }
    }

    pub(super) fn takes_cancels(&self) -> bool {
        self.tables.cancel.is_some()
    }

    /// Shuts the instance down. Only the caller that closed the gate may call this. If one of the
    /// plugin's functions has not returned, `shutdown` is skipped, because it would free state
    /// which that function still uses.
    pub(super) fn shut_down(&self) {
        for call in calls::abandon_all(self.number) {
            // SAFETY: only this function shuts the instance down, and it has not yet.
            unsafe { self.cancel(call) };
        }
        let Some(shutdown) = self.shutdown else { return };
        if self.gate.drain(DRAIN_GRACE) {
            // SAFETY: the gate is closed and empty, so no other function runs now or later.
            unsafe { shutdown(self.ctx.0) };
        } else {
            tracing::warn!(target: "plugins", plugin = %self.name, "the plugin was not shut down, because one of its functions has not returned");
        }
    }
}
