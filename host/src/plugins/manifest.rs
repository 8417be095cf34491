//! What a plugin says about itself before any of its code runs.

use std::path::{Component, Path};

use schemars::JsonSchema;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_abi::{HOST_TABLES, HooksTable, TACKROOM_ABI_MAJOR, Table as _};

use super::Refusal;
use super::listing::Layout;
use crate::types::registry::runtime_id;

/// The most bytes that a manifest may have.
pub(super) const MAX_BYTES: u64 = 256 * 1024;

/// A valid manifest, with every id normalized.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// What the configuration calls the plugin.
    pub id: String,
    /// A name for people.
    pub name: String,
    /// The plugin's own version.
    pub version: Version,
    /// What it does.
    pub description: String,
    /// The ABI that it was built for. An ACP plugin has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub abi: String,
    /// The program of an ACP plugin. A library has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acp: Option<AcpProgram>,
    /// The host versions that it works with.
    #[schemars(with = "Option<String>")]
    pub host: Option<VersionReq>,
    /// The host's tables that it cannot work without.
    pub requires: Vec<String>,
    /// The harnesses that it says it brings.
    pub harnesses: Vec<String>,
    /// The only providers that it is started for; absent for all.
    pub providers: Option<Vec<String>>,
    /// Whether `providers` is ignored when a policy names one of the plugin's harnesses.
    pub any_provider_when_named: bool,
    /// The key of its configuration under which each entry is one more harness and provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids_from_config: Option<String>,
    /// The JSON Schema of its configuration.
    pub config_schema: Option<Value>,
    /// What it promises beyond harnesses.
    pub contracts: Contracts,
}

/// The `contracts` of a manifest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct Contracts {
    /// The runtimes that its middleware runs for, or `*`. A plugin with hooks always has `*`.
    #[serde(rename = "agentToolResultMiddleware")]
    pub middleware: Vec<String>,
}

/// How to start a program that speaks the Agent Client Protocol.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AcpProgram {
    /// A file in the plugin's folder, or a program on `PATH`.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// `always` if the program has tools of its own, and otherwise `none`.
    pub native_tools: String,
    /// Whether it asks permission before every call of its own tools, so that guards see them.
    pub asks_before_tools: bool,
    /// Whether it reads the workspace's `AGENTS.md` or `CLAUDE.md` by itself.
    pub reads_workspace_instructions: bool,
}

impl AcpProgram {
    const KEYS: [&str; 5] =
        ["command", "args", "nativeTools", "asksBeforeTools", "readsWorkspaceInstructions"];

    fn parse(manifest: &Value) -> Result<Self, Refusal> {
        if let Some(key) = Self::KEYS.iter().find(|key| manifest.get(key).is_some()) {
            return Err(bad(format!("`{key}` belongs inside `acp`")));
        }
        let acp = &manifest["acp"];
        let Some(members) = acp.as_object() else {
            return Err(bad(
                "`acp` must say how to start the program, as in `\"acp\": {\"command\": \
                 \"python3\", \"args\": [\"agent.py\"], \"nativeTools\": \"none\"}`",
            ));
        };
        if let Some(key) = members.keys().find(|key| !Self::KEYS.contains(&key.as_str())) {
            return Err(bad(format!(
                "`acp` has the unknown key {key:.80?}; its keys are `command`, `args`, \
                 `nativeTools`, `asksBeforeTools` and `readsWorkspaceInstructions`"
            )));
        }
        let command = acp["command"].as_str().filter(|command| !command.trim().is_empty());
        let command = command.ok_or_else(|| {
            bad("`acp.command` must be a string that names one program; put its arguments in \
                 `acp.args`")
        })?;
        let args = field(acp, "args").map_err(|_| bad("`acp.args` must be a list of strings"))?;
        let args: Vec<String> = args.unwrap_or_default();
        check_path("command", command)?;
        for argument in &args {
            let option = argument.split_once('=').filter(|_| argument.starts_with('-'));
            check_path("args", option.map_or(argument.as_str(), |(_, value)| value))?;
        }
        let Some(native_tools @ ("none" | "always")) = acp["nativeTools"].as_str() else {
            return Err(bad(
                "`acp.nativeTools` must be \"none\" if the program acts only through the host's \
                 tools, or \"always\" if it has tools of its own",
            ));
        };
        let flag = |key: &str| {
            let flag =
                field(acp, key).map_err(|_| bad(format!("`acp.{key}` must be true or false")));
            flag.map(Option::unwrap_or_default)
        };
        let (asks_before_tools, reads_workspace_instructions) =
            (flag("asksBeforeTools")?, flag("readsWorkspaceInstructions")?);
        if asks_before_tools && native_tools == "none" {
            return Err(bad(
                "`acp.asksBeforeTools` is only for a program whose `nativeTools` is \"always\". \
                 Guards already see every call of any other program, so remove it",
            ));
        }
        let (command, native_tools) = (command.to_owned(), native_tools.to_owned());
        Ok(Self { command, args, native_tools, asks_before_tools, reads_workspace_instructions })
    }
}

/// Refuses a relative path that leads to a file which the private copy does not hold.
fn check_path(key: &str, text: &str) -> Result<(), Refusal> {
    let path = Path::new(text);
    if path.has_root() || path.starts_with("~") || text.contains("://") {
        return Ok(());
    }
    // Even `a/../b` can leave the folder, because `a` may be a link.
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(bad(format!(
            "`acp.{key}` has the path {text:?}, and `..` can lead out of the plugin's folder; put \
             the file in that folder, and name it without `..`"
        )));
    }
    match path.parent().into_iter().flatten().find(|name| Layout::Acp.leaves_out(name)) {
        Some(folder) => Err(bad(format!(
            "`acp.{key}` has the path {text:?}, but the folder {folder:?} is never copied with a \
             plugin; put the dependencies in `vendor/`, as `python3 -m pip install --target vendor` \
             does, and use an interpreter on `PATH` or at an absolute path"
        ))),
        None => Ok(()),
    }
}

impl Manifest {
    /// Reads the JSON of a library's manifest.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let json = document(text)?;
        // Another ABI may shape everything else differently, so it is looked at first.
        let abi = match &json["abi"] {
            Value::String(abi) => abi.clone(),
            Value::Number(abi) => abi.to_string(),
            _ => String::new(),
        };
        check_abi(&abi)?;
        Self::from_fields(&json, abi)
    }

    /// Reads the JSON of an ACP plugin's manifest. The plugin's id is its one harness and provider.
    pub fn parse_acp(text: &str) -> Result<Self, Refusal> {
        let json = document(text)?;
        let library_only = ["abi", "requires", "idsFromConfig"];
        if let Some(key) = library_only.iter().find(|key| json.get(key).is_some()) {
            return Err(bad(format!("`{key}` is only for a plugin that is a library; remove it")));
        }
        let manifest = Self::from_fields(&json, String::new())?;
        // A newer host may know more keys in `acp`, so the need for one is the better reason.
        let acp =
            AcpProgram::parse(&json).or_else(|wrong| manifest.check_host().and(Err(wrong)))?;
        if !manifest.contracts.middleware.is_empty() {
            return Err(bad("only a library can bring middleware; remove `contracts`"));
        }
        let id = &manifest.id;
        let providers = manifest.providers.as_deref().unwrap_or_default();
        for (key, ids) in [("harnesses", &*manifest.harnesses), ("providers", providers)] {
            if ids.iter().any(|listed| listed != id) {
                return Err(bad(format!(
                    "`{key}` can list only the plugin's own id, {id:?}; remove the key"
                )));
            }
        }
        Ok(Self {
            acp: Some(acp),
            harnesses: vec![id.clone()],
            providers: Some(vec![id.clone()]),
            any_provider_when_named: field(&json, "anyProviderWhenNamed")?.unwrap_or(true),
            ..manifest
        })
    }

    /// Reads the fields that both kinds of manifest have.
    fn from_fields(json: &Value, abi: String) -> Result<Self, Refusal> {
        let list =
            |from: &Value, key| field::<Vec<String>>(from, key).map(Option::unwrap_or_default);
        let ids = |key| -> Result<Vec<String>, Refusal> {
            list(json, key)?.iter().map(|spelling| id(key, spelling)).collect()
        };
        let contracts = field(json, "contracts")?.map(Value::Object).unwrap_or_default();
        let middleware = list(&contracts, "agentToolResultMiddleware")?
            .iter()
            .map(|spelling| match runtime_id(spelling) {
                any if any == "*" => Ok(any),
                runtime => id("agentToolResultMiddleware", &runtime),
            })
            .collect::<Result<Vec<_>, _>>()?;
        let requires = list(json, "requires")?;
        if lists_hooks(&requires) && !middleware.iter().any(|runtime| runtime == "*") {
            return Err(bad("a plugin that requires \"hooks/1\" must also have `\"contracts\": \
                 {\"agentToolResultMiddleware\": [\"*\"]}`. Without that, a host of ABI 1.0 would \
                 run turns without its hooks"));
        }
        let providers = Some(ids("providers")?).filter(|providers| !providers.is_empty());
        if providers.is_some() && !middleware.is_empty() {
            return Err(bad(
                "a plugin with middleware or hooks must always run, so it cannot list `providers`",
            ));
        }
        Ok(Self {
            id: id("id", &required::<String>(json, "id")?)?,
            name: required(json, "name")?,
            version: required(json, "version")?,
            description: required(json, "description")?,
            abi,
            acp: None,
            host: field(json, "host")?,
            requires,
            harnesses: ids("harnesses")?,
            providers,
            any_provider_when_named: field(json, "anyProviderWhenNamed")?.unwrap_or_default(),
            ids_from_config: field(json, "idsFromConfig")?,
            config_schema: field(json, "configSchema")?,
            contracts: Contracts { middleware },
        })
    }

    /// Adds the ids that the plugin's `config` brings to `harnesses` and `providers`.
    pub(super) fn with_ids_of(mut self, config: Option<&Value>) -> Self {
        let entries = self.ids_from_config.as_ref().and_then(|key| config?[key].as_object());
        let ids = entries.into_iter().flatten().flat_map(|(spelling, _)| id("id", spelling));
        for id in Vec::from_iter(ids) {
            for list in [&mut self.harnesses].into_iter().chain(&mut self.providers) {
                list.extend((!list.contains(&id)).then(|| id.clone()));
            }
        }
        self
    }

    /// Whether the plugin may register guards and prompt hooks.
    pub fn declares_hooks(&self) -> bool {
        lists_hooks(&self.requires)
    }

    /// Whether the plugin has middleware or hooks, which wait for `enabled: true` if it is installed.
    pub fn needs_enabling(&self) -> bool {
        !self.contracts.middleware.is_empty()
    }

    /// Checks the tables that the plugin requires, and the range of host versions.
    pub fn check_host(&self) -> Result<(), Refusal> {
        check_host(&self.requires, self.host.as_ref())
    }
}

/// Refuses any ABI but one with this host's major version.
pub(super) fn check_abi(abi: &str) -> Result<(), Refusal> {
    let numbers: Result<Vec<u32>, _> = abi.split('.').map(str::parse).collect();
    match numbers.as_deref() {
        Ok([TACKROOM_ABI_MAJOR, ..]) => Ok(()),
        Ok(_) => Err(Refusal::AbiMismatch(abi.to_owned())),
        Err(_) => Err(bad("`abi` must be a version such as \"1.0\"")),
    }
}

pub(super) fn check_host(requires: &[String], hosts: Option<&VersionReq>) -> Result<(), Refusal> {
    let has = |name: &String| HOST_TABLES.iter().any(|table| table.to_bytes() == name.as_bytes());
    if let Some(table) = requires.iter().find(|name| !has(name)) {
        return Err(Refusal::MissingTable(table.clone()));
    }
    // A range never matches a pre-release, so the host counts as the release that it precedes.
    let part = |digits: &str| digits.parse().unwrap_or_default();
    let host = Version::new(
        part(env!("CARGO_PKG_VERSION_MAJOR")),
        part(env!("CARGO_PKG_VERSION_MINOR")),
        part(env!("CARGO_PKG_VERSION_PATCH")),
    );
    match hosts {
        Some(needs) if !needs.matches(&host) => {
            Err(Refusal::HostMismatch { needs: needs.clone(), host })
        }
        _ => Ok(()),
    }
}

fn lists_hooks(tables: &[String]) -> bool {
    tables.iter().any(|name| name.as_bytes() == HooksTable::NAME.to_bytes())
}

/// The id and version in a manifest that may be invalid otherwise, so that a refusal has a name.
pub(super) fn identity(text: &str) -> (Option<String>, Option<Version>) {
    let json = document(text).unwrap_or_default();
    let named = json["id"].as_str().and_then(|spelling| id("id", spelling).ok());
    (named, required(&json, "version").ok())
}

fn document(text: &str) -> Result<Value, Refusal> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map(Value::Object)
        .map_err(|error| bad(format!("it is not a JSON object: {error}")))
}

fn field<'a, T: Deserialize<'a>>(json: &'a Value, key: &str) -> Result<Option<T>, Refusal> {
    Option::deserialize(&json[key]).map_err(|error| bad(format!("`{key}`: {error}")))
}

fn required<'a, T: Deserialize<'a>>(json: &'a Value, key: &str) -> Result<T, Refusal> {
    field(json, key)?.ok_or_else(|| bad(format!("`{key}` is missing")))
}

/// Ids become folder names and command arguments, hence the narrow alphabet.
pub(super) fn id(key: &str, spelling: &str) -> Result<String, Refusal> {
    let id = spelling.trim().to_ascii_lowercase();
    let valid = id.len() <= 64
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    valid.then_some(id).ok_or_else(|| {
        bad(format!(
            "`{key}`: {spelling:?} is not an id: up to 64 letters, digits, `.`, `_` and `-`, \
             beginning with a letter or digit"
        ))
    })
}

fn bad(problem: impl Into<String>) -> Refusal {
    Refusal::BadManifest(problem.into())
}
