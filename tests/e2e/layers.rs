//! Imports in `host/src` point down its layers, and no folders import each other in a cycle.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use self::imports::{Crate, Import, ItemPath};
use crate::support::checkout;

/// From top to bottom.
const LAYERS: [&str; 13] = [
    "frontends",
    "host",
    "session",
    "turn",
    "tools",
    "plugins",
    "builtin",
    "store",
    "models",
    "config",
    "secrets",
    "system",
    "types",
];

/// The rule that an import breaks, if any.
fn broken_rule(Import { from, to, .. }: &Import) -> Option<&'static str> {
    let layer =
        |path: &ItemPath| LAYERS.iter().position(|it| path.first().is_some_and(|own| own == it));
    let (importer, imported) = (layer(from)?, layer(to));
    match (LAYERS[importer], imported.map(|index| LAYERS[index])) {
        _ if imported == Some(importer) => None,
        ("frontends", None | Some("system" | "types")) => None,
        ("frontends", _) => Some("a front end imports only the crate root, system and types"),
        (_, None) => Some("only a front end imports from the crate root"),
        ("builtin", Some("system" | "types")) => None,
        ("builtin", _) => Some("builtin imports only system and types"),
        _ => (imported < Some(importer)).then_some("imports point down the layers"),
    }
}

fn layer_violations(code: &Crate) -> BTreeSet<String> {
    let tops = code.modules.iter().filter_map(|module| module.first());
    let unknown = tops.filter(|name| !LAYERS.contains(&name.as_str()));
    let unknown = unknown.map(|name| format!("{name} is not in the list of layers"));
    let broken = code.imports.iter().filter_map(|import| {
        let rule = broken_rule(import)?;
        Some(format!("{} imports crate::{}, but {rule}", import.file, import.to.join("::")))
    });
    unknown.chain(broken).collect()
}

/// For each module, the siblings that it or anything below it imports, each with a file that does.
type SiblingImports<'a> = BTreeMap<ItemPath, BTreeMap<ItemPath, &'a str>>;

fn sibling_imports(code: &Crate) -> SiblingImports<'_> {
    let mut edges = SiblingImports::new();
    for Import { file, from, to } in &code.imports {
        let to = code.definition(to);
        if let Some(fork) = from.iter().zip(&to).position(|(one, other)| one != other) {
            let targets = edges.entry(from[..=fork].to_vec()).or_default();
            targets.entry(to[..=fork].to_vec()).or_insert(file);
        }
    }
    edges
}

/// The shortest chain of imports from `start` to each sibling that it reaches.
fn chains(edges: &SiblingImports<'_>, start: &ItemPath) -> BTreeMap<ItemPath, String> {
    let mut found = BTreeMap::new();
    let mut queue = std::collections::VecDeque::from([(start, String::new())]);
    while let Some((module, chain)) = queue.pop_front() {
        for (next, file) in edges.get(module).into_iter().flatten() {
            if !found.contains_key(next) {
                let chain = format!("{chain}; {file} imports {}", next.join("::"));
                found.insert(next.clone(), chain.clone());
                queue.push_back((next, chain));
            }
        }
    }
    found
}

/// Each pair of sibling folders that import each other, directly or through other siblings.
fn folder_cycles(code: &Crate) -> BTreeSet<String> {
    let edges = sibling_imports(code);
    let folders = edges.keys().filter(|module| code.is_folder(module));
    let reached: BTreeMap<_, _> = folders.map(|folder| (folder, chains(&edges, folder))).collect();
    let mut cycles = BTreeSet::new();
    for (one, from_one) in &reached {
        for (other, from_other) in reached.iter().filter(|(other, _)| one < *other) {
            if let Some((there, back)) = from_one.get(*other).zip(from_other.get(*one)) {
                cycles.insert(format!("{} and {}{there}{back}", one.join("::"), other.join("::")));
            }
        }
    }
    cycles
}

fn host() -> Crate {
    let root = checkout().join("host/src");
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
    let files = glob::glob(&pattern).unwrap().map(|file| {
        let file = file.unwrap();
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
        (name, fs::read_to_string(file).unwrap())
    });
    // The command's `main` and the scaffold's templates belong to other crates.
    let code =
        Crate::parse(files.filter(|(name, _)| name != "main.rs" && !name.contains("/templates/")));
    assert!(code.imports.iter().any(|it| it.file == "host.rs" && it.to[0] == "types"));
    code
}

#[track_caller]
fn assert_none(violations: BTreeSet<String>) {
    assert!(violations.is_empty(), "\n{}\n", Vec::from_iter(violations).join("\n"));
}

#[test]
fn imports_point_down_the_layers() {
    assert_none(layer_violations(&host()));
}

#[test]
fn sibling_folders_do_not_import_each_other_in_a_cycle() {
    assert_none(folder_cycles(&host()));
}

fn made_up(files: &[(&str, &str)]) -> Crate {
    Crate::parse(files.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())))
}

#[test]
fn the_analyser_finds_a_forbidden_import_however_it_is_written() {
    let (root, down) =
        ("only a front end imports from the crate root", "imports point down the layers");
    let front_end = "a front end imports only the crate root, system and types";
    for (file, text, path, rule) in [
        ("store/a.rs", "use crate::{types::E, turn::{self as t}};", "turn", down),
        ("store/mod.rs", "use super::tools::*;", "tools", down),
        ("store.rs", "mod a { fn f(_: Vec<super::super::host::H>) {} }", "host::H", down),
        ("turn/a.rs", "fn f() { m!(a => [crate::session::S::new()]) }", "session::S::new", down),
        ("types/a.rs", "macro_rules! m { () => { $crate::system::f() } }", "system::f", down),
        ("turn/a.rs", "fn f() { crate::host::m!() }", "host::m", down),
        ("host/a.rs", "use crate::Error;", "Error", root),
        ("host.rs", "use super::*;", "", root),
        ("frontends/a.rs", "use crate::host::Host;", "host::Host", front_end),
        (
            "builtin/a.rs",
            "use crate::store::E;",
            "store::E",
            "builtin imports only system and types",
        ),
    ] {
        let expected = format!("{file} imports crate::{path}, but {rule}");
        assert_eq!(layer_violations(&made_up(&[(file, text)])), [expected].into());
    }
    let unknown = layer_violations(&made_up(&[("extra/a.rs", "")]));
    assert_eq!(unknown, ["extra is not in the list of layers".to_owned()].into());
}

#[test]
fn the_analyser_accepts_permitted_imports_test_code_and_mere_text() {
    assert_none(layer_violations(&made_up(&[
        ("lib.rs", "pub use host::Host;"),
        ("frontends/a.rs", "use crate::{Host, admin::A, frontends::b, system::s, types::T};"),
        ("builtin/a.rs", "use crate::system::s; use super::b; use std::fs;"),
        ("turn/a.rs", "use crate::store::S; mod tests { use crate::Host; }"),
        ("turn/tests.rs", "use crate::Host;"),
        ("turn/tests/a.rs", "use crate::Host;"),
        ("store/a.rs", "/// [`crate::Host`]\npub(in crate) fn f() { m!(\"crate::Host\") }"),
    ])));
}

#[test]
fn the_analyser_finds_cycles_through_reexports_and_files_and_only_between_folders() {
    let cycles = |b: &str| {
        folder_cycles(&made_up(&[
            ("t/mod.rs", "pub use a::A; pub use self::file::F as Renamed;"),
            ("t/a/x.rs", "use crate::t::b::B; use super::super::file::F;"),
            ("t/a/mod.rs", ""),
            ("t/file.rs", "use super::a::A;"),
            ("t/b.rs", ""),
            ("t/b/y.rs", b),
        ]))
    };
    assert_none(cycles("use crate::t::Own; use super::B;"));
    let there = "t::a and t::b; t/a/x.rs imports t::b";
    for direct in ["use crate::t::a::A;", "use crate::t::A;", "use crate::t; type T = t::A;"] {
        assert_eq!(cycles(direct), [format!("{there}; t/b/y.rs imports t::a")].into());
    }
    let through_file = format!("{there}; t/b/y.rs imports t::file; t/file.rs imports t::a");
    assert_eq!(cycles("use crate::t::Renamed;"), [through_file].into());
}
