//! One plugin, from its admission to its running instance.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use semver::Version;
use serde_json::Value;
use tackroom_plugin_api::LinkedPlugin;

use super::copies::{Copies, PrivateCopy};
use super::dependencies::Claim;
use super::discover::Source;
use super::names::{Name, Rank};
use super::recovery::Hung;
use super::reload::InstanceKey;
use super::start_history::StartHistory;
use super::{Manifest, Plugins, Refusal, acp, dependencies, library, schema};
use crate::config::{Isolation, PublicKey};
use crate::plugins::abi::{Code, Instance, Launch, StartError};
use crate::system::relay;
use crate::types::registry::Registry;

/// A plugin, or a file that was meant to be one.
pub(super) struct Plugin {
    /// It is set whenever the manifest has a valid id, even if the rest of the manifest is invalid.
    pub id: Option<String>,
    pub version: Option<Version>,
    pub manifest: Option<Manifest>,
    /// `None` if it is bundled.
    pub source: Option<Source>,
    pub admission: Result<Admitted, Refusal>,
    pub started: OnceLock<Result<Arc<Started>, Refusal>>,
    /// Set once it has lost a name to another plugin.
    pub lost: OnceLock<Refusal>,
    /// If this is an old version that was kept in a reload, why its replacement was refused.
    pub outdated: Option<Refusal>,
}

/// Everything that is needed to start an admitted plugin.
pub(super) struct Admitted {
    pub manifest: Manifest,
    pub program: Program,
    pub config: Value,
    pub pin: Option<String>,
    pub isolation: Option<Isolation>,
    /// Whether it has middleware or hooks that the operator has not enabled.
    pub inactive: bool,
}

#[derive(Clone)]
pub(super) enum Program {
    Linked(&'static LinkedPlugin),
    Library { source: Source, manifest: String, entry: String },
    Acp { source: Source, manifest: String, driver: &'static LinkedPlugin },
}

pub(super) struct Started {
    pub instance: Instance,
    pub registry: Registry,
    pub copy: Option<PrivateCopy>,
    pub key: InstanceKey,
    /// Who signed its package, if that had to be verified.
    pub signer: Option<PublicKey>,
}

/// The process in which a plugin is about to start.
enum Process {
    Worker,
    /// The claim on the names of its libraries must last until the start has ended.
    Host {
        _claim: Option<Claim>,
    },
}

impl Plugin {
    pub fn file(&self) -> Option<&Path> {
        self.source.as_ref().map(|source| source.file.as_path())
    }

    /// Its id, or else the name of its file or folder.
    pub fn label(&self) -> String {
        self.id.clone().or_else(|| self.source.as_ref().map(Source::name)).unwrap_or_default()
    }

    /// Its id and file, for a message about two plugins.
    pub fn describe(&self) -> String {
        let place = self.file().map_or("bundled".to_owned(), |file| file.display().to_string());
        let version = self.version.as_ref().map(|version| format!(" {version}"));
        format!("{:?}{} ({place})", self.label(), version.unwrap_or_default())
    }

    /// Why the plugin does not run, as far as that is known without starting it.
    pub fn refusal(&self) -> Option<&Refusal> {
        let failure = self.started.get().and_then(|started| started.as_ref().err());
        self.admission.as_ref().err().or(failure).or(self.lost.get())
    }

    pub fn running(&self) -> Option<&Started> {
        self.started.get()?.as_deref().ok()
    }

    /// Why it takes no calls although it was started.
    pub fn fault(&self) -> Option<String> {
        self.running()?.instance.fault()
    }

    /// Its precedence, if it is admitted.
    pub fn rank(&self) -> Option<Rank<'_>> {
        let Manifest { id, version, .. } = &self.admission.as_ref().ok()?.manifest;
        Some(Rank { bundled: self.source.is_none(), version: Reverse(version), id })
    }

    /// The only providers that it is started for.
    pub fn providers(&self) -> Option<&[String]> {
        self.manifest.as_ref()?.providers.as_deref()
    }

    /// The harnesses that its manifest lists.
    pub fn declared_harnesses(&self) -> &[String] {
        self.manifest.as_ref().map_or(&[], |manifest| &manifest.harnesses)
    }

    /// Starts the plugin if it is admitted. Later calls return the result of the first.
    pub fn start(&self, plugins: &Plugins) -> Option<&Started> {
        let admitted = self.admission.as_ref().ok()?;
        self.started.get_or_init(|| admitted.start(plugins)).as_deref().ok()
    }
}

impl Plugins {
    /// Refuses an installed plugin's copy, if it needs a signature and has none that is trusted.
    fn check_signature(
        &self,
        manifest: &Manifest,
        copy: Option<&PrivateCopy>,
    ) -> Result<Option<PublicKey>, Refusal> {
        self.signers.as_ref().zip(copy).map(|(it, copy)| it.check(manifest, copy)).transpose()
    }

    /// Whether a running instance may go on. Its archive may have been removed since it started.
    pub(super) fn trusts_running(&self, manifest: &Manifest, started: &Started) -> bool {
        let signer = self.signers.as_ref().zip(started.signer.as_ref());
        signer.is_some_and(|(signers, key)| signers.trusts(&manifest.id, key))
            || self.check_signature(manifest, started.copy.as_ref()).is_ok()
    }
}

impl Admitted {
    fn start(&self, plugins: &Plugins) -> Result<Arc<Started>, Refusal> {
        let Plugins { copies, instances, .. } = plugins;
        let plugin = self.manifest.id.as_str();
        let config = schema::resolve(&self.manifest, &self.config)?;
        let copy = self.copy(copies)?;
        let signer = plugins.check_signature(&self.manifest, copy.as_ref())?;
        // An ACP plugin's own code always runs in a child process, so it is placed like a bundled
        // plugin.
        let is_library = matches!(self.program, Program::Library { .. });
        let process = self.place(plugins, copy.as_ref().filter(|_| is_library))?;
        let isolated = matches!(process, Process::Worker);
        // A library in this process is already mapped, so a fresh copy of it is the same code.
        let code = copy.as_ref().map(|copy| match is_library && !isolated {
            true => copy.content_name(),
            false => copy.folder.clone(),
        });
        let key = InstanceKey {
            id: plugin.to_owned(),
            code,
            is_library,
            config: self.config.clone(),
            isolated,
            inactive: self.inactive,
        };
        instances.reuse_or_start(key.clone(), || self.launch(plugins, copy, config, key, signer))
    }

    /// Chooses the process. It is a worker if the operator asks for one, or if the plugin's
    /// libraries clash with others in this process. `copy` is that of the library to load.
    fn place(&self, plugins: &Plugins, copy: Option<&PrivateCopy>) -> Result<Process, Refusal> {
        let (plugin, has_worker) = (self.manifest.id.as_str(), plugins.placement.worker.is_some());
        let by_default = copy.is_some() && plugins.placement.isolate_installed;
        if self.isolation.map_or(by_default, |asked| asked == Isolation::Worker) {
            if has_worker {
                return Ok(Process::Worker);
            }
            tracing::warn!(target: "plugins", plugin, "it runs in-process, because this host has no worker program");
        }
        let Some(copy) = copy else { return Ok(Process::Host { _claim: None }) };
        plugins.instances.check_same_code(plugin, &copy.content_name())?;
        match dependencies::claim(plugin, copy) {
            Err(Refusal::LibraryClash { library, owner }) if has_worker => {
                tracing::info!(target: "plugins", plugin, "it runs in a worker, because {owner} uses another {library}");
                Ok(Process::Worker)
            }
            claimed => Ok(Process::Host { _claim: Some(claimed?) }),
        }
    }

    /// The private copy of an installed plugin.
    fn copy(&self, copies: &Copies) -> Result<Option<PrivateCopy>, Refusal> {
        let id = &self.manifest.id;
        let copy = match &self.program {
            Program::Linked(_) => return Ok(None),
            Program::Library { source, manifest, entry } => copies.get(id, source, |file| {
                library::read(file).is_ok_and(|copied| {
                    copied.manifest == *manifest && copied.entry.as_ref() == Ok(entry)
                })
            })?,
            Program::Acp { source, manifest, .. } => copies.get(id, source, |file| {
                acp::read(file).map(|copied| copied.to_string()).as_ref() == Ok(manifest)
            })?,
        };
        copy.hashes.check(self.pin.as_deref())?;
        Ok(Some(copy))
    }

    fn launch(
        &self,
        plugins: &Plugins,
        copy: Option<PrivateCopy>,
        mut config: Value,
        key: InstanceKey,
        signer: Option<PublicKey>,
    ) -> Result<Arc<Started>, Refusal> {
        let (plugin, isolated) = (self.manifest.id.as_str(), key.isolated);
        let code = match (&self.program, &copy) {
            (Program::Linked(linked), _) => Code::Linked { id: plugin, linked },
            (Program::Library { entry, .. }, Some(copy)) => {
                Code::Library { path: &copy.file, entry }
            }
            (Program::Acp { driver, .. }, Some(copy)) => {
                config = self.manifest.driver_config(&copy.file, &config);
                Code::Linked { id: acp::DRIVER_ID, linked: driver }
            }
            (_, None) => unreachable!("an installed plugin has been copied"),
        };
        let data_dir = plugins.home.plugin_data(plugin);
        let limits = &plugins.placement.limits;
        let relay = relay::program(plugins.worker_program());
        let (config, relay) = (&config, relay.as_deref());
        let plugin_dir = copy.as_ref().and_then(|copy| copy.file.parent());
        let (data_dir, masker) = (&data_dir, &plugins.masker);
        let launch = Launch { plugin, code, config, data_dir, plugin_dir, relay, limits, masker };
        let (instance, mut registry) = start_code(plugins, launch, copy.as_ref(), isolated)?;
        check_registrations(&self.manifest, &registry)?;
        for harness in &mut registry.harnesses {
            harness.providers.clone_from(&self.manifest.providers);
        }
        for middleware in &mut registry.middleware {
            middleware.runtimes.clone_from(&self.manifest.contracts.middleware);
        }
        if self.inactive {
            (registry.middleware, registry.guards, registry.prompt_hooks) = Default::default();
        }
        Ok(Arc::new(Started { instance, registry, copy, key, signer }))
    }
}

/// Starts a plugin's code, unless an earlier try says that it would crash the host or hang.
fn start_code(
    plugins: &Plugins,
    launch: Launch<'_>,
    copy: Option<&PrivateCopy>,
    isolated: bool,
) -> Result<(Instance, Registry), StartError> {
    let Some(worker) = plugins.placement.worker.as_deref() else { return launch.start(None) };
    let history = match (copy, isolated) {
        (Some(copy), false) if matches!(launch.code, Code::Library { .. }) => {
            StartHistory::of_probe(&copy.folder, launch.config)
        }
        // Linked code is not probed.
        (_, false) => return launch.start(None),
        (copy, true) => {
            // A bundled plugin has no copy, so its history lies in the cache folder itself.
            let folder = copy.map_or(plugins.copies.root(), |copy| &copy.folder);
            StartHistory::of_worker(folder, launch.plugin, launch.config)
        }
    };
    let started = if isolated {
        history.try_start(|| launch.start(Some(worker)))
    } else if history.has_passed_probe() {
        launch.start(None)
    } else {
        let probed = history.try_start(|| launch.probe(worker).start_and_shut_down());
        probed.and_then(|()| launch.start(None))
    };
    if matches!(started, Err(StartError::Hung { .. })) {
        plugins.hung.lock().push(Hung { history, probe: launch.probe(worker) });
    }
    started
}

pub(super) fn check_registrations(manifest: &Manifest, registry: &Registry) -> Result<(), Refusal> {
    if let Some(name) = Name::all(registry).into_iter().find(|name| name.is_reserved()) {
        return Err(Refusal::Reserved(name.to_string()));
    }
    let mismatch = |problem: &str| Err(Refusal::ManifestMismatch(problem.to_owned()));
    if let Some(listed) = &manifest.providers {
        if registry.middleware.len() + registry.tools.len() + registry.end_hooks.len() > 0 {
            return mismatch(
                "it lists `providers`, which is for a plugin that is only a harness, but registers \
                 middleware, tools or hooks",
            );
        }
        let mut registered = registry.providers.iter().map(|entry| &entry.provider.id);
        if let Some(id) = registered.find(|id| !listed.contains(id)) {
            return mismatch(&format!("it registers the provider {id:?}, which `providers` omits"));
        }
    }
    if registry.has_blocking_hooks() && !manifest.declares_hooks() {
        return mismatch("it registers a guard or a prompt hook, but `requires` omits \"hooks/1\"");
    }
    match (manifest.contracts.middleware.is_empty(), registry.middleware.is_empty()) {
        (true, false) => mismatch(
            "it registers middleware, but `contracts.agentToolResultMiddleware` lists no runtime",
        ),
        (false, true) if !manifest.declares_hooks() => mismatch(
            "it declares `contracts.agentToolResultMiddleware` but registers no middleware",
        ),
        _ => Ok(()),
    }
}
