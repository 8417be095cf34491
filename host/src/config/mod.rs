//! The configuration: its shape, how it is read, and what is wrong with it.

mod schema;

pub use schema::*;
