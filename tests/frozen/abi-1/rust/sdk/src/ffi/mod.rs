#![allow(unsafe_code)]

#[cfg(panic = "abort")]
compile_error!(
    "a Tackroom plugin must be built with `panic = \"unwind\"`: with \"abort\", one panic would \
     end the host and every turn in it"
);

mod calls;
mod entry;
mod host;

mod log;
mod tables;
pub mod view;

pub use entry::{LinkedPlugin, enter};
