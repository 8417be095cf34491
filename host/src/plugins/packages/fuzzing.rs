//! Fuzzes the reading of archives, indexes and locks.

use std::fs;
use std::io::{self, Seek as _};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use super::index::{Index, from_json};
use super::lock::Lock;
use super::{archive, platform};
use crate::types::fuzzing::fuzz;

fuzz!("manifest", bytes: |library| drop(platform::Needs::of(library)));
fuzz!("packages", bytes: lists);
fuzz!("packages", text: |entries| unpack(entries).expect("temporary files"));

fn lists(bytes: &[u8]) {
    if let Ok(index) = Index::parse(bytes, "index") {
        let _ = index.newest("a", None).map_err(|error| error.to_string());
    }
    for lock in from_json::<Lock>(bytes).into_iter() {
        lock.plugins.values().for_each(|it| drop((it.is_valid(), it.pin().map(str::to_owned))));
    }
}

/// Each line is an entry: its type as tar spells it, its name, and its content or where it leads.
/// `@` stands for this platform. Nothing may be written outside the folder, or lead out of it.
fn unpack(entries: &str) -> io::Result<()> {
    let mut tar = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, Compression::none()));
    for line in entries.replace('@', &platform::of_host()[0]).lines() {
        let [kind, name, rest] = Vec::from_iter(line.splitn(3, ' '))[..] else { continue };
        let (mut header, kind) = (Header::new_old(), kind.bytes().next().unwrap_or_default());
        // The setters refuse the names that matter here.
        let fields = header.as_old_mut();
        fields.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
        fields.linkname.iter_mut().zip(rest.bytes()).for_each(|(to, byte)| *to = byte);
        header.set_entry_type(EntryType::new(kind));
        header.set_size(rest.len() as u64);
        header.set_cksum();
        tar.append(&header, rest.as_bytes())?;
    }
    let (mut file, scratch) = (tar.into_inner()?.finish()?, tempfile::tempdir()?);
    let into = scratch.path().canonicalize()?.join("into");
    file.rewind().and(fs::create_dir(&into))?;
    let is_accepted = archive::read(file, Some(&into), "archive").is_ok();
    assert_eq!(fs::read_dir(&scratch)?.count(), 1);
    for entry in ignore::WalkBuilder::new(&into).standard_filters(false).build().flatten() {
        assert!(!is_accepted || entry.path().canonicalize().iter().all(|it| it.starts_with(&into)));
    }
    Ok(())
}
