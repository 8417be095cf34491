//! Runs turns on Claude Code.
