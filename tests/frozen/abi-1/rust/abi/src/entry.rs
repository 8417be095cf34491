use core::ffi::{c_char, c_void};

use abi_stable::StableAbi;

use crate::{Status, Str};

pub const TACKROOM_ABI_MAJOR: u32 = 1;
pub const TACKROOM_ABI_MINOR: u32 = 0;

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Host {
    pub ctx: *mut c_void,
    pub get_table: unsafe extern "C" fn(ctx: *mut c_void, name: *const c_char) -> *const c_void,
    pub info: Str,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Plugin {
    pub ctx: *mut c_void,
    pub get_table:
        Option<unsafe extern "C" fn(ctx: *mut c_void, name: *const c_char) -> *const c_void>,
    pub shutdown: Option<unsafe extern "C" fn(ctx: *mut c_void)>,
}

pub type Entry = unsafe extern "C" fn(host: *const Host, plugin: *mut Plugin) -> Status;
