//! Which plugins turn off which harnesses' own tools.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tackroom_plugin_api::NativeTools;

use crate::config::fold_id;
use crate::host::Host;
use crate::plugins::{Manifest, Scope};
use crate::tools::restricting_plugins;
use crate::turn::setup::Setup;
use crate::types::Error;
use crate::types::registry::Registry;

/// A plugin whose middleware or guard turns native tools off. It displays as whole sentences.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Restriction {
    /// The plugin's id.
    pub plugin: String,
    /// The harnesses that run with the host's tools in place of their own.
    pub switched_off: Vec<String>,
    /// The harnesses that cannot turn their own tools off, so that their turns are refused.
    pub refused: Vec<String>,
}

impl fmt::Display for Restriction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plugin, switched_off, refused } = self;
        write!(f, "the plugin {plugin:?} turns native tools off, because it could not check them")?;
        if !switched_off.is_empty() {
            write!(
                f,
                ". These harnesses use the host's tools instead: {}",
                switched_off.join(", ")
            )?;
        }
        if !refused.is_empty() {
            write!(f, ". These cannot, so their turns fail: {}", refused.join(", "))?;
        }
        Ok(())
    }
}

impl Host {
    /// The plugins that turn native tools off, in order of id. It starts every plugin.
    pub async fn restrictions(&self) -> Vec<Restriction> {
        restrictions(&*self.setup().registry(None).await)
    }

    /// Tries a plugin as if it were enabled, and says what it would do to native tools. It changes
    /// nothing, and starts plugins only for one that has middleware or hooks.
    ///
    /// It fails if that plugin does not start, because turns would then fail too.
    pub async fn try_enabling(&self, id: &str) -> Result<Option<Restriction>, Error> {
        let (host, id) = (self.clone(), fold_id(id));
        let trial = move |setup: &Setup| {
            if !setup.plugins.manifest(&id).is_some_and(Manifest::needs_enabling) {
                return Ok(None);
            }
            let mut loaded = setup.loaded.clone();
            loaded.config.plugins.entries.entry(id.clone()).or_default().enabled = Some(true);
            let plugins = host.0.reloader.trial_plugins(&loaded);
            let all = restrictions(&plugins.registry(Scope::All));
            let checked = plugins.check_runs(&id);
            plugins.shutdown();
            checked?;
            Ok(all.into_iter().find(|restriction| restriction.plugin == id))
        };
        self.setup().blocking(trial).await
    }
}

fn restrictions(registry: &Registry) -> Vec<Restriction> {
    let mut by_plugin = BTreeMap::<_, Restriction>::new();
    let harnesses = registry.harnesses.iter().map(|entry| &entry.info);
    for harness in harnesses.filter(|info| info.native_tools != NativeTools::None) {
        for (plugin, _) in restricting_plugins(registry, &harness.id) {
            let Restriction { switched_off, refused, .. } = by_plugin.entry(plugin).or_default();
            let is_refused = harness.native_tools == NativeTools::Always;
            let list = if is_refused { refused } else { switched_off };
            list.push(harness.id.clone());
            list.dedup();
        }
    }
    let named = |(plugin, rest): (&str, _)| Restriction { plugin: plugin.to_owned(), ..rest };
    by_plugin.into_iter().map(named).collect()
}
