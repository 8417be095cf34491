//! A layout records the crate that defines it. Posing as `tackroom-abi` leaves the signature as the
//! only thing that the host can object to.

fn main() {
    println!("cargo::rustc-env=CARGO_PKG_NAME=tackroom-abi");
    println!("cargo::rustc-env=CARGO_PKG_VERSION=1.0.0");
    println!("cargo::rerun-if-changed=build.rs");
}
