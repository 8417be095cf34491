//! Confines a command with Landlock.
//!
//! Landlock only grants, and a right on a folder holds for all below it. So a folder on the way to
//! something protected gets no right itself, and each of its other entries gets its own.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible as _, PathBeneath, Ruleset,
    RulesetAttr as _, RulesetCreated, RulesetCreatedAttr as _, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use tokio::process::Command;

use crate::tools::files::Workspace;

/// Before this version, any file could be truncated.
const REQUIRED: ABI = ABI::V3;
/// Where the kernel has them, later versions also keep a command from signalling other processes,
/// and from the sockets of services that would act for it.
const WANTED: ABI = ABI::V9;

/// All that a command gets of `/dev`, where the disks and the user's terminal are.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// What root keeps, so that it can work with other users' files: `CAP_CHOWN`, `CAP_DAC_OVERRIDE`,
/// `CAP_FOWNER`, `CAP_FSETID`, `CAP_KILL`, `CAP_SETGID`, `CAP_SETUID` and `CAP_NET_BIND_SERVICE`.
/// With some of the others, Landlock would not keep it from the host's environment and memory.
const CAPABILITIES: u32 = 0b100_1111_1011;

/// A finished set of rules.
pub(super) struct Sandbox(OwnedFd);

impl Sandbox {
    /// Why this system cannot confine a command, if it cannot.
    pub(super) fn missing() -> Option<&'static str> {
        required().err().map(|_| "sandbox.mode needs Landlock, enabled in Linux 6.2 or later")
    }

    /// The rules for a command that may write the workspace and `scratch`, or without that nothing.
    /// With them come the folders of the workspace whose entries it cannot add to or remove.
    pub(super) fn new(
        workspace: &Workspace,
        scratch: Option<&Path>,
    ) -> io::Result<(Self, Vec<PathBuf>)> {
        let root = fs::canonicalize(workspace.root())?;
        let read = AccessFs::from_read(WANTED);
        let write = AccessFs::from_all(WANTED) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
        let protected = |top: &Path| {
            // A workspace may well be in `/dev/shm`.
            let devices = Vec::from_iter((!top.starts_with("/dev/shm")).then(|| "/dev".into()));
            [workspace.protected_now(top), workspace.links_to_protected(), devices].concat()
        };

        let mut rules = Rules::new().map_err(io::Error::other)?;
        // Names stay visible everywhere, or no folder above the home could be listed.
        rules.grant(Path::new("/"), AccessFs::ReadDir.into())?;
        rules.grant_around(Path::new("/"), &protected(Path::new("/")), read)?;
        for device in DEVICES {
            rules.grant(&Path::new("/dev").join(device), write)?;
        }
        let access = if scratch.is_some() { write } else { read };
        let mut fixed = rules.grant_around(&root, &protected(&root), access)?;
        match scratch {
            Some(scratch) => rules.grant(scratch, write)?,
            None => fixed.clear(),
        }
        let rules = Option::<OwnedFd>::from(rules.0).ok_or(io::ErrorKind::Unsupported)?;
        Ok((Self(rules), fixed))
    }

    /// Has the command's process bind itself just before `exec`. If that fails, it does not run.
    #[allow(unsafe_code)]
    pub(super) fn confine(self, command: &mut Command) {
        let check = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        // SAFETY: the hook makes system calls and allocates nothing. `header` and `sets` are laid
        // out as version 3 of the capability calls wants: the version and a process id, and the
        // effective, permitted and inheritable sets for the low and then the high 32 bits.
        unsafe {
            command.pre_exec(move || {
                let (mut header, mut sets) = ([0x2008_0522_u32, 0], [[0_u32; 3]; 2]);
                check(libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets))?;
                sets = [sets[0].map(|set| set & CAPABILITIES), [0; 3]];
                check(libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets))?;
                let [on, unused]: [libc::c_ulong; 2] = [1, 0];
                check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused).into())?;
                check(libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0))
            });
        }
    }
}

fn required() -> Result<Ruleset, RulesetError> {
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    rules.handle_access(AccessFs::from_all(REQUIRED))
}

struct Rules(RulesetCreated);

impl Rules {
    fn new() -> Result<Self, RulesetError> {
        let rules = required()?.set_compatibility(CompatLevel::BestEffort);
        let rules = rules.handle_access(AccessFs::from_all(WANTED))?;
        rules.scope(Scope::from_all(WANTED))?.create().map(Self)
    }

    /// Grants `access` to what is at `path`. A link gets nothing: what it leads to has its own rule.
    fn grant(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        // What cannot be reached from here cannot be reached by the command either.
        let Ok(file) = rustix::fs::open(path, flags, Mode::empty()) else { return Ok(()) };
        let Ok(found) = rustix::fs::fstat(&file) else { return Ok(()) };
        let access = match FileType::from_raw_mode(found.st_mode) {
            FileType::Symlink => return Ok(()),
            FileType::Directory => access,
            _ => access & AccessFs::from_file(WANTED),
        };
        (&mut self.0).add_rule(PathBeneath::new(file, access)).map(drop).map_err(io::Error::other)
    }

    /// Grants `access` to all within `top` but the `protected`, and returns the folders on the way
    /// to those.
    fn grant_around(
        &mut self,
        top: &Path,
        protected: &[PathBuf],
        access: BitFlags<AccessFs>,
    ) -> io::Result<Vec<PathBuf>> {
        let is_protected = |path: &Path| protected.iter().any(|it| path.starts_with(it));
        let on_the_way: BTreeSet<_> = (protected.iter().flat_map(|path| path.ancestors()))
            .filter(|folder| folder.starts_with(top) && !is_protected(folder))
            .collect();
        let entries = on_the_way.iter().flat_map(fs::read_dir).flatten().flatten();
        for path in entries.map(|entry| entry.path()).chain([top.to_owned()]) {
            if !is_protected(&path) && !on_the_way.contains(path.as_path()) {
                self.grant(&path, access)?;
            }
        }
        Ok(on_the_way.into_iter().map(Path::to_owned).collect())
    }
}
