//! What became of each plugin.

use tackroom_plugin_api::LinkedPlugin;

use crate::host::{Host, bundled};
use crate::plugins::{Manifest, PluginDetails, PluginStatus, is_reserved_id};

impl Host {
    /// Every plugin with its state, in order of id. It starts all that are admitted.
    pub async fn plugins(&self) -> Vec<PluginStatus> {
        self.setup().blocking(|setup| setup.plugins.list()).await
    }

    /// One plugin's manifest, hash and registrations, if a plugin has this id. It starts all
    /// plugins that are admitted.
    pub async fn plugin(&self, id: &str) -> Option<PluginDetails> {
        let id = id.to_owned();
        self.setup().blocking(move |setup| setup.plugins.inspect(&id)).await
    }

    /// The plugins that have been refused so far, and those whose replacement was refused. It
    /// starts no plugin, so one that would fail at its start may not be among them yet.
    pub fn refused_plugins(&self) -> Vec<PluginStatus> {
        self.setup().plugins.refusals()
    }
}

/// The plugin with this id that is linked into the `tackroom` program.
pub(crate) fn bundled_plugin(id: &str) -> Option<&'static LinkedPlugin> {
    let mut linked = bundled().into_iter().map(|bundled| bundled.plugin);
    linked.find(|plugin| Manifest::parse(plugin.manifest()).is_ok_and(|it| it.id == id))
}

/// Whether a new plugin and harness with this id would be refused, or would replace a bundled one.
pub(crate) fn is_own_plugin_id(id: &str) -> bool {
    let mut manifests = bundled().into_iter().flat_map(|it| Manifest::parse(it.plugin.manifest()));
    is_reserved_id(id) || manifests.any(|it| it.id == id || it.harnesses.iter().any(|it| it == id))
}
