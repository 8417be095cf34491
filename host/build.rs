//! Packs the SDK into the command, so that `plugins new` needs neither a checkout nor a registry,
//! and tells the linker how to lay the command out.

#[cfg(feature = "cli")]
#[path = "src/frontends/scaffold/pack.rs"]
mod pack;

use std::env::var;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cli")]
    pack::sdk()?;
    // Rust's own linker for this target takes a script. So does Zig, but mold and gold do not.
    if var("PROFILE")? == "release"
        && var("TARGET")? == "x86_64-unknown-linux-gnu"
        && !var("CARGO_ENCODED_RUSTFLAGS")?.contains("link")
        && var("RUSTC_LINKER").map_or(true, |linker| linker.contains("zig"))
    {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}
