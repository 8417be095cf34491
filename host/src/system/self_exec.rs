//! Lets a program that embeds the host stand in for the `tackroom` program in a helper process.
//!
//! The host starts that program's own file again, with a marker variable. A constructor sees the
//! variable and does the helper's job, so the program's `main` never runs in that process.

#![allow(unsafe_code, reason = "constructors, and asking the loader where code lies")]

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

/// Defines `static HELPER`, a [`Helper`] that runs `$serve` if the variable `$marker` is set.
macro_rules! define_helper {
    ($marker:expr, $serve:expr) => {
        static HELPER: $crate::system::self_exec::Helper =
            $crate::system::self_exec::Helper::new($marker, $serve);

        // SAFETY: each section holds pointers to functions that the loader calls before `main`, and
        // this is such a pointer. The function needs nothing that Rust sets up for `main`.
        #[allow(unsafe_code, reason = "a constructor")]
        #[used]
        #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
        #[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
        #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
        static CONSTRUCTOR: extern "C" fn() = {
            extern "C" fn construct() {
                HELPER.construct();
            }
            construct
        };
    };
}
pub(crate) use define_helper;

/// A job that a copy of this program does instead of its `main`.
pub(crate) struct Helper {
    /// The variable that marks the copy.
    pub marker: &'static str,
    serve: fn() -> !,
    is_constructed: AtomicBool,
}

impl Helper {
    pub(crate) const fn new(marker: &'static str, serve: fn() -> !) -> Self {
        Self { marker, serve, is_constructed: AtomicBool::new(false) }
    }

    pub(crate) fn construct(&self) {
        if std::env::var_os(self.marker).is_some() && is_in_the_program() {
            (self.serve)();
        }
        self.is_constructed.store(true, Ordering::Relaxed);
    }

    /// This program's file, which does the job when it is started with the marker.
    pub(crate) fn program(&self) -> io::Result<PathBuf> {
        if !self.is_constructed.load(Ordering::Relaxed) || !is_in_the_program() {
            return Err(io::Error::other(
                "this host is part of a shared library, so it must be given the `tackroom` \
                 program with `HostBuilder::worker_program`",
            ));
        }
        super::own_program::path()
    }
}

/// Whether this code lies in the program's own file, as opposed to a library that it has loaded.
#[cfg(unix)]
fn is_in_the_program() -> bool {
    use std::ffi::c_void;

    // In a statically linked program, no address has an image.
    let image_of = |address: *const c_void| {
        // SAFETY: zeroes are a valid `Dl_info`, and `dladdr` only compares the address.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fbase)
        }
    };
    #[cfg(target_os = "linux")]
    // SAFETY: it takes a number.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void;
    #[cfg(target_vendor = "apple")]
    let program = {
        // SAFETY: it takes an index, and gives null if there is no such image.
        unsafe extern "C" {
            safe fn _dyld_get_image_header(index: u32) -> *const c_void;
        }
        _dyld_get_image_header(0)
    };
    #[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
    let program = std::ptr::null();
    image_of(program) == image_of(is_in_the_program as *const c_void)
}

/// Whether this code lies in the program's own file, as opposed to a library that it has loaded.
#[cfg(windows)]
fn is_in_the_program() -> bool {
    unsafe extern "C" {
        /// The linker puts it at the start of the image that it is in.
        static __ImageBase: u8;
    }
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleW(name: *const u16) -> *const u8;
    }
    // SAFETY: null asks for the program's own image.
    std::ptr::eq(unsafe { GetModuleHandleW(std::ptr::null()) }, &raw const __ImageBase)
}
