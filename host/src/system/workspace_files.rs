//! Looking at what a workspace holds.

use std::fs;
use std::path::Path;

use crate::types::WorkspaceFiles;

const MAX_NAMES: usize = 8;

/// The signs of the folder as `machine` sees it, or `None` if it cannot be read. It blocks.
pub(crate) fn look(machine: String, folder: &Path) -> Option<WorkspaceFiles> {
    let metadata = fs::metadata(folder).ok()?;
    let names = fs::read_dir(folder)
        .ok()?
        .flatten()
        .map(|it| it.file_name().to_string_lossy().into_owned());
    // Every fresh disk has this one.
    let mut names: Vec<_> = names.filter(|name| name != "lost+found").take(MAX_NAMES).collect();
    names.sort();
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    let modified = metadata.modified().ok()?.try_into().ok()?;
    let created = metadata.created().ok().and_then(|time| time.try_into().ok());
    Some(WorkspaceFiles {
        machine,
        folder: folder.to_string_lossy().into_owned(),
        names,
        inode,
        created,
        modified,
    })
}
