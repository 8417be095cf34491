//! Lists the files below a folder that a search may look at.
//!
//! The walker of the crate `ignore` would follow an ignore file that is a link to a device or to a
//! protected file. This one reads everything through the workspace's folder handle.

use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::FileError;
use super::hard_links::HardLinks;
use super::target::Target;
use super::workspace::Workspace;
use crate::tools::sandbox::Rules;

/// The most files and folders that one search visits.
pub(super) const MAX_VISITED: usize = 200_000;
/// A later file overrules an earlier one.
const IGNORE_FILES: [&str; 4] = [".git/info/exclude", ".gitignore", ".ignore", ".rgignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 128;

pub(super) struct Listed {
    /// The path from the workspace, with `/` between its parts.
    pub path: String,
    pub size: u64,
}

#[derive(Default)]
pub(super) struct Listing {
    /// They are in order of path.
    pub files: Vec<Listed>,
    /// Whether the walk stopped at its limit.
    pub is_partial: bool,
}

/// Matches paths against one glob, which is read as a line of `.gitignore` is.
pub(in crate::tools) fn path_matcher(
    glob: &str,
    ignores_case: bool,
) -> Result<Gitignore, ignore::Error> {
    let glob =
        glob.trim().strip_prefix('.').filter(|it| it.starts_with('/')).unwrap_or(glob.trim());
    let escape = if glob.starts_with(['#', '!']) { "\\" } else { "" };
    let mut builder = GitignoreBuilder::new("");
    builder.case_insensitive(ignores_case)?.add_line(None, &format!("{escape}{glob}"))?.build()
}

/// The files at or below `start`. It follows no link, and leaves out what is ignored, what the
/// sandbox closes and what `is_wanted` refuses. That function gets absolute paths.
pub(super) fn list(
    workspace: &Workspace,
    start: &Target,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> Result<Listing, FileError> {
    if !start.is_folder()? {
        let files = Vec::from_iter(listed(start.path(), start.size()?));
        return Ok(Listing { files, is_partial: false });
    }
    let rules = Rules::for_reading(&workspace.inputs);
    let relative = PathBuf::from_iter(start.path().iter().filter(|part| *part != "."));
    let mut walk = Walk {
        ignores: outer_ignores(&rules, &rules.workspace.join(&relative)),
        rules,
        is_wanted,
        hard_links: HardLinks::default(),
        visited: 0,
        listing: Listing::default(),
    };
    walk.visit(start, &relative)?;
    Ok(walk.listing)
}

fn listed(path: &Path, size: u64) -> Option<Listed> {
    let parts: Option<Vec<_>> = path.iter().map(|part| part.to_str()).collect();
    Some(Listed { path: parts?.join("/"), size })
}

/// The ignore files of the folders above `start`, up to the top of its repository or else of the
/// workspace.
fn outer_ignores(rules: &Rules, start: &Path) -> Vec<Gitignore> {
    let repository = start.ancestors().find(|folder| folder.join(".git").exists());
    let top = repository.unwrap_or(&rules.workspace);
    let above = start.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
    let read = |folder: &Path| {
        let handle = Dir::open_ambient_dir(folder, ambient_authority()).ok()?;
        Some(ignores_of(&Target::new(handle, Path::new("")), folder))
    };
    let mut ignores: Vec<_> = above.filter_map(read).collect();
    ignores.reverse();
    ignores
}

/// A file or a line that cannot be read is skipped, as Git does.
fn ignores_of(folder: &Target, absolute: &Path) -> Gitignore {
    let mut builder = GitignoreBuilder::new(absolute);
    for name in IGNORE_FILES.into_iter().filter(|name| !absolute.join(name).is_symlink()) {
        let file = folder.at(&folder.path().join(name)).ok();
        let bytes = file.and_then(|it| it.read(MAX_IGNORE_FILE_BYTES).ok()).unwrap_or_default();
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            drop(builder.add_line(None, line));
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

struct Walk<'a> {
    rules: Rules,
    /// One for each folder from the top down to the current one.
    ignores: Vec<Gitignore>,
    is_wanted: &'a dyn Fn(&Path) -> bool,
    hard_links: HardLinks,
    visited: usize,
    listing: Listing,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Target, relative: &Path) -> Result<(), FileError> {
        let room = MAX_VISITED - self.visited;
        let entries = folder.entries()?.flatten().take(room + 1);
        let mut entries =
            Vec::from_iter(entries.filter_map(|it| Some((it.file_name(), it.metadata().ok()?))));
        self.listing.is_partial |= entries.len() > room || self.ignores.len() >= MAX_DEPTH;
        entries.truncate(if self.ignores.len() < MAX_DEPTH { room } else { 0 });
        self.visited += entries.len();
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));

        self.ignores.push(ignores_of(folder, &self.rules.workspace.join(relative)));
        for (name, metadata) in entries {
            let path = relative.join(&name);
            let absolute = self.rules.workspace.join(&path);
            if name == ".git" || !self.admits(&absolute, metadata.is_dir()) {
                continue;
            }
            if metadata.is_dir() {
                // A folder that cannot be read is skipped.
                drop(self.visit(&folder.at(&path)?, &path));
            } else if metadata.is_file() && !self.hard_links.is_protected(&absolute, &self.rules) {
                self.listing.files.extend(listed(&path, metadata.len()));
            }
        }
        self.ignores.pop();
        Ok(())
    }

    fn admits(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.ignores.iter().rev().map(|it| it.matched(path, is_folder));
        !verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
            && self.rules.access(path).is_readable()
            && (self.is_wanted)(path)
    }
}
