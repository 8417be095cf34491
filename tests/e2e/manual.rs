//! The manual against the product.

mod generated;
mod guides;

use std::fs;
use std::path::PathBuf;

use regex::Regex;

use crate::support::*;

fn read_all(pattern: &str) -> Vec<(PathBuf, String)> {
    let root = glob::Pattern::escape(checkout().to_str().unwrap());
    let files = glob::glob(&format!("{root}/{pattern}")).unwrap().flatten();
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [read_all("docs/**/*.md"), read_all("README.md"), read_all("CHANGELOG.md")].concat()
}

/// The first group of each match.
fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|it| it.extract::<1>().1[0]).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        heading.to_lowercase().chars().filter(kept).collect::<String>().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in found(r"\]\(([^):\s]+)\)", &text) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_heading = found(r"(?m)^#+ (.*)$", &text).iter().any(|it| anchor(it) == heading);
            if !target.exists() || !(heading.is_empty() || has_heading) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_configuration_example_loads() {
    let mut tried = 0;
    for (page, text) in pages() {
        for example in found(r"(?s)```json5\n(.*?)```", &text) {
            let loaded =
                tackroom::internals::Config::parse(example, &page, &|_| Some("set".into()));
            assert!(loaded.is_ok(), "{}", loaded.unwrap_err());
            tried += 1;
        }
    }
    assert!(tried > 10);
}

#[test]
fn the_index_lists_every_page() {
    let (index, docs) = (read_all("docs/README.md").remove(0).1, checkout().join("docs"));
    let mut pages = read_all("docs/*/*.md").into_iter().map(|(page, _)| page);
    assert_eq!(
        pages.find(|it| !index.contains(it.strip_prefix(&docs).unwrap().to_str().unwrap())),
        None
    );
}

#[test]
fn the_reference_names_every_key_of_the_configuration() {
    let schema = json!(schemars::schema_for!(tackroom::internals::Config));
    let pages = ["configuration", "mcp"]
        .map(|it| read_all(&format!("docs/reference/{it}.md")).remove(0).1)
        .concat();
    let named = Vec::from_iter(
        found(r"`([^`\n]+)`", &pages).into_iter().flat_map(|it| found(r"(\w+)", it)),
    );
    let sections = schema["$defs"].as_object().unwrap().values();
    let mut keys = sections.filter_map(|it| it["properties"].as_object()).flat_map(|it| it.keys());
    assert_eq!(keys.find(|key| !named.contains(&key.as_str())), None);
}
