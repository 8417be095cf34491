//! What the host costs. `cargo bench --bench overhead` runs everything, and names after
//! `--` pick groups. `docs/project/performance.md` has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod acp;
mod agent_turns;
#[path = "../tests/e2e/support/agents.rs"]
#[allow(dead_code, reason = "tests and benchmarks each use a part")]
mod agents;
mod claude;
#[path = "../tests/e2e/support/postgres.rs"]
mod cluster;
mod codex;
mod extism;
mod first_token;
mod guard;
mod history;
#[path = "../tests/e2e/support/http.rs"]
#[allow(dead_code, reason = "tests and benchmarks each use a part")]
mod http;
mod maintenance;
mod measure;
mod middleware;
#[path = "../tests/e2e/support/model/mod.rs"]
mod model;
mod one_shot;
#[cfg(target_os = "linux")]
mod openclaw;
mod postgres;
mod processes;
mod room;
#[cfg(target_os = "linux")]
mod sandbox;
mod scale;
mod serve;
mod soak;
mod team;
mod tools;
#[path = "../tests/e2e/hosts/wire.rs"]
mod wire;
mod workers;

const GROUPS: &[(&str, fn())] = &[
    ("one-shot", one_shot::run),
    ("signature", one_shot::signature),
    ("middleware", middleware::run),
    ("guard", guard::run),
    ("extism", extism::run),
    ("first-token", first_token::run),
    ("history", history::run),
    ("tools", tools::run),
    #[cfg(target_os = "linux")]
    ("sandbox", sandbox::run),
    ("scale", scale::run),
    ("workers", workers::run),
    ("codex", codex::run),
    ("claude", claude::run),
    ("acp", acp::run),
    ("serve", serve::run),
    ("tokens", team::tokens),
    ("console", team::console),
    ("maintenance", maintenance::run),
    ("postgres", postgres::run),
    ("soak", soak::run),
    #[cfg(target_os = "linux")]
    ("openclaw", openclaw::run),
];

fn checkout() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    for name in &wanted {
        assert!(GROUPS.iter().any(|(known, _)| known == name), "there is no group {name:?}");
    }
    let chosen = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    for (name, run) in GROUPS.iter().filter(|(name, _)| chosen(name)) {
        if wanted.len() == 1 {
            println!("\n## {name}");
            run();
        } else {
            // A process for each, since a child's peak memory starts at its parent's.
            let mut group = std::process::Command::new(std::env::current_exe().unwrap());
            assert!(group.arg(name).status().unwrap().success());
        }
    }
}
