//! End-to-end tests: the built command and the library, on real plugin libraries.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test")]

mod boundary;
mod builtin;
mod builtin_context;
mod builtin_faults;
mod configuration;
mod delivery;
mod embedding;
mod exec;
mod fallback;
mod linked;
mod loading;
mod middleware;
mod plan;
mod run;
mod selection;
mod sessions;
mod silent;
mod support;
mod tools;
