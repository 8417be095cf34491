//! `tackroom.h` is the specification for C authors, so it is kept in step with the Rust types.

use std::path::Path;
use std::process::Command;

const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include/tackroom.h");

fn generate() -> String {
    let abi = Path::new(env!("CARGO_MANIFEST_DIR")).join("abi");
    let config =
        cbindgen::Config::from_file(abi.join("cbindgen.toml")).expect("a valid cbindgen.toml");
    let builder = cbindgen::Builder::new().with_config(config).with_src(abi.join("src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().expect("the ABI crate parses").write(&mut header);
    String::from_utf8(header).expect("the header is UTF-8")
}

#[test]
fn the_header_is_what_the_abi_types_generate() {
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(HEADER, generate()).unwrap();
    }
    let stored = std::fs::read_to_string(HEADER).unwrap().replace("\r\n", "\n");
    assert!(
        stored == generate(),
        "tackroom.h is stale: run `UPDATE_HEADER=1 cargo test --workspace --test header`"
    );
}

#[test]
fn the_header_has_every_table_under_its_name() {
    let header = generate();
    for (name, _) in
        tackroom_abi::LAYOUTS.iter().filter(|(name, _)| name.to_bytes().contains(&b'/'))
    {
        assert!(header.contains(&format!("table `{name:?}`")), "{name:?} is not in the header");
    }
}

#[test]
fn every_function_documents_its_thread_ownership_and_lifetime() {
    let header = generate();
    let declarations = header.split("/**").skip(1).filter_map(|item| item.split_once("*/"));
    let functions: Vec<_> = declarations
        .map(|(comment, rest)| (comment, rest.split(';').next().unwrap_or_default()))
        .filter(|(_, declaration)| declaration.contains("(*"))
        .collect();
    assert!(functions.len() > 25, "only {} functions were found", functions.len());
    for (comment, declaration) in functions {
        for rule in ["Thread:", "Ownership:", "Lifetime:"] {
            assert!(comment.contains(rule), "no `{rule}` for {declaration}");
        }
    }
}

#[test]
fn the_header_compiles_cleanly_as_c_and_cpp() {
    let dialects =
        [("cc", "c", "c99"), ("cc", "c", "c17"), ("c++", "c++", "c++11"), ("c++", "c++", "c++20")];
    for (compiler, language, standard) in dialects {
        let output = Command::new(compiler)
            .args(["-x", language, &format!("-std={standard}"), "-fsyntax-only"])
            .args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-unused-function"])
            // Twice, which checks the include guards.
            .args(["-include", HEADER, HEADER])
            .output()
            .unwrap();
        assert!(output.status.success(), "{standard}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
