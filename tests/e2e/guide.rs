//! The pages for plugin authors say what is so.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;

use crate::support::projects::{cache, succeed};
use crate::support::*;

fn read(path: &str) -> String {
    fs::read_to_string(checkout().join(path)).unwrap().replace("\r\n", "\n")
}

/// All of a page's code in one language.
fn code(page: &str, language: &str) -> String {
    let fence = format!("```{language}\n");
    page.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn the_tutorial_builds_passes_its_tests_and_does_what_it_says() {
    let (room, page) = (Room::new(), read("docs/reference/authoring.md"));
    let project = room.new_project("notes", "rust");
    fs::write(project.join("src/lib.rs"), code(&page, "rust")).unwrap();
    let log = succeed(room.builder(&project, "cargo").arg("test"));
    assert!(log.contains("3 passed"), "{log}");
    succeed(room.builder(&project, "cargo").arg("build"));
    let built = cache("projects").join(format!("debug/{DLL_PREFIX}notes{DLL_SUFFIX}"));
    room.assert_conforms(&built);

    room.install(&built);
    room.configure(serde_json::from_str(&code(&page, "json")).unwrap());
    room.write("list.txt", "milk");
    room.write("letter.txt", "DRAFT: I quit");
    assert_eq!(room.prompt("notes", "list.txt").text(), "Memo 1: milk");
    assert_eq!(room.prompt("notes", "letter.txt").text(), "Memo 2: (a draft)");
    room.tackroom(&["run", "list.txt", "--model", "notes/busy", "--json"]).fails_with("overloaded");
}

#[test]
fn the_abi_reference_has_every_table_and_json_field_that_the_header_names() {
    let (header, page) = (read("plugin-api/include/tackroom.h"), read("docs/reference/abi.md"));
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_./".contains(c);
    let known: Vec<_> = page.split(|c| !is_name(c)).collect();
    // The comment at the top is about the manifest, which another page describes.
    let declarations = header.split_once("#ifndef").unwrap().1.split_once("#endif").unwrap().0;
    let quoted: Vec<_> = declarations.split('"').skip(1).step_by(2).collect();
    assert!(quoted.contains(&"harness/1") && quoted.contains(&"deadlineMs"));
    let names = quoted.iter().filter(|text| text.contains(is_name));
    let missing: Vec<_> = names.filter(|name| !known.contains(name)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
