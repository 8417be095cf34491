use std::os::unix::fs::{MetadataExt, symlink};
use std::time::{Duration, SystemTime};

use super::super::copies::PrivateCopy;
use super::super::discover::Source;
use super::*;

/// Copies never look inside a file, so text stands in for a library here.
fn install(fixture: &Fixture, content: &str) -> Source {
    let file = fixture.path("plugins/a.so");
    fs::write(&file, content).unwrap();
    Source::lone(&file)
}

fn get(fixture: &Fixture, source: &Source) -> Result<PrivateCopy, Refusal> {
    Copies::new(fixture.home.plugin_cache()).get("a", source, |_| true)
}

fn content(copy: &PrivateCopy) -> String {
    fs::read_to_string(&copy.file).unwrap()
}

fn wait_until_settled(path: &Path) {
    while !files::has_reliable_stamp(&path.metadata().unwrap(), SystemTime::now()) {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Whether a lock that this process dropped is free. A compiler that another test is spawning
/// holds every descriptor for a moment.
fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    })
}

#[test]
fn an_unchanged_source_is_not_hashed_again_but_one_with_its_old_size_and_time_is() {
    let fixture = Fixture::new();
    let source = install(&fixture, "one");
    wait_until_settled(&source.file);
    let first = get(&fixture, &source).unwrap();
    let hashed = || {
        let paths = files::children(&fixture.home.plugin_cache()).unwrap();
        let record = paths.iter().find(|path| path.extension().is_some()).unwrap();
        let metadata = record.metadata().unwrap();
        wait_until_settled(record);
        (metadata.ctime(), metadata.ctime_nsec())
    };
    let before = hashed();
    assert_eq!(get(&fixture, &source).unwrap().file, first.file);
    assert_eq!(hashed(), before);

    let modified = source.file.metadata().unwrap().modified().unwrap();
    install(&fixture, "two");
    fs::File::open(&source.file).unwrap().set_modified(modified).unwrap();
    assert_eq!([content(&get(&fixture, &source).unwrap()), content(&first)], ["two", "one"]);
}

#[test]
fn a_damaged_or_deleted_cache_heals() {
    let fixture = Fixture::new();
    let source = install(&fixture, "sound");
    wait_until_settled(&source.file);
    let (file, cache) = (get(&fixture, &source).unwrap().file, fixture.home.plugin_cache());
    let damages: [&dyn Fn(); 4] = [
        &|| {
            wait_until_settled(&file);
            chmod(&file, 0o600);
            fs::write(&file, "wrong").unwrap();
        },
        &|| fs::remove_file(&file).unwrap(),
        &|| {
            for path in files::children(&cache).unwrap().iter().filter(|path| path.is_file()) {
                fs::write(path, "{").unwrap();
            }
        },
        &|| fs::remove_dir_all(&cache).unwrap(),
    ];
    for damage in damages {
        damage();
        assert_eq!(content(&get(&fixture, &source).unwrap()), "sound");
    }
}

#[test]
fn a_copy_is_pruned_once_it_is_neither_in_use_nor_installed() {
    let fixture = Fixture::new();
    let copies = Copies::new(fixture.home.plugin_cache());
    let old = get(&fixture, &install(&fixture, "old")).unwrap();
    let new = get(&fixture, &install(&fixture, "new")).unwrap().file;
    copies.prune();
    assert_eq!(content(&old), "old");
    let gone = |file: &Path| {
        copies.prune();
        !file.exists()
    };
    let old = { old }.file;
    assert!(eventually(|| gone(&old)));
    assert!(new.exists());
    fs::remove_file(fixture.path("plugins/a.so")).unwrap();
    assert!(eventually(|| gone(&new)));
}

#[test]
fn a_reload_keeps_an_in_process_library_whose_copy_was_changed() {
    let fixture = Fixture::new();
    fixture.plugin("plugins/a.so", json!({"id": "a"}), "HARNESS(a)");
    let old = fixture.open(json!({}));
    old.registry(Scope::All);
    let copy = old.plugins[0].running().unwrap().copy.as_ref().unwrap();
    fs::write(copy.file.with_file_name("log"), "").unwrap();
    let new = fixture.open(json!({})).replacing(&old, &PluginsConfig::default());
    assert!(new.refusals().is_empty() && new.plugins[0].outdated.is_none());
    assert_eq!(fixture.marks("a"), "le");
}

#[test]
fn hosts_that_copy_and_prune_at_once_all_get_whole_copies() {
    let fixture = Fixture::new();
    let text = "x".repeat(200_000);
    let source = install(&fixture, &text);
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                let copy = get(&fixture, &source).unwrap();
                Copies::new(fixture.home.plugin_cache()).prune();
                assert!(content(&copy) == text);
            });
        }
    });
}

#[test]
fn a_folder_that_is_too_large_or_endless_is_refused() {
    let fixture = Fixture::new();
    let source = Source { folder: Some(fixture.home.plugins()), ..install(&fixture, "") };
    let extra = fixture.path("plugins/extra");
    fs::File::create(&extra).unwrap().set_len(2 << 30).unwrap();
    assert_eq!(get(&fixture, &source).unwrap_err().code(), "too_large");
    fs::remove_file(&extra).unwrap();
    symlink(".", &extra).unwrap();
    assert_eq!(get(&fixture, &source).unwrap_err().code(), "too_large");
}

#[test]
fn a_file_that_is_swapped_after_admission_never_runs() {
    let fixture = Fixture::new();
    fixture.plugin("plugins/a.so", json!({"id": "a"}), "HARNESS(a)");
    let plugins = fixture.open(json!({"deny": ["denied"]}));
    fixture.plugin("plugins/a.so", json!({"id": "denied"}), "HARNESS(a)");
    assert_eq!(rows(&plugins), ["a file_changed"]);
    assert_eq!(fixture.marks("denied"), "");
}

#[test]
fn a_library_that_is_overwritten_in_place_leaves_the_old_code_running_beside_the_new() {
    let fixture = Fixture::new();
    let file = fixture.plugin("plugins/a.so", json!({"id": "a"}), "HARNESS(old)");
    let old = fixture.open(json!({}));
    assert_eq!(harnesses(&old.registry(Scope::All)), ["a/old"]);
    fs::copy(fixture.plugin("next.so", json!({"id": "a"}), "HARNESS(new)"), file).unwrap();
    let new = fixture.open(json!({}));
    assert_eq!(harnesses(&new.registry(Scope::All)), ["a/new"]);
    old.shutdown();
    assert_eq!(fixture.marks("a"), "leles");
}
