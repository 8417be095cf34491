//! The C ABI between Tackroom and its plugins: `#[repr(C)]` types and constants, nothing else.
//!
//! `tackroom.h` is generated from this crate, and its opening comment states the rules that hold
//! for every function. Rust authors use `tackroom-plugin-api` instead.
//!
//! A released table is frozen, meaning included. A new ability is a new table with a new name.

// `StableAbi` is an unsafe trait, and its derive writes undocumented helper items.
#![allow(unsafe_code, non_local_definitions)]

mod data;
mod entry;
mod hooks;
mod host;
mod layout;
mod models;
mod plan;
mod plugin;
mod turn;

pub use data::*;
pub use entry::*;
pub use hooks::*;
pub use host::*;
pub use layout::*;
pub use models::*;
pub use plan::*;
pub use plugin::*;
pub use turn::*;
