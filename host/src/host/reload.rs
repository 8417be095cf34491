//! Takes up changes to the configuration and the plugins while the host runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::config::{self, ConfigError, ConfigPart, Loaded};
use crate::host::Host;
use crate::plugins::abi::{Masker, threads};
use crate::plugins::{Bundled, Placement, PluginDetails, Plugins};
use crate::system::home::Home;
use crate::tools::mcp::Servers;
use crate::turn::setup::Setup;
use crate::types::TimeLimits;
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::registry::Registry;
use crate::types::token::actor;

/// How often the files are checked. Polling sees changes that file notifications miss, such as a
/// swapped link, a folder that did not exist, or a change on a network file system.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// For how many polls a reload waits until the files stop changing. A file that keeps changing must
/// not hold up the others, and a half-written file is refused anyway.
const MAX_UNSETTLED_POLLS: u32 = 4;
/// The pause before a reload that failed for a passing cause is repeated. It doubles each time.
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(15);

/// What a host keeps from one reload to the next.
pub(crate) struct Reloader {
    options: HostOptions,
    /// Held for the length of a reload. Other reloads wait for it without a thread.
    reloading: Arc<tokio::sync::Mutex<()>>,
    /// Whether the last reload could not read the configuration, for a cause that may pass.
    config_unread: AtomicBool,
}

impl Reloader {
    pub(crate) fn new(options: HostOptions) -> Self {
        Self { options, reloading: Arc::default(), config_unread: AtomicBool::new(false) }
    }

    /// The plugins of a configuration that is not in service. None of them has been started.
    pub(super) fn trial_plugins(&self, loaded: &Loaded) -> Plugins {
        self.options.plugins(loaded)
    }
}

/// All that a [`Setup`] is made from, apart from the files.
pub(crate) struct HostOptions {
    pub(crate) home: Home,
    pub(crate) config: ConfigSource,
    pub(crate) config_part: ConfigPart,
    pub(crate) plugin_dirs: Vec<PathBuf>,
    pub(crate) linked: Vec<Bundled>,
    pub(crate) placement: Placement,
    pub(crate) own: Registry,
    pub(crate) secrets: Vec<String>,
    pub(crate) limits: TimeLimits,
    pub(crate) masker: Masker,
}

#[derive(Default)]
pub(crate) enum ConfigSource {
    #[default]
    Home,
    File(PathBuf),
    Text(String),
}

impl HostOptions {
    pub(crate) fn first(&self) -> Result<Setup, ConfigError> {
        let loaded = self.load()?;
        let plugins = self.plugins(&loaded);
        Ok(self.setup(loaded, plugins, &Servers::default()))
    }

    fn setup(&self, loaded: Loaded, plugins: Plugins, running: &Servers) -> Setup {
        let mcp = running.next(&self.home, &loaded);
        let mut setup = Setup::new(self.home.clone(), loaded, plugins, mcp);
        setup.own_secrets.clone_from(&self.secrets);
        setup.limits = self.limits;
        setup
    }

    /// Blocks while it starts the plugins that have changed.
    fn next(&self, old: &Setup, loaded: Result<Loaded, ConfigError>) -> Setup {
        let loaded = loaded.and_then(|loaded| {
            // An editor that saves in place passes through this state, and it would lift every rule.
            let (problem, remedy) = if loaded.is_blank && !old.loaded.is_blank {
                ("is missing or empty", "Write `{}` to run without any setting")
            } else if loaded.config.store != old.config().store {
                ("has another `store` than this host has open", "Restart the host")
            } else {
                return Ok(loaded);
            };
            Err(ConfigError::file(loaded.file(), problem, remedy))
        });
        let rejected_config = loaded.as_ref().err().map(ToString::to_string);
        let loaded = loaded.unwrap_or_else(|_| old.loaded.clone());
        let plugins = self.plugins(&loaded).replacing(&old.plugins, &loaded.config.plugins);
        let mut setup = self.setup(loaded, plugins, &old.mcp);
        (setup.rejected_config, setup.generation) = (rejected_config, old.generation + 1);
        setup
    }

    fn load(&self) -> Result<Loaded, ConfigError> {
        let (default, env) = (self.home.config_file(), &config::process_env);
        match &self.config {
            ConfigSource::Home => self.config_part.load(&default, false, env),
            ConfigSource::File(path) => self.config_part.load(path, true, env),
            ConfigSource::Text(text) => self.config_part.parse(text, &default, env),
        }
    }

    fn plugins(&self, loaded: &Loaded) -> Plugins {
        let Self { home, plugin_dirs, linked, own, placement, masker, secrets, .. } = self;
        masker.add_found(loaded.secrets());
        masker.add(secrets.iter().map(String::as_str));
        masker.add_providers(own.providers.iter().map(|entry| &entry.provider));
        Plugins::open(&loaded.config.plugins, home, plugin_dirs, linked, own.clone())
            .placed(placement.clone())
            .masked_by(masker.clone())
    }
}

impl Host {
    /// Reads the configuration and the plugins again, and starts every plugin. Later turns use
    /// them; running turns finish on what they began with.
    ///
    /// What is broken leaves its predecessor in service. The result has a sentence for each such
    /// thing and for each refused plugin, and new ones are logged.
    pub async fn reload(&self) -> Vec<String> {
        let host = self.clone();
        let reloading = Arc::clone(&self.0.reloader.reloading).lock_owned().await;
        let (problems, changes) = threads::run(move || {
            let (Reloader { options, config_unread, .. }, old) = (&host.0.reloader, host.setup());
            let loaded = options.load();
            config_unread.store(loaded.as_ref().is_err_and(|it| it.transient), Ordering::Relaxed);
            let new = Arc::new(options.next(&old, loaded));
            host.0.runners.setup.replace(Arc::clone(&new));
            let known = if old.generation == 0 { Vec::new() } else { old.warnings() };
            for warning in new.warnings().iter().filter(|warning| !known.contains(warning)) {
                tracing::warn!(target: "reload", "{warning}");
            }
            let problems = new.problems();
            tracing::info!(target: "reload", problems = problems.len(), "configuration and plugins loaded");
            // Before the first reload, the plugins may not have been started.
            let changes = if old.generation == 0 { Vec::new() } else { new.plugin_changes(&old) };
            drop(reloading);
            (problems, changes)
        })
        .await;
        self.record(changes).await;
        problems
    }

    /// Reloads, and gives a future that reloads again whenever the files have changed since and
    /// been still for a quarter of a second. That one never ends; drop it to stop.
    ///
    /// The future also replaces workers that have ended, and tries again whatever failed for a
    /// cause that may pass.
    pub async fn watch(&self) -> impl Future<Output = ()> + Send + use<> {
        let (host, applied) = (self.clone(), self.fingerprint().await);
        self.reload().await;
        async move {
            tokio::join!(host.follow_files(applied), host.retry_failures(), host.retry_hangs());
        }
    }

    async fn follow_files(&self, mut applied: u64) {
        let (mut seen, mut unsettled) = (applied, 0);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = self.fingerprint().await;
            unsettled = if now == applied { 0 } else { unsettled + 1 };
            if now != applied && (now == seen || unsettled > MAX_UNSETTLED_POLLS) {
                self.reload().await;
                // If the reload changed where to look, a later round reloads again, harmlessly.
                (applied, unsettled) = (now, 0);
            }
            seen = now;
        }
    }

    async fn retry_failures(&self) {
        let (mut pause, mut since) = (FIRST_RETRY_PAUSE, Instant::now());
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.setup().plugins.revive();
            let failed = self.0.reloader.config_unread.load(Ordering::Relaxed)
                || self.setup().plugins.has_transient_failure();
            if !failed {
                (pause, since) = (FIRST_RETRY_PAUSE, Instant::now());
            } else if since.elapsed() >= pause {
                self.reload().await;
                (pause, since) = ((pause * 2).min(MAX_RETRY_PAUSE), Instant::now());
            }
        }
    }

    /// A plugin that hung is tried outside any reload, so that it holds up no other change.
    async fn retry_hangs(&self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let setup = self.setup();
            if setup.plugins.has_hung() && threads::run(move || setup.plugins.retry_hung()).await {
                self.reload().await;
            }
        }
    }

    async fn fingerprint(&self) -> u64 {
        self.setup().blocking(|setup| setup.plugins.fingerprint(setup.loaded.file())).await
    }
}

impl Setup {
    /// What is not running as the files say.
    pub(crate) fn problems(&self) -> Vec<String> {
        let config = self.rejected_config.iter();
        (config.map(|error| format!("the earlier configuration stays in force: {error}")))
            .chain(self.plugins.refusals().iter().map(ToString::to_string))
            .collect()
    }

    fn plugin_changes(&self, old: &Self) -> Vec<AuditEvent> {
        let (old, new) = (old.plugin_states(), self.plugin_states());
        let changed = new.iter().filter(|(id, state)| old.get(*id) != Some(state));
        let gone = old.keys().filter(|id| !new.contains_key(*id)).map(|id| (id, "gone"));
        let event = |(id, state): (&String, &str)| {
            AuditEvent::new(actor::HOST, AuditAction::PluginChanged, id).details(state)
        };
        changed.map(|(id, state)| (id, state.as_str())).chain(gone).map(event).collect()
    }

    /// Each plugin's state, version and hash as a phrase, by id.
    fn plugin_states(&self) -> BTreeMap<String, String> {
        let described = |PluginDetails { status, sha256, .. }| {
            let version = status.version.map(|version| format!(", version {version}"));
            let hash = sha256.map(|hash| format!(", sha256 {hash}"));
            let (version, hash) = (version.unwrap_or_default(), hash.unwrap_or_default());
            (status.id, format!("{}{version}{hash}", status.state))
        };
        let all = self.plugins.list().into_iter();
        all.filter_map(|status| self.plugins.inspect(&status.id)).map(described).collect()
    }

    fn warnings(&self) -> Vec<String> {
        self.loaded.all_warnings().map(ToString::to_string).chain(self.problems()).collect()
    }
}
