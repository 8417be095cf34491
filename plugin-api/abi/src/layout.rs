//! The tables' names, and the layouts by which a Rust plugin proves that it agrees with the host.
//! None of this is in the C header.

use core::ffi::CStr;

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;

use crate::*;

/// A table that `get_table` can return.
pub trait Table: StableAbi + Copy + 'static {
    /// The name to ask for.
    const NAME: &'static CStr;
}

macro_rules! tables {
    (
        host: { $($of_host:ty = $host_name:literal,)* }
        plugin: { $($of_plugin:ty = $plugin_name:literal,)* }
    ) => {
        $(impl Table for $of_host { const NAME: &'static CStr = $host_name; })*
        $(impl Table for $of_plugin { const NAME: &'static CStr = $plugin_name; })*

        /// The names of the tables that a host of this ABI has.
        pub static HOST_TABLES: &[&CStr] = &[$($host_name),*];

        /// The layout of everything that crosses the boundary, by name.
        pub static LAYOUTS: &[(&CStr, &TypeLayout)] = &[
            (c"host", Host::LAYOUT),
            (c"plugin", Plugin::LAYOUT),
            $(($host_name, <$of_host>::LAYOUT),)*
            $(($plugin_name, <$of_plugin>::LAYOUT),)*
        ];
    };
}

tables! {
    host: {
        RegistryTable = c"registry/1",
        CallTable = c"call/1",
        AttemptTable = c"attempt/1",
        PlanTable = c"plan/1",
        LogTable = c"log/1",
        HooksTable = c"hooks/1",
        CatalogTable = c"catalog/1",
        TurnTable = c"turn/1",
        AttemptGuardTable = c"attempt.guard/1",
    }
    plugin: {
        HarnessTable = c"harness/1",
        ResetTable = c"harness.reset/1",
        CompactTable = c"harness.compact/1",
        SteerTable = c"harness.steer/1",
        DiagnoseTable = c"harness.diagnose/1",
        MiddlewareTable = c"middleware/1",
        ToolTable = c"tool/1",
        AgentEndTable = c"agent_end/1",
        CancelTable = c"cancel/1",
        BeforeToolCallTable = c"before_tool_call/1",
        BeforePromptTable = c"before_prompt/1",
        ListModelsTable = c"list_models/1",
    }
}

/// The optional table in which a Rust plugin offers its [`LAYOUTS`]. It is named for the version
/// of abi_stable whose format they have.
#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct LayoutTable {
    /// Returns the `TypeLayout` that the plugin has for a NUL-terminated name, or null.
    pub layout:
        Option<unsafe extern "C" fn(name: *const core::ffi::c_char) -> *const core::ffi::c_void>,
}

impl Table for LayoutTable {
    const NAME: &'static CStr = c"abi_stable-0.11";
}
