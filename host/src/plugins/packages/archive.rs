//! Reading a package's archive, whose signature or hash has been verified.
//!
//! A signer can still be careless or hostile. Every entry is checked, also those of other platforms.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::GzDecoder;
use tar::EntryType;

use super::index::{Release, from_json};
use super::{PackageError, Result, platform};
use crate::plugins::copies::MAX_BYTES;
use crate::plugins::listing::{Layout, MAX_DEPTH};
use crate::plugins::{Refusal, files};
use crate::system::home::create_private_dir;

pub(super) const RELEASE_FILE: &str = "package.json";
pub(super) const MAX_PLATFORMS: usize = 16;
/// The most bytes that `package.json` may have, and likewise the headers of one entry.
const MAX_METADATA_BYTES: u64 = 1 << 20;

/// A reader that fails after so many bytes. The tar crate reads a long name whole, however long it is.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(length)
    }
}

/// Gives the archive's `package.json`. With `into`, it also unpacks there the folders of the
/// platforms that run here. `file` names the archive in messages.
pub(super) fn read(archive: File, into: Option<&Path>, file: &str) -> Result<Release> {
    let malformed = |problem: io::Error| PackageError::malformed(file, problem);
    let ration = Cell::new(MAX_METADATA_BYTES);
    let mut archive = tar::Archive::new(Rationed(GzDecoder::new(BufReader::new(archive)), &ration));
    let (wanted, mut tally) = (platform::of_host(), Tally::default());
    let (mut release, mut links) = (None, Vec::new());
    for entry in archive.entries().map_err(malformed)? {
        let mut entry = entry.map_err(malformed)?;
        let (kind, spelled) =
            (entry.header().entry_type(), entry.path().map_err(malformed)?.into_owned());
        let unsafe_entry = |problem| PackageError::UnsafeArchive {
            file: file.to_owned(),
            entry: spelled.clone(),
            problem,
        };
        let name = within(Path::new(""), &spelled, false)
            .ok_or_else(|| unsafe_entry("leads out of its folder"))?;
        let Some(top) = name.iter().next() else { continue };
        tally.count(&name, entry.size()).map_err(PackageError::refused(file))?;
        ration.set(entry.size() + MAX_METADATA_BYTES);
        let target =
            into.filter(|_| wanted.iter().any(|it| top == it.as_str())).map(|it| it.join(&name));
        match (kind, target) {
            (EntryType::Regular, _) if name == Path::new(RELEASE_FILE) => {
                let mut json = Vec::new();
                entry.take(MAX_METADATA_BYTES).read_to_end(&mut json).map_err(malformed)?;
                let parsed = from_json(&json).map_err(|it| PackageError::malformed(file, it))?;
                if release.replace(parsed).is_some() {
                    return Err(unsafe_entry("comes twice"));
                }
            }
            (EntryType::Regular, Some(_)) if name == Path::new(top) => {
                return Err(unsafe_entry("is a file in the place of a platform's folder"));
            }
            (EntryType::Regular, Some(target)) => {
                let is_executable = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
                write_file(&mut entry, &target, is_executable).map_err(|error| {
                    match error.kind() {
                        io::ErrorKind::AlreadyExists => unsafe_entry("comes twice"),
                        _ if error.raw_os_error().is_some() => PackageError::io(&target)(error),
                        _ => malformed(error),
                    }
                })?;
            }
            (EntryType::Directory, Some(target)) => {
                create_private_dir(&target).map_err(PackageError::io(&target))?;
            }
            (EntryType::Symlink, target) => {
                let leads_to =
                    entry.link_name().map_err(malformed)?.unwrap_or_default().into_owned();
                let end = name.parent().and_then(|folder| within(folder, &leads_to, true));
                if name == Path::new(top) || !end.is_some_and(|end| end.starts_with(top)) {
                    return Err(unsafe_entry("is a link that leads out of the plugin's folder"));
                }
                links.extend(target.map(|_| (name, leads_to)));
            }
            (EntryType::Regular | EntryType::Directory, None) => {}
            _ => return Err(unsafe_entry("is neither a file, a folder nor a symbolic link")),
        }
    }
    into.into_iter().try_for_each(|root| make_links(root, &links, file))?;
    let release: Release = release
        .ok_or_else(|| PackageError::malformed(file, format_args!("it has no {RELEASE_FILE}")))?;
    match release.has_plain_names() {
        true => Ok(release),
        false => Err(PackageError::malformed(file, "its id or a file's name is invalid")),
    }
}

/// Where `path` leads from `folder`, going by the names alone, unless that is outside the archive.
fn within(folder: &Path, path: &Path, may_go_up: bool) -> Option<PathBuf> {
    let mut end = folder.to_owned();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if may_go_up && end.pop() => {}
            // On Windows, a colon names a drive or a hidden stream.
            Component::Normal(name)
                if !(cfg!(windows) && name.as_encoded_bytes().contains(&b':')) =>
            {
                end.push(name);
            }
            _ => return None,
        }
    }
    Some(end)
}

/// The entries and the bytes so far in each folder at the top.
#[derive(Default)]
struct Tally(HashMap<OsString, (u32, u64)>);

impl Tally {
    fn count(&mut self, name: &Path, size: u64) -> Result<(), Refusal> {
        let (entries, bytes) =
            self.0.entry(name.iter().next().unwrap_or_default().to_owned()).or_default();
        (*entries, *bytes) = (*entries + 1, bytes.saturating_add(size));
        Layout::Acp.check_count(*entries)?;
        if *bytes > MAX_BYTES {
            Err(Refusal::TooLarge("1 GiB"))
        } else if name.iter().count() > MAX_DEPTH + 2 {
            Err(Refusal::TooLarge("32 levels of folders"))
        } else if self.0.len() > MAX_PLATFORMS + 1 {
            Err(Refusal::TooLarge("16 platforms"))
        } else {
            Ok(())
        }
    }
}

fn write_file(content: &mut impl Read, path: &Path, is_executable: bool) -> io::Result<()> {
    create_private_dir(path.parent().unwrap_or(path))?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(
        &mut options,
        if is_executable { 0o700 } else { 0o600 },
    );
    #[cfg(not(unix))]
    let _ = is_executable;
    io::copy(content, &mut options.write(true).create_new(true).open(path)?).map(drop)
}

/// Links come last, so that no file is written through one.
fn make_links(root: &Path, links: &[(PathBuf, PathBuf)], file: &str) -> Result<()> {
    let unsafe_link = |name: &Path, problem| PackageError::UnsafeArchive {
        file: file.to_owned(),
        entry: name.to_owned(),
        problem,
    };
    // Every link's folder is real before the first link is made, so no link is made through another.
    for folder in links.iter().filter_map(|(name, _)| Some(root.join(name.parent()?))) {
        create_private_dir(&folder).map_err(PackageError::io(&folder))?;
    }
    for (name, leads_to) in links {
        files::link(leads_to, &root.join(name)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                unsafe_link(name, "is a link in the place of another entry")
            }
            _ => PackageError::io(&root.join(name))(error),
        })?;
    }
    // Two links that each seem to stay inside can lead out together.
    for (name, _) in links {
        let folder = root.join(name.iter().next().unwrap_or_default()).canonicalize();
        if !root
            .join(name)
            .canonicalize()
            .is_ok_and(|end| folder.is_ok_and(|it| end.starts_with(it)))
        {
            return Err(unsafe_link(
                name,
                "is a link that leads nowhere or out of the plugin's folder",
            ));
        }
    }
    Ok(())
}
