//! What an operator asks about an installation, or changes in it: models, agents, plugins, tools
//! and health. The methods are on [`Host`](crate::Host), and this module has their types.

mod agents;
mod doctor;
mod health;
mod install;
mod models;
mod packages;
mod plugins;
mod restrictions;
mod tools;

pub use self::agents::AgentInfo;
pub use self::doctor::{Examination, Finding, HarnessState, Repairs, Severity};
pub use self::health::Health;
pub use self::install::{Installation, PluginSnapshot, PluginSwitch, Removal};
pub(super) use self::models::RecentModels;
pub use self::models::{Models, Routed};
pub use self::packages::{Available, Outdated, PackageSpec, Packages, SourceFailure, SyncStep};
#[cfg(feature = "cli")]
pub(crate) use self::plugins::{bundled_plugin, is_own_plugin_id};
pub use self::restrictions::Restriction;
pub use self::tools::{ListedTool, ToolListing, ToolState, ToolsRequest};
pub use crate::config::{ApprovalMode, KeyPath, Location, Problem, PublicKey};
pub use crate::models::{Listing as Catalog, ModelListing, ModelRef, ProviderListing};
pub use crate::plugins::install::Installed;
pub use crate::plugins::packages::{
    Build, DownloadProgress, KeyPair, Listed, Locked, Package, PackageError, Packed, Release,
    SigningKey, pack,
};
pub use crate::plugins::{
    AcpProgram, Contracts, Manifest, Origin, PluginDetails, PluginState, PluginStatus,
    RegistrationSummary,
};
pub use crate::tools::sandbox::{SandboxMechanism, SandboxSupport};
pub use crate::turn::selection::{Candidate, Runtime};
