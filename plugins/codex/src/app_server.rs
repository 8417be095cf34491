//! Starts app-servers. There is one for each set of credentials, and all sessions share it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tackroom_plugin_api::Secret;
use tackroom_plugin_api::agent::{Pool, Pooled, Program, Version, find_version, parse};
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::tokio::sync::OnceCell;
use tackroom_plugin_api::tokio::time::timeout;

use crate::connection::Connection;
use crate::error::Error;
use crate::messages::{CodexHome, ExitCode, UserAgent};
use crate::models::ModelCache;

pub const OLDEST_VERSION: Version = Version::new(0, 125, 0);
/// How long Codex has to answer `initialize`, unless the idle limit is shorter.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// How long Codex has to run an empty command in its sandbox.
const SANDBOX_PROBE_LIMIT: Duration = Duration::from_secs(10);
/// How long Codex has to write its files and exit.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// With these settings, the app-server contacts nothing but the model.
const OFFLINE_SETTINGS: [&str; 6] = [
    "analytics.enabled=false",
    "feedback.enabled=false",
    "check_for_update_on_startup=false",
    "features.plugins=false",
    "features.apps=false",
    "features.unbounded_connection_retries=false",
];

/// Codex needs the last two to reach a login in the desktop's keyring.
const INHERITED_VARIABLES: [&str; 4] =
    ["CODEX_HOME", "CODEX_CA_CERTIFICATE", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

/// A provider's key and headers, by the name of the variable that carries each to Codex. They
/// cannot travel in a message, because Codex logs the messages that it receives.
pub type Credentials = BTreeMap<String, Secret>;

/// An app-server that has passed the handshake.
#[derive(Clone)]
pub struct AppServer {
    pub connection: Arc<Connection>,
    pub credentials: Credentials,
    pub version: Version,
    /// The folder with Codex's settings and threads.
    pub home: PathBuf,
    pub models: Arc<ModelCache>,
    is_sandbox_working: Arc<OnceCell<bool>>,
}

impl AppServer {
    /// Whether this version takes the settings that early versions refuse or get wrong.
    pub fn is_recent(&self) -> bool {
        self.version >= Version::new(0, 177, 0)
    }

    /// Whether Codex's sandbox can deny access to single paths on this machine.
    ///
    /// In a container that allows no sandbox, each of its tools would fail under such rules. The
    /// sandbox is therefore tried once first.
    pub async fn can_deny_paths(&self) -> bool {
        let probe = async || {
            let command = json!({ "command": ["true"], "sandboxPolicy": { "type": "readOnly" } });
            let ran = timeout(SANDBOX_PROBE_LIMIT, self.connection.call("command/exec", command));
            matches!(ran.await, Ok(Ok(ExitCode { exit_code: 0 })))
        };
        cfg!(unix) && self.is_recent() && *self.is_sandbox_working.get_or_init(probe).await
    }
}

impl Pooled for AppServer {
    fn is_usable(&self) -> bool {
        self.connection.is_usable()
    }

    async fn close(self) {
        self.connection.close(SHUTDOWN_GRACE).await;
    }
}

pub struct AppServers {
    pub program: Program,
    pub pool: Pool<AppServer>,
    pub host_version: String,
}

impl AppServers {
    /// The app-server for these credentials. It is started if there is none.
    pub async fn get(&self, credentials: &Credentials) -> Result<AppServer, Error> {
        let matches = |server: &AppServer| server.credentials == *credentials;
        self.pool.find_or_start(matches, self.start(credentials)).await
    }

    /// The app-server that has the thread in memory, and so holds its lock. Any other will do if
    /// none has it.
    pub async fn for_thread(&self, id: &str) -> Result<AppServer, Error> {
        let holder = self.pool.find(|server| server.connection.loaded_thread(id).is_some());
        match holder.or_else(|| self.pool.find(|_| true)) {
            Some(server) => Ok(server),
            None => self.get(&Credentials::new()).await,
        }
    }

    async fn start(&self, credentials: &Credentials) -> Result<AppServer, Error> {
        let path = self.program.locate()?;
        let mut command = Command::new(&path);
        command.arg("app-server").args(OFFLINE_SETTINGS.iter().flat_map(|it| ["-c", it]));
        // Colours are off because the end of Codex's log goes into error messages.
        let env = self.program.environment(&INHERITED_VARIABLES, &[("NO_COLOR", "1")]);
        command.env_clear().envs(env);
        command.envs(credentials.iter().map(|(name, value)| (name, value.expose())));
        let connection = Connection::spawn(command, self.program.idle_limit())
            .map_err(|error| Error::CannotStart(path, error.to_string()))?;

        let answered = timeout(HANDSHAKE_LIMIT, self.handshake(&connection)).await;
        match answered.unwrap_or(Err(Error::Unanswered("initialize", HANDSHAKE_LIMIT))) {
            Ok((version, home)) => Ok(AppServer {
                connection,
                credentials: credentials.clone(),
                version,
                home,
                models: Arc::default(),
                is_sandbox_working: Arc::default(),
            }),
            Err(error) => {
                connection.close(Duration::ZERO).await;
                Err(error)
            }
        }
    }

    async fn handshake(&self, connection: &Connection) -> Result<(Version, PathBuf), Error> {
        let hello = json!({
            "clientInfo": { "name": "tackroom", "title": "Tackroom", "version": self.host_version },
            "capabilities": { "experimentalApi": true },
        });
        let answer = connection.request("initialize", hello).await?;
        // The version is checked first, because an old Codex may lack the other fields.
        let version = check_version(parse("initialize", &answer)?)?;
        let CodexHome { codex_home } = parse("initialize", &answer)?;
        connection.send(&json!({ "method": "initialized" }));
        Ok((version, codex_home))
    }
}

/// The user agent reads `product/version (system) terminal (client; version)`. Only the version
/// before the first bracket is Codex's.
fn check_version(UserAgent { user_agent }: UserAgent) -> Result<Version, Error> {
    match user_agent.split('(').next().and_then(find_version) {
        None => Err(Error::NoVersion(user_agent)),
        Some(version) if version < OLDEST_VERSION => Err(Error::TooOld(version)),
        Some(version) => Ok(version),
    }
}
