//! Finds the repositories that a Git index names. `git status` runs Git in each of them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::tools::sandbox::paths::entries;

/// The mode of an entry that stands for another repository.
const GITLINK: [u8; 4] = 0o160_000_u32.to_be_bytes();
/// The lengths of a SHA-1 and a SHA-256. An index does not say which it has.
const HASH_BYTES: [usize; 2] = [20, 32];
/// Where an entry has its mode, and how many bytes come before its hash.
const MODE_AT: usize = 24;
const STATUS_BYTES: usize = 40;
/// The flag of an entry that has two more bytes of flags.
const EXTENDED: u8 = 0x40;
const MAX_INDEX_BYTES: u64 = 1 << 30;

/// The paths, from the worktree, that the index of the Git directory `dir` may name as repositories.
pub(super) fn embedded_repositories(dir: &Path) -> Vec<PathBuf> {
    let is_shared = |path: &PathBuf| path.file_stem().is_some_and(|name| name == "sharedindex");
    let shared = entries(dir).map(|(path, _)| path).filter(is_shared);
    let is_small = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_INDEX_BYTES)
    };
    let mut found = Vec::new();
    for index in shared.chain([dir.join("index")]).filter(is_small).flat_map(fs::read) {
        find_repositories(&index, &mut found);
    }
    found
}

pub(super) fn find_repositories(index: &[u8], found: &mut Vec<PathBuf>) {
    HASH_BYTES.iter().find_map(|hash| read_entries(index, *hash, found));
}

/// Adds the paths to `found`. It gives `None` if the index does not have this length of hash.
fn read_entries(index: &[u8], hash_bytes: usize, found: &mut Vec<PathBuf>) -> Option<()> {
    let number = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    let (version, count) = (number(4)?, number(8)?);
    let (mut at, mut path) = (12, Vec::new());
    for _ in 0..count {
        let entry = index.get(at..)?;
        let [flags, length] = *entry.get(STATUS_BYTES + hash_bytes..)?.first_chunk()?;
        let mut name_at = STATUS_BYTES + hash_bytes + if flags & EXTENDED == 0 { 2 } else { 4 };
        // Version 4 stores each path as the previous path, less some bytes at its end, plus a
        // suffix.
        let mut dropped = path.len();
        if version == 4 {
            dropped = read_varint(entry, &mut name_at)?;
        }
        let rest = entry.get(name_at..)?;
        let name = &rest[..rest.iter().position(|byte| *byte == 0)?];
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend(name);
        if usize::from(u16::from_be_bytes([flags & 0xf, length])) != path.len().min(0xfff) {
            return None;
        }
        if entry.get(MODE_AT..)?.starts_with(&GITLINK) {
            found.push(String::from_utf8_lossy(&path).as_ref().into());
        }
        let used = name_at + name.len() + 1;
        at += if version == 4 { used } else { used.next_multiple_of(8) };
    }
    Some(())
}

fn read_varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_repository_is_found_in_every_kind_of_index() {
        let kinds =
            ["--index-version 2", "--index-version 4", "--split-index", "--skip-worktree a/file"];
        for (format, kind) in
            ["sha1", "sha256"].into_iter().flat_map(|it| kinds.map(|kind| (it, kind)))
        {
            let folder = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={format}; mkdir a; touch a/file a/{} z; git add .
                 git update-index --add --cacheinfo 160000,$(git hash-object z),a/inner/repository
                 git update-index {kind}",
                "b".repeat(200)
            );
            let mut shell = std::process::Command::new("sh");
            shell.args(["-ec", &script]).current_dir(&folder).env("HOME", folder.path());
            assert!(shell.status().unwrap().success());
            let found = embedded_repositories(&folder.path().join(".git"));
            assert!(found.contains(&"a/inner/repository".into()), "{format} {kind}: {found:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::tools::tests::seeded())]

        #[test]
        fn a_damaged_index_gives_at_most_one_path_for_each_entry(
            version in 2..5_u8,
            entries in prop::collection::vec(prop::sample::select(&[0, 0, 0, 1, 0x40, 0xe0, 0xff][..]), 0..300),
        ) {
            let index = [&b"DIRC\0\0\0"[..], &[version, 0, 0, 0, 3], &entries].concat();
            let mut found = Vec::new();
            read_entries(&index, 20, &mut found);
            prop_assert!(found.len() <= 3);
        }
    }
}
