use core::ffi::CStr;

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;

use crate::{
    AgentEndTable, AttemptTable, CallTable, CancelTable, CompactTable, DiagnoseTable, HarnessTable,
    Host, LogTable, MiddlewareTable, PlanTable, Plugin, RegistryTable, ResetTable, SteerTable,
    ToolTable,
};

pub trait Table: StableAbi + Copy + 'static {
    const NAME: &'static CStr;
}

macro_rules! tables {
    ($($table:ty = $name:literal,)*) => {
        $(impl Table for $table { const NAME: &'static CStr = $name; })*

        pub static LAYOUTS: &[(&CStr, &TypeLayout)] =
            &[(c"host", Host::LAYOUT), (c"plugin", Plugin::LAYOUT), $(($name, <$table>::LAYOUT),)*];
    };
}

tables! {
    RegistryTable = c"registry/1",
    CallTable = c"call/1",
    AttemptTable = c"attempt/1",
    PlanTable = c"plan/1",
    LogTable = c"log/1",
    HarnessTable = c"harness/1",
    ResetTable = c"harness.reset/1",
    CompactTable = c"harness.compact/1",
    SteerTable = c"harness.steer/1",
    DiagnoseTable = c"harness.diagnose/1",
    MiddlewareTable = c"middleware/1",
    ToolTable = c"tool/1",
    AgentEndTable = c"agent_end/1",
    CancelTable = c"cancel/1",
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct LayoutTable {
    pub layout:
        Option<unsafe extern "C" fn(name: *const core::ffi::c_char) -> *const core::ffi::c_void>,
}

impl Table for LayoutTable {
    const NAME: &'static CStr = c"abi_stable-0.11";
}
