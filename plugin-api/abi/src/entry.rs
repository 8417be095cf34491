//! The entry, where host and plugin exchange the means to fetch each other's tables.

use core::ffi::{c_char, c_void};

use abi_stable::StableAbi;

use crate::{Status, Str};

/// The ABI's major version. A host loads only plugins with the same one.
pub const TACKROOM_ABI_MAJOR: u32 = 1;
/// The ABI's minor version, which counts added tables. Any minor loads in any host.
pub const TACKROOM_ABI_MINOR: u32 = 1;

/// The host, as one instance of a plugin sees it. The plugin may copy `ctx` and `get_table`.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Host {
    /// The first argument of every host function. It may be no address, and is safe to pass for ever.
    pub ctx: *mut c_void,
    /// Fetches one of the host's tables by name.
    ///
    /// Thread:    any. Never blocks.
    /// Ownership: `name` is NUL-terminated and borrowed for this call. The table is the host's.
    /// Lifetime:  the table is valid, and unchanged, until the process ends.
    /// Returns:   null if this host has no such table. Those of ABI 1.0 are always there. A later
    ///            one names its ABI, and may be missing even if the manifest `requires` it, because
    ///            a host of ABI 1.0 ignores that field.
    pub get_table: unsafe extern "C" fn(ctx: *mut c_void, name: *const c_char) -> *const c_void,
    /// `{"config", "dataDir", "pluginDir", "hostVersion"}`, valid until the entry returns. `config`
    /// is the operator's, checked against the manifest's schema. `dataDir` is a private place for
    /// the plugin's files, which it creates if it needs it. Since ABI 1.1, `config` has the
    /// schema's defaults, and `pluginDir` is the folder of the library, which must not be changed.
    pub info: Str,
}

/// One instance of a plugin. The host passes it zeroed, and the entry fills it in.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Plugin {
    /// The first argument of `get_table`, `shutdown` and `cancel`. The host never looks at it.
    pub ctx: *mut c_void,
    /// Fetches one of the plugin's tables by name. Required.
    ///
    /// Thread:    the one that called the entry, straight after it. Must not block.
    /// Ownership: `name` is NUL-terminated and borrowed for this call. The table is the plugin's.
    /// Lifetime:  the table must stay valid, and unchanged, until `shutdown`.
    /// Returns:   null for any name that the plugin does not know.
    pub get_table:
        Option<unsafe extern "C" fn(ctx: *mut c_void, name: *const c_char) -> *const c_void>,
    /// Ends the instance: it stops its threads and child processes and frees what it holds.
    /// May be null.
    ///
    /// Thread:    any, while no other function of this instance is running. May block briefly;
    ///            the host waits 3 seconds at most.
    /// Ownership: the plugin frees `ctx` and whatever it registered.
    /// Lifetime:  called at most once, and only if the entry returned TACKROOM_OK. Calls that are
    ///            still open were cancelled before. The library itself is never unloaded.
    pub shutdown: Option<unsafe extern "C" fn(ctx: *mut c_void)>,
}

/// The exported function `tackroom_entry_<name>`: creates an instance and registers what it has.
///
/// Thread:    any. May block briefly. It may be called again, concurrently too, and each call
///            makes an independent instance: keep state in `plugin->ctx`, not in globals.
/// Ownership: both structs are the host's, borrowed for this call.
/// Lifetime:  the instance lives until its `shutdown`.
/// Returns:   TACKROOM_OK. With anything else the host refuses the plugin and keeps nothing of
///            what it registered.
pub type Entry = unsafe extern "C" fn(host: *const Host, plugin: *mut Plugin) -> Status;
