//! Model lists that a provider supplies when it is asked.

use core::ffi::c_void;

use abi_stable::StableAbi;

use crate::{Status, Str};

/// The host's table `"catalog/1"`. Since ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct CatalogTable {
    /// Registers a live model list, served by the plugin's `"list_models/1"`. `provider` is the id
    /// of a provider that the same entry registers.
    ///
    /// Thread:    any, until the entry returns. Never blocks.
    /// Ownership: `provider` is borrowed for this call. `object` stays the plugin's and may be null.
    /// Lifetime:  `object` must stay valid until `shutdown`.
    /// Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
    pub register_model_list:
        unsafe extern "C" fn(host: *mut c_void, object: *mut c_void, provider: Str) -> Status,
}

/// The plugin's table `"list_models/1"`, required if it registers a model list. Since ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ListModelsTable {
    /// Starts a call that lists the provider's models as the JSON `{"models": [{"id", "name",
    /// "contextWindow", "maxTokens"}]}`. It may start a program or ask a server, and no turn waits
    /// for it.
    ///
    /// Thread:    any, and concurrently with any other call.
    /// Ownership: nothing changes hands.
    /// Lifetime:  the host waits 10 seconds for the completion.
    /// Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
    pub list_models: Option<unsafe extern "C" fn(object: *mut c_void, call: u64) -> Status>,
}
