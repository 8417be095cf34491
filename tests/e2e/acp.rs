//! The bundled plugin `acp`, and the stories that every bundled agent must get through.

mod custom;
mod faults;
mod hooks;
mod profiles;
pub mod rig;
mod story;
