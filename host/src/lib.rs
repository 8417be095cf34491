//! A host for agent harnesses that ship as native libraries.

pub mod ask;
pub mod boundary;
pub mod config;
pub mod delivery;
pub mod home;
pub mod models;
pub mod plugins;
pub mod registry;
pub mod selection;
pub mod sessions;
pub mod tools;

pub use tackroom_plugin_api as api;
