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

/// Ends the process as a success without running any destructor of a library, which could wait
/// for ever on a plugin that is stuck.
#[allow(unsafe_code)]
pub(crate) fn exit_now() -> ! {
    // SAFETY: it takes a number and does not return.
    unsafe { libc::_exit(0) }
}
