//! The selection module.
