//! What an instance registered, and the rules that it must meet.

use std::collections::HashSet;
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use tackroom_plugin_api::{HarnessInfo, Provider, ToolSpec};

use super::StartError;
use super::adapters::{Answer, Object, PluginHarness, PluginTool};
use super::link::Link;
use crate::types::registry::{
    HarnessEntry, HookEntry, MiddlewareEntry, ProviderEntry, Registry, ToolEntry,
};

/// The longest id or tool name. Model APIs allow no longer tool names.
const MAX_NAME: usize = 64;

/// An instance's registrations, each kind in the order they were made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Registrations {
    pub harnesses: Vec<HarnessInfo>,
    pub providers: Vec<Provider>,
    pub middleware: Vec<MiddlewareInfo>,
    pub tools: Vec<ToolSpec>,
    pub guards: usize,
    pub prompt_hooks: usize,
    pub end_hooks: usize,
    /// The provider of each live model list.
    pub model_lists: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MiddlewareInfo {
    pub tools: Vec<String>,
}

impl Registrations {
    pub fn into_registry(self, plugin: &str, link: &Arc<dyn Link>) -> Result<Registry, StartError> {
        let object = |index| Object { link: Arc::clone(link), index };
        let mut names = Names::default();
        let mut registry = Registry::default();
        for (index, mut info) in self.harnesses.into_iter().enumerate() {
            info.id = names.claim("harness id", info.id.trim().to_lowercase())?;
            let harness = Arc::new(PluginHarness(object(index), info.clone()));
            let plugin = plugin.to_owned();
            registry.harnesses.push(HarnessEntry { plugin, info, providers: None, harness });
        }
        for mut provider in self.providers {
            provider.id = names.claim("provider id", provider.id.trim().to_lowercase())?;
            let plugin = plugin.to_owned();
            registry.providers.push(ProviderEntry { plugin, provider, list_models: None });
        }
        for (index, provider) in self.model_lists.into_iter().enumerate() {
            let id = names.claim("provider of a model list", provider.trim().to_lowercase())?;
            let Some(entry) = registry.providers.iter_mut().find(|it| it.provider.id == id) else {
                return Err(StartError::Registration(format!(
                    "it has a model list for the provider {id:?}, which it does not register"
                )));
            };
            let list = object(index);
            entry.list_models = Some(Arc::new(move |()| list.list_models()));
        }
        for (index, info) in self.middleware.into_iter().enumerate() {
            registry.middleware.push(MiddlewareEntry {
                plugin: plugin.to_owned(),
                runtimes: Vec::new(),
                tools: matcher(&info.tools)
                    .map_err(|error| StartError::Registration(error.to_string()))?,
                filter: Arc::new(object(index)),
            });
        }
        for (index, mut spec) in self.tools.into_iter().enumerate() {
            spec.name = names.claim("tool name", spec.name)?;
            if spec.input_schema.is_null() {
                spec.input_schema = serde_json::json!({ "type": "object", "properties": {} });
            }
            let tool = Arc::new(PluginTool(object(index), spec.clone()));
            registry.tools.push(ToolEntry { plugin: plugin.to_owned(), spec, tool });
        }
        let objects = |count| (0..count).map(object);
        registry.guards = hooks(plugin, objects(self.guards), Object::before_tool_call);
        registry.prompt_hooks = hooks(plugin, objects(self.prompt_hooks), Object::before_prompt);
        registry.end_hooks = hooks(plugin, objects(self.end_hooks), Object::agent_end);
        Ok(registry)
    }
}

fn hooks<In: 'static, Out: 'static>(
    plugin: &str,
    objects: impl Iterator<Item = Object>,
    call: fn(&Object, &In) -> Answer<Out>,
) -> Vec<HookEntry<In, Out>> {
    let entry = |object| HookEntry {
        plugin: plugin.to_owned(),
        hook: Arc::new(move |input: &In| call(&object, input)),
    };
    objects.map(entry).collect()
}

fn matcher(globs: &[String]) -> Result<Option<GlobSet>, globset::Error> {
    if globs.is_empty() {
        return Ok(None);
    }
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        set.add(GlobBuilder::new(glob).case_insensitive(true).build()?);
    }
    set.build().map(Some)
}

#[derive(Default)]
struct Names(HashSet<(&'static str, String)>);

impl Names {
    fn claim(&mut self, kind: &'static str, name: String) -> Result<String, StartError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if name.is_empty() || name.len() > MAX_NAME || !name.chars().all(allowed) {
            return Err(StartError::Registration(format!(
                "a {kind} has 1 to {MAX_NAME} letters, digits, `.`, `_` or `-`, and {name:.80?} does not"
            )));
        }
        if !self.0.insert((kind, name.clone())) {
            return Err(StartError::Registration(format!("the {kind} {name:?} is used twice")));
        }
        Ok(name)
    }
}
