use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use super::super::listing::Layout;
use super::*;

/// A folder that is listed every quarter of a second, and a function that polls it at a made-up time.
fn large_folder(fixture: &Fixture) -> (PathBuf, impl Fn(u64) -> u64 + use<>) {
    let folder = fixture.home.plugins();
    (0..1000).for_each(|index| fs::write(folder.join(index.to_string()), "").unwrap());
    let (watched, start) = (WatchedFolders::default(), Instant::now());
    (folder.clone(), move |millis| {
        watched.revision(&folder, Layout::Acp, start + Duration::from_millis(millis))
    })
}

#[test]
fn a_folder_counts_as_changed_once_two_listings_agree_or_after_a_minute() {
    let fixture = Fixture::new();
    let (folder, poll) = large_folder(&fixture);
    let write_and_poll = |millis| {
        fs::write(folder.join(format!("new-{millis}")), "").unwrap();
        poll(millis)
    };
    assert_eq!([0, 100, 250, 350, 500, 750].map(write_and_poll), [0; 6]);
    assert_eq!([850, 1000, 1250].map(&poll), [0, 1, 1]);
    assert_eq!([2000, 61_000, 62_000].map(write_and_poll), [1, 1, 2]);
}

#[test]
fn a_large_folder_that_cannot_be_listed_is_not_walked_at_every_poll() {
    let fixture = Fixture::new();
    let (folder, poll) = large_folder(&fixture);
    let open = fixture.path("open");
    fs::write(&open, "").unwrap();
    symlink(&open, folder.join("last")).unwrap();
    chmod(&open, 0o666);
    assert_eq!(poll(0), 0);
    chmod(&open, 0o600);
    assert_eq!([1, 2, 3, 250, 500].map(poll), [0, 0, 0, 0, 1]);
}
