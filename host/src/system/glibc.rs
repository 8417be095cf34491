//! The GNU C library that this process runs on.

/// Its version, such as `2.36`, or `None` on a system with another C library.
#[allow(unsafe_code)]
pub(crate) fn glibc_version() -> Option<&'static str> {
    cfg_select! {
        all(target_os = "linux", target_env = "gnu") => {
            // SAFETY: the function takes nothing, and gives a constant string that ends in a NUL.
            unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str().ok()
        }
        _ => None,
    }
}
