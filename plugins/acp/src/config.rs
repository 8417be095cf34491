//! Reads the agents from the instance's `config`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::Program;
use tackroom_plugin_api::{Failure, NativeTools, PluginApi};
use uuid::Uuid;

use crate::agent::{Agent, HostFacts};
use crate::profile::{self, Profile};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    #[serde(default)]
    agents: BTreeMap<String, Map<String, Value>>,
    idle_timeout_seconds: Option<Value>,
    /// The host sets this, and nothing else, to run a plugin that has a manifest but no library.
    plugin: Option<ManifestPlugin>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    command: Option<String>,
    args: Option<Vec<String>>,
    native_tools: Option<NativeTools>,
    #[serde(default)]
    asks_before_tools: bool,
    #[serde(default)]
    reads_workspace_instructions: bool,
}

#[derive(Deserialize)]
struct ManifestPlugin {
    id: String,
    name: String,
    /// The plugin's private copy.
    folder: PathBuf,
    acp: Entry,
    /// The operator's `config` for that plugin.
    config: Value,
}

#[derive(Debug, thiserror::Error)]
enum Invalid {
    #[error("`agents` has the id `{0}` twice, in different letter case")]
    Duplicate(String),
    #[error(
        "`agents.{0}` needs a `command`, because it is none of the agents that have a profile: {ids}",
        ids = profile::IDS.join(", ")
    )]
    NoCommand(String),
    #[error(
        "`agents.{0}` needs `nativeTools`. Set it to \"none\" if the agent uses only the host's \
         tools, or to \"always\" if it has tools of its own"
    )]
    NoNativeTools(String),
    #[error(
        "`agents.{0}.nativeTools` is \"always\", but the profile of that agent turns its own tools \
         off. To run it with them, add it under another id"
    )]
    AlwaysWithProfile(String),
    #[error(
        "`agents.{0}.asksBeforeTools` is only for an agent whose `nativeTools` is \"always\". Guards \
         already see every call of any other agent, so remove it"
    )]
    AsksWithoutTools(String),
}

pub fn agents(api: &PluginApi) -> Result<Vec<Agent>, Failure> {
    let Config { agents, idle_timeout_seconds, plugin } = api.config()?;
    let host = HostFacts {
        version: api.host_version().to_owned(),
        relay_program: api.relay_program().map(Path::to_owned),
        password: Uuid::new_v4().simple().to_string(),
    };
    if let Some(plugin) = plugin {
        return Ok(vec![of_plugin(plugin, api.data_dir(), host)?]);
    }
    let mut entries = BTreeMap::new();
    for (spelling, entry) in agents {
        if entries.insert(spelling.to_ascii_lowercase(), entry).is_some() {
            return Err(Failure::harness(Invalid::Duplicate(spelling)));
        }
    }
    for id in profile::IDS {
        entries.entry((*id).to_owned()).or_default();
    }
    let agent = |(id, mut entry): (String, Map<String, Value>)| {
        entry.entry("idleTimeoutSeconds").or_insert(json!(idle_timeout_seconds));
        let data = api.data_dir().join(&id);
        of_entry(id, &entry.into(), data, host.clone())
    };
    entries.into_iter().map(agent).collect()
}

fn of_entry(id: String, entry: &Value, data: PathBuf, host: HostFacts) -> Result<Agent, Failure> {
    let Entry { command, args, native_tools, asks_before_tools, reads_workspace_instructions } =
        Entry::deserialize(entry)?;
    let profile = Profile::of(&id)?;
    let native_tools = match (&profile.command, command, native_tools) {
        (Some(_), _, Some(NativeTools::Always)) => Err(Invalid::AlwaysWithProfile(id.clone())),
        (Some(_), ..) => Ok(NativeTools::None),
        (None, None, _) => Err(Invalid::NoCommand(id.clone())),
        (None, _, stated) => stated.ok_or_else(|| Invalid::NoNativeTools(id.clone())),
    };
    let native_tools = native_tools.map_err(Failure::harness)?;
    if asks_before_tools && native_tools != NativeTools::Always {
        return Err(Failure::harness(Invalid::AsksWithoutTools(id)));
    }
    let key = format!("`plugins.entries.acp.config.agents.{id}.command`");
    let default_command = profile.command.as_deref().unwrap_or_default();
    Ok(Agent {
        label: profile.label.clone().unwrap_or_else(|| id.clone()),
        program: Program::deserialize(entry)?.with_default_command(default_command),
        args: args.unwrap_or_default(),
        native_tools,
        asks_before_tools,
        // A profile hides the workspace from its agent.
        reads_workspace_instructions: reads_workspace_instructions && profile.command.is_none(),
        plugin_folder: None,
        plugin_env: BTreeMap::new(),
        install_hint: match &profile.install {
            Some(install) => format!("Install it with `{install}`, or set {key}"),
            None => format!("Check {key}"),
        },
        id,
        profile,
        data,
        host,
    })
}

fn of_plugin(plugin: ManifestPlugin, data: &Path, host: HostFacts) -> Result<Agent, Failure> {
    let ManifestPlugin { id, name, folder, acp, config } = plugin;
    let command = acp.command.unwrap_or_default();
    let is_path = Path::new(&command).components().count() > 1 && !command.starts_with('~');
    let in_folder = folder.join(&command);
    let command = if is_path || in_folder.is_file() { in_folder } else { command.into() };
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let absolute = |argument: String| {
        let path = Path::new(&argument);
        // A word such as `run` may be a subcommand, although a folder has that name.
        let is_file =
            path.components().all(|it| it != Component::ParentDir) && folder.join(path).is_file();
        if is_file { text(&folder.join(path)) } else { argument }
    };
    Ok(Agent {
        label: name,
        profile: Profile::generic()?,
        program: Program::default().with_default_command(&text(&command)),
        args: acp.args.into_iter().flatten().map(absolute).collect(),
        native_tools: acp.native_tools.unwrap_or(NativeTools::Always),
        asks_before_tools: acp.asks_before_tools,
        reads_workspace_instructions: acp.reads_workspace_instructions,
        plugin_env: [
            ("TACKROOM_PLUGIN_CONFIG", config.to_string()),
            ("TACKROOM_PLUGIN_DIR", text(&folder)),
            ("TACKROOM_PLUGIN_DATA", text(data)),
            // Python would write into the private copy, whose files must stay as they were hashed.
            ("PYTHONDONTWRITEBYTECODE", "1".to_owned()),
        ]
        .into(),
        install_hint: format!(
            "Install it, or check `acp.command` in the manifest of the plugin `{id}`"
        ),
        plugin_folder: Some(folder),
        data: data.to_owned(),
        id,
        host,
    })
}
