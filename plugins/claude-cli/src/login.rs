//! Passes a company's login on to Claude Code: a cloud provider, a gateway or a key helper.
//!
//! Such a login is set up in variables, or in the user's `settings.json`. Claude Code must not load
//! that file, because it may hold hooks and permissions too. So only the login is taken from it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde_json::{Map, Value};
use tackroom_plugin_api::Failure;
use tackroom_plugin_api::agent::Program;

use crate::program::{self, Environment};

/// Each login, as the variables that turn it on and the further ones that it then needs. A `*`
/// stands for any ending. Keys for a cloud therefore stay behind unless Claude Code uses that cloud.
const LOGINS: [(&str, &str); 4] = [
    (
        "CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_USE_MANTLE CLAUDE_CODE_USE_ANTHROPIC_AWS",
        "AWS_* ANTHROPIC_AWS_* ANTHROPIC_BEDROCK_* CLAUDE_CODE_SKIP_BEDROCK_AUTH \
         CLAUDE_CODE_SKIP_MANTLE_AUTH CLAUDE_CODE_SKIP_ANTHROPIC_AWS_AUTH",
    ),
    (
        "CLAUDE_CODE_USE_VERTEX",
        "ANTHROPIC_VERTEX_* VERTEX_REGION_* CLOUD_ML_REGION CLOUDSDK_* GCLOUD_PROJECT \
         GOOGLE_CLOUD_* GOOGLE_APPLICATION_CREDENTIALS CLAUDE_CODE_SKIP_VERTEX_AUTH",
    ),
    (
        "CLAUDE_CODE_USE_FOUNDRY",
        "ANTHROPIC_FOUNDRY_* AZURE_* IDENTITY_ENDPOINT IDENTITY_HEADER \
         CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
    ),
    (GATEWAY_CREDENTIALS, "ANTHROPIC_BASE_URL CLAUDE_CODE_API_KEY_HELPER_TTL_MS"),
];
const GATEWAY_CREDENTIALS: &str =
    "ANTHROPIC_AUTH_TOKEN ANTHROPIC_API_KEY TACKROOM_AUTH_apiKeyHelper";
/// What every such login may need.
const SHARED_VARIABLES: &str = "
    ANTHROPIC_MODEL ANTHROPIC_DEFAULT_* ANTHROPIC_SMALL_FAST_MODEL* ANTHROPIC_CUSTOM_HEADERS
    CLAUDE_CODE_CLIENT_CERT CLAUDE_CODE_CLIENT_KEY*
    CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS HTTP_PROXY HTTPS_PROXY NO_PROXY NODE_EXTRA_CA_CERTS
";
/// The settings that name a command which fetches or renews credentials.
const COMMANDS: [&str; 4] =
    ["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"];
/// A command travels in the variable of this prefix and its setting's name. It may spell out a key,
/// and other users can read a program's arguments.
const COMMAND_PREFIX: &str = "TACKROOM_AUTH_";

/// Claude Code's variables and settings.
type Login = (Environment, Map<String, Value>);

/// The login for a turn that has no key. It fails if the user's settings may hold one that cannot
/// be used, because the turn would then go to another service.
pub fn own(program: &Program, workspace: Option<&Path>) -> Result<Login, Failure> {
    let file = program::folder(program).join("settings.json");
    let unusable = |why: &dyn Display| {
        let file = file.display();
        Failure::harness(format_args!("Claude Code's login cannot be taken from {file}: {why}"))
    };
    let user = match fs::read_to_string(&file) {
        Ok(text) if text.trim().is_empty() => Value::Null,
        Ok(text) => json5::from_str(&text).map_err(|error| unusable(&error))?,
        Err(error) if error.kind() == ErrorKind::NotFound => Value::Null,
        Err(error) => return Err(unusable(&error)),
    };
    let login = with_settings(program, &user);
    if workspace.is_some_and(|workspace| is_exposed(program, &file, workspace))
        && login != with_settings(program, &Value::Null)
    {
        let why = "it lies in the workspace, where a model could change it. Use another workspace, \
                   or put the login into `plugins.entries.claude-cli.config.env`";
        return Err(unusable(&why));
    }
    Ok(login)
}

fn with_settings(program: &Program, user: &Value) -> Login {
    let text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let mut found: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
    // A key that is meant for other tools must not replace a subscription.
    found.remove("ANTHROPIC_API_KEY");
    for (name, value) in user["env"].as_object().into_iter().flatten() {
        found.insert(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    let commands = COMMANDS.iter().filter_map(|&key| Some((key, user[key].as_str()?)));
    found.extend(
        commands.clone().map(|(key, it)| (format!("{COMMAND_PREFIX}{key}"), it.to_owned())),
    );
    // A credential must go only to the address that it was set up with. So if the operator's `env`
    // names any part of a gateway's login, no other part is taken from elsewhere.
    let is_gateways = |name: &str| {
        name == "ANTHROPIC_BASE_URL" || GATEWAY_CREDENTIALS.split(' ').any(|it| it == name)
    };
    let configured = program.environment(&[], &[]);
    if configured.iter().any(|(name, _)| name.to_str().is_some_and(is_gateways)) {
        found.retain(|name, _| !is_gateways(name));
    }

    let found: Vec<_> = found.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let all = program::environment(program, &found);
    let is_on = |name: &str| {
        let value = all.get(OsStr::new(name));
        (name.starts_with("CLAUDE_CODE_USE_") || found.iter().any(|(it, _)| *it == name))
            && value.is_some_and(|it| it != "0" && !it.eq_ignore_ascii_case("false"))
    };
    let logins = LOGINS.iter().filter(|(switches, _)| switches.split(' ').any(is_on));
    let needed: Vec<_> =
        logins.flat_map(|(switches, more)| [*switches, more, SHARED_VARIABLES]).collect();
    if needed.is_empty() {
        return (program::environment(program, &[]), Map::new());
    }
    let is_needed = |name: &str| {
        let matches = |it: &str| it.strip_suffix('*').map_or(name == it, |it| name.starts_with(it));
        name.starts_with(COMMAND_PREFIX)
            || needed.iter().flat_map(|list| list.split_whitespace()).any(matches)
    };
    let passed: Vec<_> = found.iter().copied().filter(|(name, _)| is_needed(name)).collect();

    let is_passed = |key: &str| passed.iter().any(|(name, _)| name.ends_with(key));
    let commands = commands.filter(|(key, _)| is_passed(key));
    let mut settings: Map<_, _> = commands.map(|(key, _)| (key.into(), run(key).into())).collect();
    settings.extend(user.get("modelOverrides").map(|it| ("modelOverrides".into(), it.clone())));
    (program::environment(program, &passed), settings)
}

/// Whether a model could write a command into the file. The hidden folders of the user's home are
/// safe, because tools are kept out of them.
fn is_exposed(program: &Program, file: &Path, workspace: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or_default();
    let in_home = real(&program::home(program)).join(program::DEFAULT_FOLDER);
    let (file, workspace) = (real(file), real(workspace));
    file.starts_with(&workspace) && (!file.starts_with(&in_home) || workspace.starts_with(in_home))
}

/// Shell code that runs the command of a setting. It leaves the workspace first, where a model could
/// have written a file that the command would load.
fn run(key: &str) -> String {
    if cfg!(windows) {
        format!("cd /d \"%USERPROFILE%\" && %{COMMAND_PREFIX}{key}%")
    } else {
        format!("cd \"${{HOME:-/}}\" && eval \"${COMMAND_PREFIX}{key}\"")
    }
}
