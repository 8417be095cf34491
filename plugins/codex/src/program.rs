//! The Codex program: where it is, how it is started, and which versions will do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use semver::Version;
use serde::Deserialize;
use tackroom_plugin_api::Secret;
use tackroom_plugin_api::process::inherited_environment;
use tackroom_plugin_api::tokio::process::Command;

use crate::fault::Fault;

pub const OLDEST: Version = Version::new(0, 125, 0);

/// Settings for the whole process, which leave it nothing to contact but the model.
const QUIET: [&str; 6] = [
    "analytics.enabled=false",
    "feedback.enabled=false",
    "check_for_update_on_startup=false",
    "features.plugins=false",
    "features.apps=false",
    "features.unbounded_connection_retries=false",
];

/// A provider's key and headers, by the variable that carries each to Codex. Codex logs the
/// messages that it receives, so they cannot travel in one.
pub type Credentials = BTreeMap<String, Secret>;

/// The operator's `config`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Program {
    command: PathBuf,
    env: BTreeMap<String, Secret>,
    idle_timeout_seconds: f64,
}

impl Default for Program {
    fn default() -> Self {
        Self { command: "codex".into(), env: BTreeMap::new(), idle_timeout_seconds: 300.0 }
    }
}

impl Program {
    pub fn idle_limit(&self) -> Duration {
        Duration::try_from_secs_f64(self.idle_timeout_seconds).unwrap_or_default()
    }

    /// Whether the operator gives it variables, which may be keys.
    pub fn has_variables(&self) -> bool {
        !self.env.is_empty()
    }

    pub fn locate(&self) -> Result<PathBuf, Fault> {
        let in_home = self.command.strip_prefix("~").ok().zip(std::env::home_dir());
        let named = in_home.map_or_else(|| self.command.clone(), |(rest, home)| home.join(rest));
        which::which(&named).map_err(|_| Fault::Missing(named))
    }

    pub fn app_server(&self, path: &Path, credentials: &Credentials) -> Command {
        let mut command = Command::new(path);
        command.arg("app-server").args(QUIET.iter().flat_map(|setting| ["-c", setting]));
        // A login in the desktop's keyring is reached through the session bus.
        let also =
            ["CODEX_HOME", "CODEX_CA_CERTIFICATE", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];
        command.env_clear().envs(inherited_environment(&also));
        // The end of its log goes into error messages.
        command.env("NO_COLOR", "1");
        command.envs(self.env.iter().chain(credentials).map(|(name, it)| (name, it.expose())));
        command
    }
}

/// Reads `product/version (system) terminal (client; version)`, whose later versions are not
/// Codex's, and refuses what is too old.
pub fn accept_version(user_agent: &str) -> Result<Version, Fault> {
    let product = user_agent.split('(').next().and_then(|start| start.split_once('/'));
    let version = product.and_then(|(_, rest)| rest.split(' ').next()?.parse::<Version>().ok());
    match version {
        None => Err(Fault::NoVersion(user_agent.to_owned())),
        Some(version) if version < OLDEST => Err(Fault::TooOld(version)),
        Some(version) => Ok(version),
    }
}
