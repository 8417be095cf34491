//! End-to-end tests: the built command and the library, on real plugin libraries.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test")]

mod agent_end;
mod boundary;
mod builtin;
mod builtin_context;
mod builtin_faults;
mod chat;
mod check;
mod check_agents;
mod claude;
mod claude_faults;
mod claude_rig;
mod claude_sessions;
mod claude_tools;
mod codex;
mod codex_faults;
mod codex_guarantee;
mod codex_threads;
mod configuration;
mod delivery;
mod doctor;
mod embedding;
mod exec;
mod fallback;
mod forgetting;
mod guide;
mod handover;
mod install;
mod languages;
mod linked;
mod loading;
mod mcp;
mod mcp_everything;
mod mcp_faults;
mod middleware;
mod plan;
mod questions;
mod run;
mod scaffold;
mod selection;
mod sessions;
mod silent;
mod support;
mod tools;
mod workers;
