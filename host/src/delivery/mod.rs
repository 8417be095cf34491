//! The delivery module.
