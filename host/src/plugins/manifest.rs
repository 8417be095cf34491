//! What a plugin says about itself before any of its code runs.

use schemars::JsonSchema;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_abi::TACKROOM_ABI_MAJOR;

use super::Refusal;
use crate::types::registry::runtime_id;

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
    /// The ABI that it was built for.
    pub abi: String,
    /// The host versions that it works with.
    #[schemars(with = "Option<String>")]
    pub host: Option<VersionReq>,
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
    /// The runtimes that its middleware runs for, or `*`.
    #[serde(rename = "agentToolResultMiddleware")]
    pub middleware: Vec<String>,
}

impl Manifest {
    /// Reads a manifest's JSON.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let json = document(text)?;
        // Another ABI may shape everything else differently, so it is looked at first.
        let abi = match &json["abi"] {
            Value::String(abi) => abi.clone(),
            Value::Number(abi) => abi.to_string(),
            _ => String::new(),
        };
        let numbers: Result<Vec<u32>, _> = abi.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok([TACKROOM_ABI_MAJOR, ..]) => {}
            Ok(_) => return Err(Refusal::AbiMismatch(abi)),
            Err(_) => return Err(bad("`abi` must be a version such as \"1.0\"")),
        }

        let list =
            |from: &Value, key| field::<Vec<String>>(from, key).map(Option::unwrap_or_default);
        let ids = |key| -> Result<Vec<String>, Refusal> {
            list(&json, key)?.iter().map(|spelling| id(key, spelling)).collect()
        };
        let contracts = field(&json, "contracts")?.map(Value::Object).unwrap_or_default();
        let middleware = list(&contracts, "agentToolResultMiddleware")?
            .iter()
            .map(|spelling| match runtime_id(spelling) {
                any if any == "*" => Ok(any),
                runtime => id("agentToolResultMiddleware", &runtime),
            })
            .collect::<Result<Vec<_>, _>>()?;
        let providers = Some(ids("providers")?).filter(|providers| !providers.is_empty());
        if providers.is_some() && !middleware.is_empty() {
            return Err(bad(
                "a plugin with middleware must always run, so it cannot list `providers`",
            ));
        }
        Ok(Self {
            id: id("id", &required::<String>(&json, "id")?)?,
            name: required(&json, "name")?,
            version: required(&json, "version")?,
            description: required(&json, "description")?,
            abi,
            host: field(&json, "host")?,
            harnesses: ids("harnesses")?,
            providers,
            any_provider_when_named: field(&json, "anyProviderWhenNamed")?.unwrap_or_default(),
            ids_from_config: field(&json, "idsFromConfig")?,
            config_schema: field(&json, "configSchema")?,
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

    /// Checks the range of host versions.
    pub fn check_host(&self) -> Result<(), Refusal> {
        // A range never matches a pre-release, so the host counts as the release that it precedes.
        let part = |digits: &str| digits.parse().unwrap_or_default();
        let host = Version::new(
            part(env!("CARGO_PKG_VERSION_MAJOR")),
            part(env!("CARGO_PKG_VERSION_MINOR")),
            part(env!("CARGO_PKG_VERSION_PATCH")),
        );
        match &self.host {
            Some(needs) if !needs.matches(&host) => {
                Err(Refusal::HostMismatch { needs: needs.clone(), host })
            }
            _ => Ok(()),
        }
    }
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
fn id(key: &str, spelling: &str) -> Result<String, Refusal> {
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
