//! Archives that no command of ours would write.

use std::fs::{self, File};
use std::io::Seek as _;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tar::{EntryType, Header};

use super::{archive, platform};

/// An archive of entries without content: each has a name, a type and a link's target.
fn archive_of(entries: &[(String, EntryType, String)], size: u64) -> File {
    let mut tar =
        tar::Builder::new(GzEncoder::new(tempfile::tempfile().unwrap(), Compression::fast()));
    for (name, kind, link) in entries {
        let mut header = Header::new_gnu();
        // The setters would refuse these names.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(size);
        header.set_cksum();
        tar.append(&header, std::io::empty()).unwrap();
    }
    let mut file = tar.into_inner().unwrap().finish().unwrap();
    file.rewind().unwrap();
    file
}

#[test]
fn each_unsafe_entry_is_named_and_a_size_is_refused_before_its_content_is_read() {
    use EntryType::{Fifo, Link, Regular, Symlink};
    for (entries, size, code, said) in [
        (&[("any/../../x", Regular, "")][..], 0, "unsafe_archive", "leads out"),
        (&[("/x", Regular, "")], 0, "unsafe_archive", "leads out"),
        (&[("other/a", Symlink, "/x")], 0, "unsafe_archive", "a link that leads out"),
        (&[("any/a", Symlink, "../package.json")], 0, "unsafe_archive", "a link that leads out"),
        (&[("any", Symlink, "any")], 0, "unsafe_archive", "a link that leads out"),
        (&[("any/a", Symlink, "."), ("any/b", Symlink, "a/..")], 0, "unsafe_archive", "or out"),
        (&[("any/a", Symlink, "."), ("any/a/b", Regular, "")], 0, "unsafe_archive", "in the place"),
        (&[("any/a", Regular, ""), ("./any/a", Regular, "")], 0, "unsafe_archive", "twice"),
        (&[("any/a", Link, "any/b")], 0, "unsafe_archive", "neither"),
        (&[("any/a", Fifo, "")], 0, "unsafe_archive", "neither"),
        (&[("other/a", Regular, "")], (1 << 30) + 1, "too_large", "1 GiB"),
        (&[("any/a", Regular, "")], 0, "bad_package", "no package.json"),
    ] {
        let entries = Vec::from_iter(
            entries.iter().map(|(name, kind, link)| (name.to_string(), *kind, link.to_string())),
        );
        let folder = tempfile::tempdir().unwrap();
        let error =
            archive::read(archive_of(&entries, size), Some(folder.path()), "x").unwrap_err();
        assert!(error.code() == code && error.to_string().contains(said), "{entries:?}: {error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Config::with_cases(1000) })]

    #[test]
    fn nothing_is_written_outside_and_a_link_that_passes_stays_inside(entries in proptest::collection::vec((
        "any(/(a|b|\\.)){1,3}|any/(a/)?\\.\\./\\.\\./b",
        proptest::sample::select(&[EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Symlink][..]),
        "(a|b|\\.|\\.\\.)(/(a|b|\\.\\.)){0,2}",
    ), 1..5)) {
        let outer = tempfile::tempdir().unwrap();
        let into = outer.path().canonicalize().unwrap().join("into");
        let error = archive::read(archive_of(&entries, 0), Some(&into), "x").unwrap_err();
        let names = |folder: &Path| Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().file_name()));
        prop_assert!(names(outer.path()).iter().all(|it| it == "into") && names(&into).iter().all(|it| it == "any"));
        if error.to_string().contains("no package.json") {
            for (name, ..) in &entries {
                // An entry called `a/.` is written as `a`.
                let written = PathBuf::from_iter(into.join(name).components());
                prop_assert!(written.canonicalize().unwrap().starts_with(into.join("any")));
            }
        }
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn glibc_versions_are_compared_as_numbers() {
    assert_eq!(
        ["2.2.5", "2.9", "2.100", "3.0"].map(|it| platform::lacks_glibc(it).is_some()),
        [false, false, true, true]
    );
}
