//! The instances that exist, and what each registers while its entry runs.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tackroom_abi::{self as abi, Status};

use super::checked::{self, Malformed};
use super::observer::{JsonKind, Observer, Rule};
use crate::plugins::abi::StartError;
use crate::plugins::abi::functions::ObjectKind;
use crate::plugins::abi::registrations::Registrations;

/// The most registrations of one instance.
const MAX_REGISTRATIONS: usize = 100_000;

/// Every instance that was ever started, at the index of its number minus one. None is removed,
/// because a plugin may log or make a late call at any time.
static INSTANCES: Mutex<Vec<Identity>> = Mutex::new(Vec::new());
static PENDING: Mutex<BTreeMap<usize, Pending>> = Mutex::new(BTreeMap::new());
/// Whether any instance has an observer. Without one, an event need not lock [`INSTANCES`].
static IS_OBSERVED: AtomicBool = AtomicBool::new(false);

struct Identity {
    plugin: Arc<str>,
    observer: Option<Arc<dyn Observer>>,
}

/// A pointer from the plugin, which the host only passes back to it.
#[derive(Clone, Copy)]
pub(super) struct Opaque(pub(super) *mut c_void);

// SAFETY: the host never reads through it, and the ABI lets it be passed on any thread.
unsafe impl Send for Opaque {}
// SAFETY: as above.
unsafe impl Sync for Opaque {}

/// The `object` of each registration, by [`ObjectKind`] and then in the order of [`Registrations`].
pub(super) type Objects = [Vec<Opaque>; ObjectKind::COUNT];

/// What an instance has registered so far, while its entry runs.
#[derive(Default)]
pub(super) struct Pending {
    pub(super) registrations: Registrations,
    pub(super) objects: Objects,
    /// The first error. If there is one, the plugin is refused whatever its entry returns.
    pub(super) error: Option<StartError>,
    count: usize,
}

/// Starts collecting a new instance's registrations. Returns the instance's number, which the
/// plugin gets as its host context.
pub(super) fn begin(plugin: &Arc<str>, observer: Option<Arc<dyn Observer>>) -> usize {
    IS_OBSERVED.fetch_or(observer.is_some(), Ordering::Relaxed);
    let mut instances = INSTANCES.lock();
    instances.push(Identity { plugin: Arc::clone(plugin), observer });
    PENDING.lock().insert(instances.len(), Pending::default());
    instances.len()
}

pub(super) fn end(instance: usize) -> Pending {
    PENDING.lock().remove(&instance).unwrap_or_default()
}

pub(super) fn name_of(host: *mut c_void) -> Option<Arc<str>> {
    INSTANCES.lock().get(host.addr().checked_sub(1)?).map(|known| Arc::clone(&known.plugin))
}

/// Tells the observer of instance number `instance`, if it has one, that a rule was broken. If the
/// plugin passed a context that is no instance's number, every observer is told.
pub(super) fn report(instance: usize, rule: Rule, detail: impl Display) {
    let observers: Vec<_> = {
        let all = INSTANCES.lock();
        let suspects = all.get(instance.wrapping_sub(1)).map_or(&all[..], std::slice::from_ref);
        suspects.iter().filter_map(|suspect| suspect.observer.clone()).collect()
    };
    observers.iter().for_each(|observer| observer.violation(rule, &detail));
}

fn observer_of(host: *mut c_void) -> Option<Arc<dyn Observer>> {
    if !IS_OBSERVED.load(Ordering::Relaxed) {
        return None;
    }
    INSTANCES.lock().get(host.addr().checked_sub(1)?)?.observer.clone()
}

/// Whether the instance's observer keeps this table from it.
pub(super) fn is_hidden(host: *mut c_void, table: &CStr) -> bool {
    observer_of(host).is_some_and(|observer| observer.hides_table(table))
}

/// Parses JSON from an instance, and shows it to the instance's observer.
///
/// # Safety
/// The plugin lends `json` for this call.
pub(super) unsafe fn parse<T: DeserializeOwned>(
    host: *mut c_void,
    kind: JsonKind,
    json: abi::Str,
) -> Result<T, Malformed> {
    // SAFETY: the caller's promise.
    let json = unsafe { checked::json_text(json) }?;
    observer_of(host).inspect(|observer| observer.inspect_json(kind, json));
    Ok(serde_json::from_str(json)?)
}

pub(super) static TABLE: abi::RegistryTable = abi::RegistryTable {
    register_agent_harness,
    register_provider,
    register_agent_tool_result_middleware,
    register_tool,
    on_agent_end,
    refuse,
};

pub(super) static HOOKS: abi::HooksTable = abi::HooksTable { register_guard, register_prompt_hook };
pub(super) static CATALOG: abi::CatalogTable = abi::CatalogTable { register_model_list };

fn register<T>(
    host: *mut c_void,
    function: &str,
    read: Result<T, Malformed>,
    keep: impl FnOnce(&mut Pending, T),
) -> Status {
    let mut all_pending = PENDING.lock();
    let Some(pending) = all_pending.get_mut(&host.addr()) else {
        // `begin` takes the two locks in the other order.
        drop(all_pending);
        let detail = format_args!("it called `{function}` after its entry returned");
        report(host.addr(), Rule::InTime, detail);
        return abi::TACKROOM_GONE;
    };
    pending.count += 1;
    let problem = match read {
        Ok(_) if pending.count > MAX_REGISTRATIONS => {
            format!("it makes more than {MAX_REGISTRATIONS} registrations")
        }
        Ok(value) => {
            keep(pending, value);
            return abi::TACKROOM_OK;
        }
        Err(malformed) => format!("`{function}` was given {malformed}"),
    };
    pending.error.get_or_insert(StartError::Registration(problem));
    abi::TACKROOM_INVALID
}

unsafe extern "C" fn register_agent_harness(
    host: *mut c_void,
    object: *mut c_void,
    json: abi::Str,
) -> Status {
    // SAFETY: the plugin lends `json` for this call.
    let info = unsafe { parse(host, JsonKind::Harness, json) };
    register(host, "register_agent_harness", info, |pending, info| {
        pending.registrations.harnesses.push(info);
        pending.objects[ObjectKind::Harness as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn register_provider(host: *mut c_void, json: abi::Str) -> Status {
    // SAFETY: the plugin lends `json` for this call.
    let provider = unsafe { parse(host, JsonKind::Provider, json) };
    register(host, "register_provider", provider, |pending, provider| {
        pending.registrations.providers.push(provider);
    })
}

unsafe extern "C" fn register_agent_tool_result_middleware(
    host: *mut c_void,
    object: *mut c_void,
    json: abi::Str,
) -> Status {
    // SAFETY: the plugin lends `json` for this call.
    let info = unsafe { parse(host, JsonKind::Middleware, json) };
    register(host, "register_agent_tool_result_middleware", info, |pending, info| {
        pending.registrations.middleware.push(info);
        pending.objects[ObjectKind::Middleware as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn register_tool(
    host: *mut c_void,
    object: *mut c_void,
    json: abi::Str,
) -> Status {
    // SAFETY: the plugin lends `json` for this call.
    let spec = unsafe { parse(host, JsonKind::Tool, json) };
    register(host, "register_tool", spec, |pending, spec| {
        pending.registrations.tools.push(spec);
        pending.objects[ObjectKind::Tool as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn on_agent_end(host: *mut c_void, object: *mut c_void) -> Status {
    register(host, "on_agent_end", Ok(()), |pending, ()| {
        pending.registrations.end_hooks += 1;
        pending.objects[ObjectKind::EndHook as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn register_guard(host: *mut c_void, object: *mut c_void) -> Status {
    register(host, "register_guard", Ok(()), |pending, ()| {
        pending.registrations.guards += 1;
        pending.objects[ObjectKind::Guard as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn register_prompt_hook(host: *mut c_void, object: *mut c_void) -> Status {
    register(host, "register_prompt_hook", Ok(()), |pending, ()| {
        pending.registrations.prompt_hooks += 1;
        pending.objects[ObjectKind::PromptHook as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn register_model_list(
    host: *mut c_void,
    object: *mut c_void,
    provider: abi::Str,
) -> Status {
    // SAFETY: the plugin lends `provider` for this call.
    register(host, "register_model_list", unsafe { checked::text(provider) }, |pending, id| {
        pending.registrations.model_lists.push(id.to_owned());
        pending.objects[ObjectKind::ModelList as usize].push(Opaque(object));
    })
}

unsafe extern "C" fn refuse(host: *mut c_void, reason: abi::Str) -> Status {
    // SAFETY: the plugin lends `reason` for this call.
    register(host, "refuse", unsafe { checked::text(reason) }, |pending, reason| {
        pending.error.get_or_insert_with(|| StartError::Entry(reason.to_owned()));
    });
    abi::TACKROOM_FAILED
}
