// `StableAbi` is an unsafe trait, and its derive writes undocumented helper items.
#![allow(unsafe_code, non_local_definitions)]

mod data;
mod entry;
mod host;
mod layout;
mod plan;
mod plugin;

pub use data::*;
pub use entry::*;
pub use host::*;
pub use layout::*;
pub use plan::*;
pub use plugin::*;
