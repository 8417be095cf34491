//! Decides which plugins may run, from their manifests and the configuration alone.

use std::cmp::Reverse;
use std::sync::OnceLock;

use super::discover::{Content, Found, Source};
use super::plugin::{Admitted, Plugin, Program};
use super::{Bundled, Manifest, Refusal, acp, manifest};
use crate::config::{PluginEntry, PluginsConfig};

/// Returns every plugin in order of id. If several share an id, the one that wins comes first.
pub(super) fn admit(config: &PluginsConfig, found: Vec<Found>, bundled: &[Bundled]) -> Vec<Plugin> {
    let mut plugins: Vec<_> = found
        .into_iter()
        .map(|Found { source, content, trust }| {
            let text = content.as_ref().map(Content::text).unwrap_or_default();
            let program = trust.and(content).and_then(|it| program(&source, it, bundled));
            evaluate(config, Some(source), &text, program, true)
        })
        .collect();
    for Bundled { plugin, on_by_default } in bundled {
        let linked = Ok(Program::Linked(plugin));
        let plugin = evaluate(config, None, plugin.manifest(), linked, *on_by_default);
        if plugin.id.is_none() || plugins.iter().all(|installed| installed.id != plugin.id) {
            plugins.push(plugin);
        }
    }
    plugins.sort_by_cached_key(|plugin| {
        let place = plugin.file().map(|file| (file.components().count(), file.to_owned()));
        let usable = (plugin.id.is_none(), plugin.admission.is_err());
        (plugin.label(), usable, Reverse(plugin.version.clone()), place)
    });
    for same_id_group in plugins.chunk_by_mut(|a, b| a.id == b.id) {
        let Some((winner, losers)) = same_id_group.split_first_mut() else { continue };
        for loser in losers.iter_mut().filter(|loser| loser.admission.is_ok()) {
            let (winner, described) = (winner.describe(), loser.describe());
            loser.admission = Err(Refusal::DuplicateId { winner, loser: described });
        }
    }
    plugins
}

/// The code of an installed plugin.
fn program(source: &Source, content: Content, bundled: &[Bundled]) -> Result<Program, Refusal> {
    let (source, manifest) = (source.clone(), content.text());
    match content {
        Content::Acp(_) => Ok(Program::Acp { source, manifest, driver: acp::driver(bundled)? }),
        // Another ABI may use another entry symbol, so report the version before the symbol.
        Content::Library(library) => match Manifest::parse(&manifest) {
            Err(other @ Refusal::AbiMismatch(_)) => Err(other),
            _ => Ok(Program::Library { source, manifest, entry: library.entry? }),
        },
    }
}

/// Evaluates the code that a plugin is running under a new configuration. It does not read the
/// plugin's file, which may have changed.
pub(super) fn readmit(config: &PluginsConfig, plugin: &Plugin) -> Option<Plugin> {
    let program = &plugin.admission.as_ref().ok()?.program;
    let text = match program {
        Program::Linked(linked) => linked.manifest(),
        Program::Library { manifest, .. } | Program::Acp { manifest, .. } => manifest,
    };
    Some(evaluate(config, plugin.source.clone(), text, Ok(program.clone()), true))
}

fn evaluate(
    config: &PluginsConfig,
    source: Option<Source>,
    text: &str,
    program: Result<Program, Refusal>,
    on_by_default: bool,
) -> Plugin {
    let is_acp = source.as_ref().is_some_and(Source::is_acp);
    let parsed = if is_acp { Manifest::parse_acp(text) } else { Manifest::parse(text) };
    let (id, version) = match &parsed {
        Ok(manifest) => (Some(manifest.id.clone()), Some(manifest.version.clone())),
        Err(_) => manifest::identity(text),
    };
    let entry = id.as_deref().and_then(|id| entry(config, id));
    let parsed = parsed.map(|it| it.with_ids_of(entry.and_then(|entry| entry.config.as_ref())));
    let manifest = parsed.as_ref().ok().cloned();
    let enabled = entry.and_then(|entry| entry.enabled);
    let admission = permit(config, id.as_deref(), enabled, on_by_default).and_then(|()| {
        let (program, manifest) = (program?, parsed?);
        manifest.check_host()?;
        let pin = entry.and_then(|entry| entry.sha256.as_deref()).map(str::to_ascii_lowercase);
        if pin.is_some() && source.is_none() {
            return Err(Refusal::PinWithoutFile);
        }
        let config = entry.and_then(|entry| entry.config.clone()).filter(|value| !value.is_null());
        Ok(Admitted {
            inactive: manifest.needs_enabling() && source.is_some() && enabled != Some(true),
            config: config.unwrap_or_else(|| serde_json::Map::new().into()),
            manifest,
            program,
            pin,
            isolation: entry.and_then(|entry| entry.isolation),
        })
    });
    Plugin {
        id,
        version,
        manifest,
        source,
        admission,
        started: OnceLock::new(),
        lost: OnceLock::new(),
        outdated: None,
    }
}

fn permit(
    config: &PluginsConfig,
    id: Option<&str>,
    enabled: Option<bool>,
    on_by_default: bool,
) -> Result<(), Refusal> {
    if !config.enabled {
        return Err(Refusal::AllOff);
    }
    // Without an id the manifest is invalid, and the caller reports that instead.
    let Some(id) = id else { return Ok(()) };
    let lists = |ids: &[String]| ids.iter().any(|listed| same_id(listed, id));
    match enabled {
        _ if lists(&config.deny) => Err(Refusal::Denied),
        _ if config.allow.as_deref().is_some_and(|allow| !lists(allow)) => Err(Refusal::NotAllowed),
        Some(false) => Err(Refusal::Disabled(id.to_owned())),
        None if !on_by_default => Err(Refusal::OffByDefault(id.to_owned())),
        _ => Ok(()),
    }
}

fn entry<'a>(config: &'a PluginsConfig, id: &str) -> Option<&'a PluginEntry> {
    config.entries.iter().find(|(key, _)| same_id(key, id)).map(|(_, entry)| entry)
}

pub(super) fn same_id(spelling: &str, id: &str) -> bool {
    spelling.trim().eq_ignore_ascii_case(id)
}
