//! Fuzzes the reading of Git's settings and index.

use super::{config, index};
use crate::types::fuzzing::fuzz;

fuzz!("git", text: settings);
fuzz!("git", bytes: |bytes| index::find_repositories(bytes, &mut Vec::new()));

fn settings(text: &str) {
    let harmless = config::harmless_lines(text);
    assert_eq!(config::harmless_lines(&harmless), harmless);
    assert!(config::adds_only_harmless("", &harmless) && config::adds_only_harmless(text, text));
}
