//! Plugin libraries for the tests to load.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::checkout;

/// The library of the workspace's crate `tackroom-<name>`, which Cargo has built beside this test
/// because it is a dependency of it.
pub fn built(name: &str) -> PathBuf {
    let file = format!("{DLL_PREFIX}tackroom_{}{DLL_SUFFIX}", name.replace('-', "_"));
    let library = std::env::current_exe().unwrap().with_file_name(file);
    assert!(library.is_file(), "{} has not been built", library.display());
    library
}

/// Compiles a C file of the checkout against `tackroom.h`, to the library `output`.
pub fn compile_c(source: &str, output: &Path, flags: &[&str]) {
    let compiled = Command::new("cc")
        .args(["-std=gnu99", "-Wall", "-shared", "-fPIC", "-pthread", "-I"])
        .arg(checkout().join("plugin-api/include"))
        .arg(checkout().join(source))
        .args(flags)
        .arg("-o")
        .arg(output)
        .output()
        .unwrap();
    assert!(compiled.status.success(), "{source}: {}", String::from_utf8_lossy(&compiled.stderr));
}
