//! A layout records the crate that defines it, and the released one had this name.

fn main() {
    println!("cargo::rustc-env=CARGO_PKG_NAME=tackroom-abi");
    println!("cargo::rerun-if-changed=build.rs");
}
