//! The manual against the product.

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
    [read_all("docs/*.md"), read_all("README.md")].concat()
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
fn the_reference_lists_the_codes_that_errors_have() {
    let reference = fs::read_to_string(checkout().join("docs/reference/limits.md")).unwrap();
    let mut codes = tackroom::ErrorCode::ALL.to_vec();
    codes.retain(|code| !reference.contains(&format!("`{code}`")));
    assert_eq!(codes, [""; 0]);
}
