//! Runs libFuzzer on the target that the variable `FUZZ_TARGET` names.

#![no_main]

mod agents;

use std::sync::LazyLock;

use tackroom::internals::FuzzTarget;

inventory::submit!(FuzzTarget { name: "agents", run: agents::feed });
inventory::submit!(FuzzTarget { name: "redact", run: tackroom_redact::fuzzing::mask });

static ENTRIES: LazyLock<Vec<&FuzzTarget>> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    for entry in inventory::iter::<FuzzTarget>() {
        let seeds = format!("{}/seeds/{}", env!("CARGO_MANIFEST_DIR"), entry.name);
        assert!(std::path::Path::new(&seeds).exists(), "{seeds} is missing");
    }
    let entries = Vec::from_iter(inventory::iter::<FuzzTarget>().filter(|it| it.name == name));
    assert!(!entries.is_empty(), "FUZZ_TARGET must name a file in fuzz/seeds, not {name:?}");
    entries
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| ENTRIES.iter().for_each(|entry| (entry.run)(input)));
