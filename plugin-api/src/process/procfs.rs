//! Finds the keeper's descendants in `/proc`, without allocating. Many kernels are built without
//! the `children` files, so it goes by each process's parent.

use std::ffi::CStr;
use std::io::Write as _;
use std::mem::MaybeUninit;
use std::str::from_utf8;

use libc::pid_t;
use rustix::fs::{CWD, Mode, OFlags, RawDir, open, readlinkat_raw};

/// Ends the walk up a chain of parents that changes while it is read.
const MAX_DEPTH: usize = 4096;

/// Calls `visit` with the id and the process group of each descendant of this process.
pub(super) fn for_each_descendant(mut visit: impl FnMut(pid_t, pid_t)) {
    let me = std::process::id() as pid_t;
    // In the `/proc` of another namespace, the same numbers mean other processes.
    let mut link = [0; 16];
    let length = readlinkat_raw(CWD, c"/proc/self", &mut link[..]).unwrap_or(0);
    if link.get(..length).and_then(number) != Some(me) {
        return;
    }
    let Ok(folder) = open(c"/proc", OFlags::DIRECTORY, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let Some(pid) = number(entry.file_name().to_bytes()) else { continue };
        let Some((parent, group)) = parent_and_group(pid) else { continue };
        let mut above = Some(parent);
        for _ in 0..MAX_DEPTH {
            match above {
                Some(ancestor @ 2..) if ancestor != me => {
                    above = parent_and_group(ancestor).map(|(parent, _)| parent);
                }
                _ => break,
            }
        }
        if above == Some(me) {
            visit(pid, group);
        }
    }
}

fn parent_and_group(pid: pid_t) -> Option<(pid_t, pid_t)> {
    let mut path = [0; 32];
    write!(&mut path[..], "/proc/{pid}/stat").ok()?;
    let file = open(CStr::from_bytes_until_nul(&path).ok()?, OFlags::RDONLY, Mode::empty()).ok()?;
    let mut stat = [0; 256];
    let length = rustix::io::read(file, &mut stat[..]).ok()?;
    // It reads `pid (name) state parent group`, and a name can hold anything.
    let after_name = stat.get(..length)?.rsplit(|&byte| byte == b')').next()?;
    let mut fields = after_name.split(|&byte| byte == b' ').skip(2).map(number);
    Some((fields.next()??, fields.next()??))
}

fn number(digits: &[u8]) -> Option<pid_t> {
    from_utf8(digits).ok()?.parse().ok()
}
