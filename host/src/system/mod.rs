//! What the host needs from the operating system, with no knowledge of turns or plugins.

pub(crate) mod failure_record;
pub(crate) mod glibc;
pub(crate) mod home;
pub(crate) mod http_client;
pub(crate) mod own_program;
#[cfg(feature = "cli")]
pub(crate) mod platform;
pub(crate) mod relay;
pub(crate) mod self_exec;
pub(crate) mod signals;
pub(crate) mod transient;
pub(crate) mod workspace_files;
