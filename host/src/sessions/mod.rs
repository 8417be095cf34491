//! The sessions module.
