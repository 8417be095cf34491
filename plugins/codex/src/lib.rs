//! Runs turns on Codex.
