//! One tool result through a loaded library's middleware.

use std::hint::black_box;
use std::sync::Arc;

use serde_json::{Value, json};
use tackroom::api::{ToolResult, Verdict};
use tackroom::internals::{Config, Home, Placement, Plugins, Registry, Scope, ToolOutput};
use tokio::runtime::Runtime;

use crate::measure::Samples;
use crate::room::Room;

pub const KIB: usize = 1024;

pub fn run() {
    let filter = BenchPlugin::load("in-process");
    // A copy would make the time grow with the size.
    filter.pass("unchanged", 64).report("unchanged, 64 bytes");
    filter.pass("unchanged", 64 * KIB).report("unchanged, 64 KiB");
    filter.pass("unchanged", 64 * KIB * KIB).report("unchanged, 64 MiB");
    filter.pass("transformed", 64 * KIB).report("transformed, 64 KiB");

    let text = "x".repeat(64 * KIB);
    Samples::time(200, 100, || drop(black_box(tackroom_bench_plugin::transform(black_box(&text)))))
        .report("the same work as a direct Rust call");
}

/// The benchmark's plugin, loaded as the host loads any.
pub struct BenchPlugin {
    pub plugins: Plugins,
    pub runtime: Runtime,
    _room: Room,
}

impl BenchPlugin {
    pub fn load(isolation: &str) -> Self {
        Self::with_entry(json!({ "enabled": true, "isolation": isolation }))
    }

    pub fn with_entry(entry: Value) -> Self {
        let room =
            Room::new(&["bench_plugin"], json!({ "plugins": { "entries": { "bench": entry } } }));
        let home = Home::new(room.home()).unwrap();
        let config = Config::load(&home.config_file(), true, &|_| None).unwrap().config;
        let worker = Some(env!("CARGO_BIN_EXE_tackroom").into());
        let plugins = Plugins::open(&config.plugins, &home, &[], &[], Registry::default())
            .placed(Placement { worker, ..Placement::default() });
        Self { plugins, runtime: Runtime::new().unwrap(), _room: room }
    }

    pub fn pass(&self, tool: &str, bytes: usize) -> Samples {
        let filter = Arc::clone(&self.plugins.registry(Scope::All).middleware[0].filter);
        let result = ToolResult::text("x".repeat(bytes));
        let output = Arc::new(ToolOutput { tool: tool.to_owned(), result, ..Default::default() });
        let _runtime = self.runtime.enter();
        Samples::time(200, 100, || {
            let verdict = self.runtime.block_on(filter.apply(&output)).unwrap();
            assert_eq!(verdict == Verdict::Unchanged, tool == "unchanged");
        })
    }
}

impl Drop for BenchPlugin {
    fn drop(&mut self) {
        self.plugins.shutdown();
    }
}
