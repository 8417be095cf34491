//! One configuration with its plugins, and the way from a request to a harness under it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tackroom_plugin_api::NativeTools;

use crate::config::edit::backups;
use crate::config::{Agent, Config, Loaded, Problem, process_env};
use crate::models::local::LocalServers;
use crate::models::{Catalog, ModelError, ModelRef, ResolvedModel};
use crate::plugins::abi::threads;
use crate::plugins::{HarnessAbsence, PluginState, PluginStatus, Plugins, Scope};
use crate::secrets::Secrets;
use crate::system::home::Home;
use crate::tools::mcp::{McpTools, Servers};
use crate::tools::{self, KnownTools, Toolboxes, UncheckedEntries};
use crate::turn::selection::{self, Cause, Runtime, Selection, SelectionError};
use crate::types::ErrorCode;
use crate::types::records::SessionInfo;
use crate::types::registry::{BUILTIN, HarnessEntry, Registry};
use crate::types::{Error, TimeLimits};

/// The setup that new turns get. A reload replaces it.
pub(crate) struct CurrentSetup(RwLock<Arc<Setup>>);

impl CurrentSetup {
    pub(crate) fn new(setup: Setup) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Arc::new(setup))))
    }

    pub(crate) fn get(&self) -> Arc<Setup> {
        Arc::clone(&self.0.read())
    }

    pub(crate) fn replace(&self, setup: Arc<Setup>) {
        // Dropping the old one may end plugins, which must not happen under the lock.
        let old = std::mem::replace(&mut *self.0.write(), setup);
        drop(old);
    }
}

/// One state of the configuration and the plugins. A turn keeps it from its start to its end.
pub(crate) struct Setup {
    pub(crate) home: Home,
    pub(crate) loaded: Loaded,
    /// It comes before the plugins, so that their tools are dropped first.
    pub(crate) toolboxes: Toolboxes,
    pub(crate) plugins: Plugins,
    pub(crate) mcp: Servers,
    /// What is wrong with the file, if `loaded` is an earlier state of it.
    pub(crate) rejected_config: Option<String>,
    /// How many came before it in this host.
    pub(crate) generation: u64,
    /// Secrets of the program that the configuration does not hold.
    pub(crate) own_secrets: Vec<String>,
    pub(crate) limits: TimeLimits,
    pub(super) local_servers: LocalServers,
    protected: OnceLock<Vec<PathBuf>>,
    own_places: OnceLock<Vec<PathBuf>>,
    /// The real path of the folder that holds the sessions' own workspaces, once a turn has needed it.
    pub(super) real_workspaces: OnceLock<PathBuf>,
    /// One for each set of plugins' providers that has been asked for.
    catalogs: Mutex<Vec<Arc<CachedCatalog>>>,
    /// Made at the first check, because each glob costs a regular expression.
    unchecked_entries: Mutex<Option<UncheckedEntries>>,
}

/// A catalogue takes time in proportion to its models, so all routes share one.
struct CachedCatalog {
    /// The plugin and the id of each registered provider in it.
    providers: Vec<(String, String)>,
    catalog: Arc<Catalog>,
    secrets: OnceLock<Secrets>,
}

/// A model with the harness that would run it.
pub(crate) struct Route {
    pub(crate) model: ResolvedModel,
    pub(crate) selection: Selection,
    pub(crate) registry: Arc<Registry>,
    /// The keys to keep out of everything that the turn shows or stores.
    pub(crate) secrets: Secrets,
    /// Why native tools must be off, if they must.
    pub(crate) restriction: Option<String>,
}

impl Setup {
    pub(crate) fn new(home: Home, loaded: Loaded, plugins: Plugins, mcp: Servers) -> Self {
        let setup = Self {
            home,
            loaded,
            toolboxes: Toolboxes::default(),
            plugins,
            mcp,
            rejected_config: None,
            generation: 0,
            own_secrets: Vec::new(),
            limits: TimeLimits::default(),
            local_servers: LocalServers::default(),
            protected: OnceLock::new(),
            own_places: OnceLock::new(),
            real_workspaces: OnceLock::new(),
            catalogs: Mutex::default(),
            unchecked_entries: Mutex::default(),
        };
        // A reload has started the plugins, so a server can warn before its first turn.
        if let Some(registry) = setup.plugins.registry_if_ready(Scope::All) {
            setup.warn_of_unmatched_entries(&registry, &McpTools::unasked(&setup.loaded));
        }
        setup
    }

    pub(crate) fn config(&self) -> &Config {
        &self.loaded.config
    }

    /// What file tools must keep out of, beside the home.
    pub(crate) fn protected_paths(&self) -> Vec<PathBuf> {
        let file = self.loaded.file();
        let find = || {
            let database = self.config().store.database.iter();
            let keys = database.filter_map(|url| Some(url.client_certificate.as_ref()?.1.clone()));
            [vec![file.into()], backups(file), keys.collect(), self.plugins.protected_paths()]
                .concat()
        };
        self.protected.get_or_init(find).clone()
    }

    /// The tools of the MCP servers, with what was lost and why. It starts the servers that do not
    /// run, and waits for each up to its own limit, or `max_wait` if that is less.
    pub(crate) async fn mcp_tools(&self, max_wait: Duration) -> McpTools {
        self.mcp.tools(None, max_wait).await
    }

    /// Warns of each entry of the tool policy that these tools show to match nothing, once.
    pub(crate) fn warn_of_unmatched_entries(&self, registry: &Registry, mcp: &McpTools) {
        let mut entries = self.unchecked_entries.lock();
        let entries = entries.get_or_insert_with(|| UncheckedEntries::new(self.config()));
        if !entries.is_empty() {
            for problem in self.check_entries(entries, registry, mcp) {
                tracing::warn!(target: "tools", "{problem}");
            }
        }
    }

    /// Every entry of the tool policy that these tools show to match nothing.
    pub(crate) fn unmatched_entries(&self, registry: &Registry, mcp: &McpTools) -> Vec<Problem> {
        self.check_entries(&mut UncheckedEntries::new(self.config()), registry, mcp)
    }

    fn check_entries(
        &self,
        entries: &mut UncheckedEntries,
        registry: &Registry,
        mcp: &McpTools,
    ) -> Vec<Problem> {
        let lacks_a_plugin = !self.plugins.refusals().is_empty();
        entries.check(&self.loaded, &KnownTools { registry, lacks_a_plugin, mcp })
    }

    /// The real paths of the configuration, the token, the plugins and the store.
    fn own_places(&self) -> &[PathBuf] {
        self.own_places.get_or_init(|| {
            let home = &self.home;
            let own = [home.token_file(), home.sessions(), home.plugin_data(""), home.media()];
            // A link counts both where it lies and where it leads.
            let real = |path: PathBuf| {
                let path = std::path::absolute(&path).unwrap_or(path);
                let folder = path.parent().and_then(|folder| dunce::canonicalize(folder).ok());
                let place = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
                [place, dunce::canonicalize(&path).ok()]
            };
            self.protected_paths().into_iter().chain(own).flat_map(real).flatten().collect()
        })
    }

    /// Refuses a workspace, given by its real path, that is the home or lies in Tackroom's own files.
    pub(crate) fn require_outside(&self, workspace: &Path) -> Result<(), Error> {
        let is_home = dunce::canonicalize(self.home.root()).is_ok_and(|home| home == workspace);
        if !is_home && !self.own_places().iter().any(|own| workspace.starts_with(own)) {
            return Ok(());
        }
        let problem = format!(
            "the workspace {} is a part of Tackroom's own files, which no tool may use; choose a \
             folder outside its home, plugins and store",
            workspace.display()
        );
        Err(Error::new(ErrorCode::UnsafeWorkspace, problem))
    }

    /// Refuses a workspace, given by its real path, that holds or lies in Tackroom's own files.
    pub(crate) fn require_apart(&self, workspace: &Path) -> Result<(), Error> {
        let overlaps = |own: &&PathBuf| own.starts_with(workspace) || workspace.starts_with(own);
        self.own_places().iter().find(overlaps).map_or(Ok(()), |own| {
            let (workspace, own) = (workspace.display(), own.display());
            let problem = format!(
                "the workspace {workspace} overlaps {own}, which is Tackroom's own; a server's \
                 workspace must be a folder apart from its configuration, token, plugins and store"
            );
            Err(Error::new(ErrorCode::UnsafeWorkspace, problem))
        })
    }

    /// Whether reading a protected file would give a key away.
    pub(crate) fn has_keys_on_disk(&self) -> bool {
        self.loaded.spells_out_a_key() || self.home.token_file().exists()
    }

    /// The registrations that `provider` needs, or all of them.
    pub(crate) async fn registry(self: &Arc<Self>, provider: Option<&str>) -> Arc<Registry> {
        fn scope(provider: Option<&str>) -> Scope<'_> {
            provider.map_or(Scope::All, Scope::Provider)
        }
        if let Some(ready) = self.plugins.registry_if_ready(scope(provider)) {
            return ready;
        }
        let provider = provider.map(str::to_owned);
        self.blocking(move |setup| setup.plugins.registry(scope(provider.as_deref()))).await
    }

    /// Runs work that may start plugins, away from the async threads and the runtime's own
    /// blocking pool.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let setup = Arc::clone(self);
        threads::run(move || work(&setup)).await
    }

    pub(crate) fn catalog(&self, registry: &Registry) -> Arc<Catalog> {
        Arc::clone(&self.cached_catalog(registry).catalog)
    }

    fn cached_catalog(&self, registry: &Registry) -> Arc<CachedCatalog> {
        let registered = registry.providers.iter();
        let providers: Vec<_> =
            registered.map(|it| (it.plugin.clone(), it.provider.id.clone())).collect();
        let mut catalogs = self.catalogs.lock();
        if let Some(cached) = catalogs.iter().find(|cached| cached.providers == providers) {
            return Arc::clone(cached);
        }
        let catalog = Arc::new(Catalog::new(self.config(), &registry.providers, &process_env));
        let cached = Arc::new(CachedCatalog { providers, catalog, secrets: OnceLock::new() });
        catalogs.push(Arc::clone(&cached));
        cached
    }

    /// The agent that is named, else the session's while it exists, else the default one.
    pub(crate) fn agent(
        &self,
        named: Option<&str>,
        session: Option<&SessionInfo>,
    ) -> Result<Agent, Error> {
        let remembered = session.filter(|_| named.is_none());
        let remembered = remembered.and_then(|info| self.config().agent(Some(&info.agent)).ok());
        Ok(remembered.map_or_else(|| self.config().agent(named), Ok)?)
    }

    /// The models that a turn may try, in order. The first is the one that is named, else the
    /// session's saved choice, else the agent's, else the one that the session last used, else the
    /// default model of a provider that has a key.
    pub(crate) async fn chain(
        self: &Arc<Self>,
        agent: &Agent,
        named: Option<&str>,
        session: Option<&SessionInfo>,
    ) -> Result<Vec<ModelRef>, Error> {
        let chosen = session.and_then(|info| info.chosen_model.as_ref());
        let last = session.map(|info| &info.model);
        let mut agent = agent.clone();
        agent.model = chosen.or(agent.model.as_ref()).or(last).cloned();

        // Only a bare model id, or the want of any, takes every plugin's providers to settle.
        let qualified = |text: &str| text.contains('/');
        let settled = match named {
            Some(text) => qualified(text),
            None => {
                agent.model.as_deref().is_some_and(qualified)
                    && agent.fallbacks.iter().all(|text| qualified(text))
            }
        };
        let registry = if settled { Arc::default() } else { self.registry(None).await };
        Ok(self.catalog(&registry).chain(&agent, named)?)
    }

    /// Selects the harness for a model, under the fail-closed rules for plugins.
    pub(crate) async fn route(
        self: &Arc<Self>,
        agent: &Agent,
        model: &ModelRef,
    ) -> Result<Route, Error> {
        let policy = selection::policy(self.config(), agent, model);
        let registry = self.registry_under(&policy.runtime, &model.provider).await;
        if let Some(unavailable) = self.plugins.unavailable(None) {
            return Err(unavailable.into());
        }
        let cached = self.cached_catalog(&registry);
        let not_loaded = |plugin: PluginStatus| ModelError::PluginNotLoaded {
            provider: model.provider.clone(),
            reason: plugin.to_string(),
        };
        // What was meant for a plugin's provider must not go to the vendor of the same id.
        if cached.catalog.is_replaceable(&model.provider)
            && let Some(plugin) = self.plugins.would_bring(&model.provider)
            && plugin.state == PluginState::Refused
        {
            return Err(not_loaded(plugin).into());
        }
        let mut resolved = match cached.catalog.resolve(model) {
            Ok(resolved) => resolved,
            // The error lists the known providers, which takes all the plugins.
            Err(_) => {
                self.catalog(&*self.registry(None).await).resolve(model).map_err(|error| {
                    self.plugins.would_bring(&model.provider).map_or(error, not_loaded)
                })?
            }
        };
        let selected = selection::select(&registry, &policy, &resolved, self.limits.supports);
        let selection = match selected.await {
            Ok(selection) => selection,
            Err(error) => return Err(self.blocking(|setup| setup.explain(error)).await.into()),
        };
        if let Some(unavailable) = self.plugins.unavailable(Some(&selection.harness)) {
            return Err(unavailable.into());
        }

        resolved.fit_window_to(&selection.harness);
        Ok(Route {
            restriction: tools::restriction(&registry, &selection.harness, &agent.tools),
            secrets: cached.secrets.get_or_init(|| self.secrets(&cached.catalog)).fork(),
            model: resolved,
            selection,
            registry,
        })
    }

    /// The registrations for a provider, with the harness that the policy names if that takes any.
    async fn registry_under(self: &Arc<Self>, policy: &Runtime, provider: &str) -> Arc<Registry> {
        let mut registry = self.registry(Some(provider)).await;
        if let Runtime::Named(id) = policy
            && registry.harness(id).is_none()
            && let Some(listed) = self.plugins.provider_to_reach(id)
            && let Some(entry) = self.registry(Some(listed)).await.harness(id)
        {
            let entry = HarnessEntry { providers: None, ..entry.clone() };
            Arc::make_mut(&mut registry).harnesses.push(entry);
        }
        registry
    }

    /// The keys of the configuration and of these providers.
    pub(crate) fn secrets(&self, catalog: &Catalog) -> Secrets {
        let mut secrets = self.loaded.secrets().clone();
        catalog.key_variables().for_each(|name| secrets.add_variable(name, &process_env));
        // A command may run in a shell that has a server's token.
        secrets.add_variable("TACKROOM_TOKEN", &process_env);
        let own = self.own_secrets.iter().map(String::as_str);
        Secrets::new(secrets.values.iter().map(|value| value.expose()).chain(own))
            .with_variables(secrets.variables)
    }

    /// Says why a harness that the policy names is not among the registered ones.
    fn explain(&self, mut error: SelectionError) -> SelectionError {
        if let Cause::NotRegistered { why, registered } = &mut *error.cause {
            registered.extend(self.plugins.harnesses_for_any_provider().cloned());
            registered.retain(|id| *id != error.harness);
            registered.sort();
            registered.dedup();
            match self.plugins.explain_harness(&error.harness) {
                Some(absence @ HarnessAbsence::OtherProviders { .. }) => {
                    *error.cause = Cause::Unsupported { reason: absence.to_string() };
                }
                absence => *why = absence.map(|absence| absence.to_string()),
            }
        }
        error
    }
}

impl Route {
    /// Whether a harness that has a login of its own would use that login.
    pub fn needs_login(&self) -> bool {
        !self.model.uses_key_on(&self.selection.harness) && !self.model.endpoint.custom
    }

    /// Explains a model that the built-in runtime got without an address for its provider. Either
    /// a variable should hold that address, or the provider's own harness declined the model.
    pub(crate) fn declined_message(&self) -> Option<String> {
        let Self { model, selection, registry, .. } = self;
        if selection.harness != BUILTIN || model.endpoint.base_url.is_some() {
            return None;
        }
        if let Some(variable) = model.address_variable {
            let model = &model.reference;
            return Some(format!(
                "nothing can run {model}: set {variable} to its server's address"
            ));
        }
        let owner =
            registry.providers.iter().find(|it| it.provider.id == model.reference.provider)?;
        let declined =
            selection.candidates.iter().filter(|it| it.plugin == owner.plugin && !it.supported);
        // A plugin may have several harnesses, of which one is named like the provider.
        let declined = declined.min_by_key(|it| it.id != owner.provider.id)?;
        Some(format!("nothing can run {}: {declined}", model.reference))
    }

    /// The selected harness, unless the turn must be refused on it.
    pub(crate) fn harness(&self) -> Result<&HarnessEntry, Error> {
        let entry = self.registry.harness(&self.selection.harness);
        let entry = entry.expect("the selection was made from this registry");
        match &self.restriction {
            Some(reason) if entry.info.native_tools == NativeTools::Always => {
                let (harness, plugin) = (&entry.info.id, &entry.plugin);
                let problem = format!(
                    "the harness {harness:?} of the plugin {plugin:?} cannot turn its own tools off, \
                     and this turn is restricted because {reason}. Choose another harness, or lift \
                     the restriction"
                );
                Err(Error::new(ErrorCode::HarnessUnsupported, problem))
            }
            _ => Ok(entry),
        }
    }
}
