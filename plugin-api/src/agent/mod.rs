//! What every harness that wraps an agent program needs. Needs the feature `agent`.
//!
//! | Job | Use |
//! |---|---|
//! | Find the program, build its environment and read its version | [`Program`], [`find_version`] |
//! | Keep its processes between turns | [`Pool`], [`PoolConfig`] |
//! | Seed a new native thread, or catch a resumed one up | [`unseen_messages`] |
//! | Pass steering text to a running attempt | [`SteerableRuns`] |
//! | Give the program the host's tools | [`McpServer`] |
//! | Put its requests for permission to the guards and the user | [`PermissionRequest`] |
//! | Fit the tools' names to the program's rules | [`ToolNames`] |
//! | Keep the keys of its environment out of errors | [`mask_credentials`] |
//! | Read its messages into serde types | [`parse`] |
//!
//! The module [`process`](crate::process) starts the program and exchanges JSON lines with it.

mod credentials;
mod history;
mod mcp;
mod parse;
mod permission;
mod pool;
mod program;
mod steering;
mod tool_names;

pub use semver::Version;

pub use self::credentials::{NO_KEY, credentials, mask_credentials};
pub use self::history::unseen_messages;
pub use self::mcp::{McpOptions, McpServer, is_common_image};
pub use self::parse::{Malformed, parse};
pub use self::permission::{Permission, PermissionRequest};
pub use self::pool::{Pool, PoolConfig, Pooled};
pub use self::program::{NotFound, Program, find_version, read_output};
pub use self::steering::{SteerableRuns, SteeringInbox, SteeringRequest};
pub use self::tool_names::ToolNames;
