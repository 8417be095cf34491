use core::ffi::c_char;

use abi_stable::StableAbi;

pub type Status = u32;

pub const TACKROOM_OK: Status = 0;
pub const TACKROOM_UNCHANGED: Status = 1;
pub const TACKROOM_UNSUPPORTED: Status = 2;
pub const TACKROOM_CANCELLED: Status = 3;
pub const TACKROOM_FAILED: Status = 4;
pub const TACKROOM_INVALID: Status = 5;
pub const TACKROOM_GONE: Status = 6;

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Str {
    pub ptr: *const c_char,
    pub len: usize,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Media {
    pub mime: Str,
    pub data: *const u8,
    pub len: usize,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Payload {
    pub text: Str,
    pub json: Str,
    pub media: *const Media,
    pub media_len: usize,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ModelQuery {
    pub provider: Str,
    pub model: Str,
    pub json: Str,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct Attempt {
    pub prompt: Str,
    pub instructions: Str,
    pub provider: Str,
    pub model: Str,
    pub session: Str,
    pub run: Str,
    pub workspace: Str,
    pub images: *const Media,
    pub images_len: usize,
    pub json: Str,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, StableAbi)]
pub struct ToolResultEvent {
    pub tool: Str,
    pub runtime: Str,
    pub session: Str,
    pub run: Str,
    pub call_id: Str,
    pub args: Str,
    pub result: Payload,
}
