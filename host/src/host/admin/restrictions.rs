//! Which plugins turn off which harnesses' own tools.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tackroom_plugin_api::NativeTools;

use crate::host::Host;
use crate::tools::restricting_plugins;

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
        let registry = self.setup().registry(None).await;
        let mut by_plugin = BTreeMap::<_, Restriction>::new();
        let harnesses = registry.harnesses.iter().map(|entry| &entry.info);
        for harness in harnesses.filter(|info| info.native_tools != NativeTools::None) {
            for (plugin, _) in restricting_plugins(&registry, &harness.id) {
                let Restriction { switched_off, refused, .. } =
                    by_plugin.entry(plugin).or_default();
                let list = if harness.native_tools == NativeTools::Always {
                    refused
                } else {
                    switched_off
                };
                list.push(harness.id.clone());
                list.dedup();
            }
        }
        let named = |(plugin, rest): (&str, _)| Restriction { plugin: plugin.to_owned(), ..rest };
        by_plugin.into_iter().map(named).collect()
    }

    /// What a plugin that has just been enabled does to native tools. If the plugin could restrict
    /// any, this reloads the host to find out.
    pub async fn restriction_after_reload(&self, plugin: &str) -> Option<Restriction> {
        self.setup().plugins.manifest(plugin).filter(|manifest| manifest.needs_enabling())?;
        self.reload().await;
        self.restrictions().await.into_iter().find(|restriction| restriction.plugin == plugin)
    }
}
