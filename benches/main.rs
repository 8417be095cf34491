//! What the host costs. `cargo bench --workspace --bench overhead` runs everything, and names after
//! `--` pick groups. `docs/performance.md` has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod first_token;
mod history;
mod measure;
mod middleware;
#[path = "../tests/e2e/support/model/mod.rs"]
mod model;
mod one_shot;
mod processes;
mod room;
mod workers;

const GROUPS: &[(&str, fn())] = &[
    ("one-shot", one_shot::run),
    ("middleware", middleware::run),
    ("first-token", first_token::run),
    ("history", history::run),
    ("workers", workers::run),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    for name in &wanted {
        assert!(GROUPS.iter().any(|(known, _)| known == name), "there is no group {name:?}");
    }
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n## {name}");
            run();
        }
    }
}
