//! What people and programs talk to. A front end reaches the host through its public API alone.

mod acp;
pub mod cli;
#[cfg(feature = "fuzzing")]
mod fuzzing;
#[cfg(feature = "server")]
mod http;
mod invisible;
mod irrevocable;
mod scaffold;
