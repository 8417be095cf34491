//! Distinguishes temporary I/O errors from those that need a repair.

use std::io;

/// Whether the same operation may work later without any change. For example, a lack of descriptors
/// is temporary, and a missing file or permission is not.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::*;

    #[cfg(unix)]
    const WITHOUT_A_KIND: [i32; 5] =
        [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOLCK, libc::EIO];
    // Too many open files, a sharing violation, a lock violation, and a lack of resources.
    #[cfg(windows)]
    const WITHOUT_A_KIND: [i32; 4] = [4, 32, 33, 1450];

    let is_shortage = matches!(error.kind(), OutOfMemory | StorageFull | QuotaExceeded);
    let is_busy = matches!(error.kind(), Interrupted | WouldBlock | ResourceBusy | TimedOut);
    let is_disconnected = matches!(
        error.kind(),
        StaleNetworkFileHandle | NotConnected | NetworkDown | NetworkUnreachable | HostUnreachable
    );
    is_shortage
        || is_busy
        || is_disconnected
        || error.raw_os_error().is_some_and(|code| WITHOUT_A_KIND.contains(&code))
}

/// Whether a write failed for lack of space.
pub(crate) fn is_disk_full(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}
