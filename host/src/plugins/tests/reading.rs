use proptest::prelude::*;

use super::super::library::{self, HOST, Os, Platform};
use super::*;

#[test]
fn each_bad_file_is_refused_with_its_own_reason_and_the_good_one_works() {
    let fixture = Fixture::new();
    let good =
        fs::read(fixture.plugin("plugins/good.SO", json!({"id": "Good"}), "HARNESS(a)")).unwrap();
    let write =
        |name: &str, bytes: &[u8]| fs::write(fixture.home.plugins().join(name), bytes).unwrap();
    write("text.so", b"This is no library, whatever its name says.");
    write("empty.so", b"");
    write("short.so", &good[..good.len() / 2]);
    let mut foreign = fs::read(fixture.plugin("native.so", json!({"id": "sparc"}), "")).unwrap();
    foreign[18] = 43; // e_machine
    write("sparc.so", &foreign);
    fixture.plugin("plugins/named.dll", json!({"id": "named"}), "");
    fixture.compile("plugins/plain.so", "int f(void) { return 1; }", &[]);
    let text = |id| format!("{:?}", manifest(json!({"id": id})));
    let array = |name, id| format!("const char tackroom_manifest_{name}[] = {};", text(id));
    let entry = "int tackroom_entry_a(void) { return 0; }";
    fixture.compile("plugins/1.so", &(array("b", "entryless") + entry), &[]);
    fixture.compile("plugins/two.so", &(array("a", "a") + &array("b", "b") + entry), &[]);
    let pointer = format!("const char *tackroom_manifest_a = {}; {entry}", text("pointer"));
    fixture.compile("plugins/pointer.so", &pointer, &[]);
    fixture.plugin("plugins/2.so", json!({"id": "newer", "abi": "2.1", "name": {}}), "");
    fixture.plugin("plugins/3.so", json!({"id": "picky", "host": ">=99"}), "");
    fixture.plugin("plugins/4.so", json!({"id": "unversioned", "version": "one"}), "");

    let plugins = fixture.open(json!({}));
    let expected = [
        "empty.so not_a_library",
        "entryless missing_entry",
        "good loaded",
        "named wrong_os",
        "newer abi_mismatch",
        "picky host_mismatch",
        "plain.so no_manifest",
        "pointer.so bad_manifest",
        "short.so truncated",
        "sparc wrong_architecture",
        "text.so not_a_library",
        "two.so several_manifests",
        "unversioned bad_manifest",
    ];
    assert_eq!(rows(&plugins), expected);
    assert_eq!(harnesses(&plugins.registry(Scope::All)), ["good/a"]);
    assert!(reason(&plugins, "newer").contains("built for ABI 2.1, and this host has ABI 1.1"));
    assert!(reason(&plugins, "pointer.so").contains("const char *"));
    assert!(reason(&plugins, "entryless").contains("tackroom_entry_b"));
    for id in ["named", "newer", "picky", "unversioned"] {
        assert_eq!(fixture.marks(id), "", "{id} ran");
    }
}

#[test]
fn a_library_of_another_format_is_refused_but_still_gives_its_manifest() {
    let fixture = Fixture::new();
    let bytes = fs::read(fixture.plugin("a.so", json!({"id": "a"}), "")).unwrap();
    let library = library::parse(bytes.as_slice(), Platform { os: Os::Mac, ..HOST }).unwrap();
    assert_eq!(library.manifest, manifest(json!({"id": "a"})));
    assert_eq!(library.entry.unwrap_err().code(), "wrong_os");
}

#[test]
fn a_manifest_is_read_up_to_its_limit() {
    let fixture = Fixture::new();
    let sized = |id, size| json!({"id": id, "description": "x".repeat(size)});
    fixture.plugin("plugins/long.so", sized("long", 200_000), "HARNESS(a)");
    fixture.plugin("plugins/huge.so", sized("huge", 300_000), "HARNESS(b)");
    assert_eq!(rows(&fixture.open(json!({}))), ["huge.so bad_manifest", "long loaded"]);
}

#[test]
fn a_manifest_is_normalised_and_may_have_a_later_minor_and_unknown_fields() {
    let mut fields = filter(" Mixed.Case ", "OpenClaw");
    fields["abi"] = json!("1.7");
    fields["future"] = json!([1]);
    let parsed = Manifest::parse(&format!("\u{feff}{}", manifest(fields))).unwrap();
    assert_eq!(
        (parsed.id.as_str(), parsed.contracts.middleware),
        ("mixed.case", vec!["builtin".into()])
    );
}

#[test]
fn an_id_that_is_no_safe_folder_name_is_refused() {
    for id in ["", "..", ".a", "-a", "a/b", "a b", "é", &"a".repeat(65)] {
        let refusal = Manifest::parse(&manifest(json!({"id": id}))).unwrap_err();
        assert_eq!(refusal.code(), "bad_manifest", "{id}");
    }
}

#[test]
fn mangled_bytes_give_a_refusal_or_a_manifest_that_is_in_the_file() {
    let fixture = Fixture::new();
    let sound = fs::read(fixture.plugin("a.so", json!({"id": "a"}), "")).unwrap();
    let size = sound.len();
    // The headers and tables at both ends are where a wrong byte matters.
    let place = prop_oneof![0..1600usize, 0..size, size - 2000..size];
    let edits = prop::collection::vec((place, any::<u8>()), 0..24);
    let length = prop_oneof![4 => Just(size), 1 => 0..size];
    proptest!(Config { cases: 2000, ..seeded() }, |(edits in edits, length in length)| {
        let mut bytes = sound.clone();
        for &(place, byte) in &edits {
            bytes[place] = byte;
        }
        bytes.truncate(length);
        if let Ok(library) = library::parse(bytes.as_slice(), HOST) {
            let text = library.manifest.as_bytes();
            prop_assert!(bytes.windows(text.len()).any(|window| window == text));
            if let Ok(manifest) = Manifest::parse(&library.manifest) {
                prop_assert!(!manifest.id.contains('/'));
            }
        }
    });
}

#[test]
fn no_shortened_library_is_accepted() {
    let fixture = Fixture::new();
    let sound = fs::read(fixture.plugin("a.so", json!({"id": "a"}), "")).unwrap();
    for length in 4..sound.len() {
        assert_eq!(library::parse(&sound[..length], HOST).unwrap_err().code(), "truncated");
    }
}
