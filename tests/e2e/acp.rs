//! The bundled plugin `acp`, and one story that every bundled agent must get through.

mod custom;
mod faults;
mod profiles;
mod rig;
mod story;
