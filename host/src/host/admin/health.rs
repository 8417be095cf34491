//! Whether the host runs as its files say, and which settings have no effect.

use futures_util::future::OptionFuture;

use crate::config::Problem;
use crate::host::Host;
use crate::turn::selection::policy_entries;
use crate::types::Error;
use crate::types::registry::Registry;

/// The state of a running host, for readiness probes and metrics.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// A sentence for each refused plugin, and for a configuration that a reload rejected.
    pub problems: Vec<String>,
    /// How often the host has reloaded.
    pub reloads: u64,
    /// The ids of the plugins that have `enabled: true` but are missing or refused, and of those
    /// whose worker cannot be restarted.
    pub unavailable_plugins: Vec<String>,
    /// For each plugin in a worker, its id and the number of restarts since it was loaded.
    pub worker_restarts: Vec<(String, u64)>,
}

impl Host {
    /// What the host knows of its own state. It starts no plugin.
    pub fn health(&self) -> Health {
        let setup = self.setup();
        Health {
            problems: setup.problems(),
            reloads: setup.generation,
            unavailable_plugins: setup.plugins.missing_required(),
            worker_restarts: setup.plugins.restarts(),
        }
    }

    /// Fails if the store is a database that cannot take a turn just now. It answers within about
    /// two seconds.
    pub async fn check_store(&self) -> Result<(), Error> {
        let checking = self.store().shared().map(|shared| shared.check());
        Ok(OptionFuture::from(checking).await.unwrap_or(Ok(()))?)
    }

    /// The settings that the configuration accepts and ignores, or reads otherwise than they look.
    pub fn config_warnings(&self) -> Vec<Problem> {
        self.setup().loaded.all_warnings().cloned().collect()
    }

    /// The runtime policies that no model can match, such as one for an unknown provider.
    ///
    /// If there seem to be any, it starts every plugin, because a plugin may bring the provider.
    pub async fn ineffective_policies(&self) -> Vec<Problem> {
        let setup = self.setup();
        let problems = |registry: &Registry| -> Vec<_> {
            let entries = policy_entries(setup.config(), &setup.catalog(registry)).into_iter();
            let ineffective = entries.filter_map(|entry| Some((entry.rule, entry.ineffective?)));
            ineffective
                .map(|(rule, why)| setup.loaded.problem(&rule, why.to_string(), why.remedy()))
                .collect()
        };
        if problems(&Registry::default()).is_empty() {
            return Vec::new();
        }
        problems(&*setup.registry(None).await)
    }
}
