//! Finds the files that are other names for protected ones.

use std::path::Path;

use crate::tools::sandbox::{Access, Rules};

/// It lists the protected files once, when it first meets a file that has several names.
#[derive(Default)]
pub(super) struct HardLinks {
    /// The device and the inode of each protected file.
    #[cfg(unix)]
    protected: Option<std::collections::HashSet<(u64, u64)>>,
}

impl HardLinks {
    #[cfg(unix)]
    pub(super) fn is_protected(&mut self, file: &Path, rules: &Rules) -> bool {
        use std::fs;
        use std::os::unix::fs::MetadataExt as _;

        let list = || {
            let mut pending = Vec::from_iter(rules.with(Access::Protected).map(Path::to_owned));
            let mut files = std::collections::HashSet::new();
            while let Some(path) = pending.pop() {
                match fs::symlink_metadata(&path) {
                    Ok(found) if found.is_dir() => {
                        pending.extend(
                            fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()),
                        );
                    }
                    found => files.extend(
                        found.ok().filter(|it| it.nlink() > 1).map(|it| (it.dev(), it.ino())),
                    ),
                }
            }
            files
        };
        let linked = fs::metadata(file).ok().filter(|it| it.is_file() && it.nlink() > 1);
        linked.is_some_and(|it| {
            self.protected.get_or_insert_with(list).contains(&(it.dev(), it.ino()))
        })
    }

    /// Protected folders are not searched, because without a link count every call would have to
    /// search them.
    #[cfg(not(unix))]
    pub(super) fn is_protected(&mut self, file: &Path, rules: &Rules) -> bool {
        rules
            .with(Access::Protected)
            .any(|path| same_file::is_same_file(file, path).unwrap_or(false))
    }
}
