//! What the command needs of the operating system beyond the standard library.

use std::fs::File;
use std::io;

/// Returns standard output as a file that children do not inherit, and points the process's own
/// standard output at standard error.
#[cfg(unix)]
pub(crate) fn take_stdout() -> io::Result<File> {
    use std::os::fd::AsFd as _;

    let original = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(original.into())
}

/// Returns standard output as a file that children do not inherit, and points the process's own
/// standard output at standard error.
#[cfg(windows)]
#[allow(unsafe_code)]
pub(crate) fn take_stdout() -> io::Result<File> {
    use std::os::windows::io::AsHandle as _;

    let original = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: it passes two numbers. In a console program the C runtime also sets the process's
    // standard handle, which is where Rust and other C runtimes write.
    if unsafe { libc::dup2(2, 1) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(original.into())
}

/// Makes C's `printf` write at once. On a pipe it would collect text in a buffer, which is lost
/// when the process crashes or calls [`exit_now`]. Call it before anything is printed.
#[allow(unsafe_code)]
pub(crate) fn unbuffer_c_stdout() {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        unsafe extern "C" {
            #[cfg_attr(target_os = "macos", link_name = "__stdoutp")]
            static stdout: *mut libc::FILE;
        }
        // SAFETY: the C runtime has set `stdout` before `main`, and this mode needs no buffer.
        unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0) };
    }
}

/// Returns standard input as a file that children do not inherit, and leaves the process's own
/// with nothing to read.
#[cfg(unix)]
pub(crate) fn take_stdin() -> io::Result<File> {
    use std::os::fd::AsFd as _;

    let original = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(original.into())
}

/// Returns standard input as a file that children do not inherit, and leaves the process's own
/// with nothing to read.
#[cfg(windows)]
#[allow(unsafe_code)]
pub(crate) fn take_stdin() -> io::Result<File> {
    use std::os::windows::io::AsHandle as _;

    let original = io::stdin().as_handle().try_clone_to_owned()?;
    // SAFETY: the path is NUL-terminated, and the rest are numbers.
    if unsafe { libc::dup2(libc::open(c"NUL".as_ptr(), libc::O_RDONLY), 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(original.into())
}

/// Takes a variable out of the environment, so that no child inherits it, and on Unix wipes it from
/// the block that other processes can read.
///
/// # Safety
///
/// The process must have no other thread.
#[cfg(feature = "server")]
#[allow(unsafe_code)]
pub(crate) unsafe fn take_variable(name: &std::ffi::CStr) -> Option<std::ffi::OsString> {
    let key = name.to_str().ok()?;
    let value = std::env::var_os(key)?;
    // SAFETY: the variable exists, so `getenv` points at that many writable bytes, and nothing
    // else uses the environment meanwhile.
    unsafe {
        #[cfg(unix)]
        libc::getenv(name.as_ptr()).write_bytes(0, value.len());
        std::env::remove_var(key);
    }
    Some(value)
}

/// Raises the soft limit on open files to `wanted`, or as near as the hard limit allows, and says
/// whether it got there.
#[cfg(all(feature = "server", unix))]
pub(crate) fn allow_open_files(wanted: u64) -> bool {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let most = wanted.min(maximum.unwrap_or(wanted));
    current.is_none_or(|current| current >= wanted)
        || setrlimit(Resource::Nofile, Rlimit { current: Some(most), maximum }).is_ok()
            && most == wanted
}

/// Windows has no such limit on handles.
#[cfg(all(feature = "server", windows))]
pub(crate) fn allow_open_files(_: u64) -> bool {
    true
}

/// Gives a process that was started from [`crate::system::own_program::path`] the name that `ps` and `top` should show.
pub(crate) fn name_process() {
    // Without it the name is `exe`, which does no harm.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"tackroom");
}

/// Moves a file to a descriptor with a high number, if one is free. If a plugin closes that
/// descriptor, the next files that the plugin opens then do not get the same number.
pub(crate) fn with_high_descriptor(file: File) -> File {
    #[cfg(unix)]
    if let Ok(high) = rustix::io::fcntl_dupfd_cloexec(&file, 200) {
        return high.into();
    }
    file
}

/// Resets the inherited signal state, and avoids two slow defaults on Linux. Call it before the
/// first thread starts.
#[allow(unsafe_code)]
pub(crate) fn tune() {
    crate::system::signals::reset_inherited();
    // Growing the table of descriptors takes milliseconds once threads share it.
    #[cfg(target_os = "linux")]
    drop(rustix::io::fcntl_dupfd_cloexec(io::stderr(), 511));
    // By default glibc gives 128 KiB of free memory back at once, so that every large tool result
    // would fault its pages in again.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Lets all threads allocate from one heap. In a short run, making a heap for each thread costs
/// more than sharing one.
#[allow(unsafe_code)]
pub(crate) fn use_one_malloc_arena() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Ends the process as a success without running any destructor of a library, which could wait
/// for ever on a plugin that is stuck.
pub(crate) fn exit_now() -> ! {
    exit_now_with(0)
}

/// As [`exit_now`], with this status.
#[allow(unsafe_code)]
pub(crate) fn exit_now_with(status: i32) -> ! {
    // SAFETY: it takes a number and does not return.
    unsafe { libc::_exit(status) }
}
