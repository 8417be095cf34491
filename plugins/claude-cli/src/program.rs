//! The Claude Code program: its path, its environment, its version and its login.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde_json::Value;
use tackroom_plugin_api::agent::{Program, find_version, read_output};
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::{Diagnosis, Failure, tokio};

use crate::error::LOGIN_HINT;
use crate::login;
use crate::messages::AuthStatus;

const INSTALL_HINT: &str = "Install it with `npm install -g @anthropic-ai/claude-code`, or set \
                            `plugins.entries.claude-cli.config.command`";
/// Holds Claude Code's own login, if that is a token and not a file.
pub const LOGIN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
pub const DEFAULT_FOLDER: &str = ".claude";

pub type Environment = BTreeMap<OsString, OsString>;

/// The program's path, or a failure that says how to install it.
pub fn locate(program: &Program) -> Result<PathBuf, Failure> {
    let explain = |missing| Failure::harness(format_args!("Claude Code {missing}. {INSTALL_HINT}"));
    program.locate().map_err(explain)
}

/// The variables that Claude Code gets in every turn, and those of its `login`. The operator's `env`
/// replaces any of them, and an empty value removes one.
pub fn environment(program: &Program, login: &[(&str, &str)]) -> Environment {
    let inherited = [FOLDER_VARIABLE, LOGIN_VARIABLE, "CLAUDE_CODE_GIT_BASH_PATH"];
    let defaults = [&[("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")], login].concat();
    let mut env = Environment::new();
    env.extend(program.environment(&inherited, &defaults));
    env.retain(|_, value| !value.is_empty());
    // Claude Code starts in the workspace, where a relative path would name another folder.
    if let Some(folder) = env.get_mut(OsStr::new(FOLDER_VARIABLE))
        && let Ok(absolute) = std::path::absolute(&folder)
    {
        *folder = absolute.into();
    }
    env
}

/// The folder in which Claude Code keeps its login and its sessions.
pub fn folder(program: &Program) -> PathBuf {
    let named = variable(program, FOLDER_VARIABLE);
    named.unwrap_or_else(|| home(program).join(DEFAULT_FOLDER))
}

/// The user's home, as Claude Code sees it.
pub fn home(program: &Program) -> PathBuf {
    let named = variable(program, "HOME").filter(|_| cfg!(unix));
    named.or_else(std::env::home_dir).unwrap_or_default()
}

fn variable(program: &Program, name: &str) -> Option<PathBuf> {
    environment(program, &[]).remove(OsStr::new(name)).map(PathBuf::from)
}

pub async fn diagnose(program: &Program) -> Diagnosis {
    let broken = |problem: String| Diagnosis {
        problem: Some(problem),
        remedy: Some(INSTALL_HINT.to_owned()),
        ..Diagnosis::default()
    };
    let path = match program.locate() {
        Ok(path) => path,
        Err(missing) => return broken(format!("Claude Code {missing}")),
    };
    let (env, settings) = match login::own(program, None) {
        Ok(login) => login,
        Err(failure) => {
            return Diagnosis { problem: Some(failure.message), ..Diagnosis::default() };
        }
    };
    let settings = Value::from(settings).to_string();
    let run = |arguments: &[&str]| {
        let mut command = Command::new(&path);
        command.args(arguments).env_clear().envs(&env);
        read_output(command)
    };
    let status = run(&["--setting-sources", "", "--settings", &settings, "auth", "status"]);
    let (version, status) = tokio::join!(run(&["--version"]), status);
    let version = match version.map(|output| find_version(&output)) {
        Ok(Some(version)) => version,
        Ok(None) => return broken(format!("`{} --version` gave no version", path.display())),
        Err(error) => return broken(format!("{} cannot be run: {error}", path.display())),
    };
    let status = status.ok().and_then(|output| serde_json::from_str::<AuthStatus>(&output).ok());
    let logged_in = status.map(|status| status.logged_in);
    Diagnosis {
        version: Some(version.to_string()),
        logged_in,
        problem: None,
        remedy: (logged_in == Some(false)).then(|| LOGIN_HINT.to_owned()),
    }
}
