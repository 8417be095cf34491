//! Homes that the kernel really refuses to write to.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, geteuid, getrlimit, prlimit};

use super::namespace;

const UNSHARE: [&str; 3] = ["--user", "--map-root-user", "--mount"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Disk {
    /// Private mounts, which give `ENOSPC` and `EROFS`.
    Mounts,
    /// A limit on file size and file modes, which give `EFBIG` and `EACCES`.
    Limits,
}

/// A command that takes a change to a folder back when this is dropped.
pub struct Undo(&'static [&'static str], PathBuf);

impl Drop for Undo {
    fn drop(&mut self) {
        succeeds(self.0, &self.1);
    }
}

fn succeeds(command: &[&str], path: &Path) -> bool {
    let ran = Command::new(command[0]).args(&command[1..]).arg(path).output();
    ran.is_ok_and(|ran| ran.status.success())
}

impl Disk {
    /// Where the system allows it, runs the calling test again in a private mount namespace, and
    /// gives `None` once that has passed.
    pub fn enter() -> Option<Self> {
        if namespace::is_inside() {
            return Some(Self::Mounts);
        }
        let trial = [&["unshare"], &UNSHARE[..], &["mount", "-t", "tmpfs", "none"]].concat();
        if super::setting("MOUNTS", 1) == 0 || !succeeds(&trial, &std::env::temp_dir()) {
            return Some(Self::Limits);
        }
        namespace::run_again(&UNSHARE);
        None
    }

    /// What a host is started through, so that a limit is an error and modes bind root too.
    pub fn wrapper(self) -> &'static [&'static str] {
        match self {
            Self::Mounts => &[],
            Self::Limits if geteuid().is_root() => {
                &["--ignore-signal=XFSZ", "setpriv", "--bounding-set=-dac_override"]
            }
            Self::Limits => &["--ignore-signal=XFSZ"],
        }
    }

    /// Makes an empty home one that can be [filled](Self::fill).
    pub fn small_volume(self, home: &Path) -> Option<Undo> {
        (self == Self::Mounts).then(|| {
            assert!(succeeds(&["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "none"], home));
            fs::create_dir(home.join("plugins")).unwrap();
            Undo(&["umount", "--lazy"], home.to_owned())
        })
    }

    /// Leaves the host `slack` bytes, so that the first write to fail can be any.
    pub fn fill(self, home: &Path, host: Pid, slack: u64) {
        if self == Self::Limits {
            let log = fs::metadata(home.join("sessions/sessions.db-wal")).unwrap().len();
            let limit = Rlimit { current: Some(log + slack), ..getrlimit(Resource::Fsize) };
            prlimit(Some(host), Resource::Fsize, limit).unwrap();
            return;
        }
        let (mut ballast, block) = (File::create(home.join("ballast")).unwrap(), vec![0; 1 << 20]);
        let full: io::Result<()> = (0..).try_for_each(|_| ballast.write_all(&block));
        assert_eq!(full.unwrap_err().kind(), ErrorKind::StorageFull);
        ballast.set_len(ballast.metadata().unwrap().len() - slack).unwrap();
    }

    pub fn free(self, home: &Path, host: Option<Pid>) {
        if self == Self::Mounts {
            fs::remove_file(home.join("ballast")).unwrap();
        } else if host.is_some() {
            prlimit(host, Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
        }
    }

    pub fn read_only(self, home: &Path) -> Undo {
        if self == Self::Mounts {
            assert!(succeeds(&["mount", "--bind", "-o", "ro", home.to_str().unwrap()], home));
        } else {
            // It fails if a file goes while it works.
            crate::support::wait_until("modes change", || succeeds(&["chmod", "-R", "a-w"], home));
        }
        let touch = [&["env"], self.wrapper(), &["touch"]].concat();
        assert!(!succeeds(&touch, &home.join("sessions/sessions.db-trial")), "it can be written");
        let undo: &[_] =
            if self == Self::Mounts { &["umount", "--lazy"] } else { &["chmod", "-R", "u+w"] };
        Undo(undo, home.to_owned())
    }
}
