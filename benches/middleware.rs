//! One tool result through a loaded library's middleware.

use std::hint::black_box;
use std::sync::Arc;

use serde_json::json;
use tackroom::api::{ToolResult, Verdict};
use tackroom::config::Config;
use tackroom::home::Home;
use tackroom::plugins::{Plugins, Scope};
use tackroom::registry::{Registry, ToolOutput};

use crate::measure::Samples;
use crate::room::Room;

const KIB: usize = 1024;

pub fn run() {
    let room = Room::new(
        &["bench_plugin"],
        json!({ "plugins": { "entries": { "bench": { "enabled": true } } } }),
    );
    let home = Home::new(room.home()).unwrap();
    let config = Config::load(&home.config_file(), true, &|_| None).unwrap().config;
    let plugins = Plugins::open(&config.plugins, &home, &[], &[], Registry::default());
    let filter = Arc::clone(&plugins.registry(Scope::All).middleware[0].filter);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _runtime = runtime.enter();

    let pass = |tool: &str, bytes: usize| {
        let result = ToolResult::text("x".repeat(bytes));
        let output = Arc::new(ToolOutput { tool: tool.to_owned(), result, ..Default::default() });
        Samples::time(200, 100, || {
            let verdict = runtime.block_on(filter.apply(&output)).unwrap();
            assert_eq!(verdict == Verdict::Unchanged, tool == "unchanged");
        })
    };
    // A copy would make the time grow with the size.
    pass("unchanged", 64).report("unchanged, 64 bytes");
    pass("unchanged", 64 * KIB).report("unchanged, 64 KiB");
    pass("unchanged", 64 * KIB * KIB).report("unchanged, 64 MiB");
    pass("transformed", 64 * KIB).report("transformed, 64 KiB");

    let text = "x".repeat(64 * KIB);
    Samples::time(200, 100, || drop(black_box(tackroom_bench_plugin::transform(black_box(&text)))))
        .report("the same work as a direct Rust call");
    plugins.shutdown();
}
