//! Harnesses from other languages and compilers, in today's host.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;

use crate::support::projects::{cache, succeed};
use crate::support::*;

fn tool(path: &str) -> PathBuf {
    let program = checkout().join(".tools").join(path);
    assert!(program.is_file(), "run scripts/install-toolchains first");
    program
}

/// Builds `examples/<language>` into the plugin folder with its own Makefile.
fn make(room: &Room, language: &str, go: Option<PathBuf>) -> PathBuf {
    let plugins = room.home.join("plugins");
    let mut make = room.builder(&checkout().join("examples").join(language), "make");
    make.env("OUT", &plugins).envs(go.map(|go| ("GO", go)));
    succeed(make.env("GOCACHE", cache("go")).env("GOTOOLCHAIN", "local").env("GOPROXY", "off"));
    plugins.join(format!("lib{language}_harness{DLL_SUFFIX}"))
}

#[test]
fn the_cpp_harness_runs_turns_and_conforms() {
    let room = Room::new();
    let library = make(&room, "cpp", None);
    room.assert_replies("cpp-harness", "cpp", "one twö three", "three twö one");
    room.assert_conforms(&library);
}

#[test]
#[ignore = "needs scripts/install-toolchains"]
fn the_go_harness_runs_turns_with_a_tool_and_conforms() {
    let room = Room::new();
    let library = make(&room, "go", Some(tool("go/bin/go")));
    room.write("poem.txt", "so much depends upon");
    room.assert_replies("go-harness", "go", "one twö three", "3 words");
    room.assert_replies("go-harness", "go", "count poem.txt", "4 words");
    room.assert_conforms(&library);
}

#[test]
#[ignore = "needs scripts/install-toolchains"]
fn a_plugin_from_the_sdks_minimum_rust_runs_turns_and_conforms() {
    let minimum = env!("TACKROOM_SDK_RUST");
    let [cargo, rustc] = ["cargo", "rustc"].map(|it| tool(&format!("rust-{minimum}/bin/{it}")));
    let room = Room::new();
    let mut build = room.builder(&room.new_project("elder", "rust"), cargo);
    build.args(["build", "--features", "tackroom-plugin-api/process"]);
    build.args(["--config", "profile.dev.debug=false"]);
    build.env("RUSTC", rustc).env("RUSTFLAGS", "-Clinker=cc");
    succeed(build.env("CARGO_TARGET_DIR", cache("minimum-rust")));

    let built = cache("minimum-rust").join(format!("debug/{DLL_PREFIX}elder{DLL_SUFFIX}"));
    let mark = format!("rustc version {minimum}.");
    let bytes = std::fs::read(&built).unwrap();
    assert!(bytes.windows(mark.len()).any(|window| window == mark.as_bytes()));
    let library = room.install(&built);
    room.assert_replies("elder", "elder", "Hello wörld", "Hello wörld");
    room.assert_conforms(&library);
}
