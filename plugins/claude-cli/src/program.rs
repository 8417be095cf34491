//! The Claude Code program: where it is, what it inherits, and what it says of itself.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tackroom_plugin_api::process::{ProcessTree, inherited_environment};
use tackroom_plugin_api::tokio::io::AsyncReadExt as _;
use tackroom_plugin_api::tokio::process::Command;
use tackroom_plugin_api::{Diagnosis, Failure, Secret, tokio};

use crate::fault::LOG_IN;

pub const INSTALL: &str = "Install it with `npm install -g @anthropic-ai/claude-code`, or set \
                           `plugins.entries.claude-cli.config.command`";
/// Claude Code's own login, where that is a token and not a file.
pub const LOGIN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
/// The most that is read of the answer to `--version` or `auth status`.
const MAX_ANSWER: u64 = 64 << 10;

pub type Environment = BTreeMap<OsString, OsString>;

/// The operator's `config`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Program {
    command: PathBuf,
    env: BTreeMap<String, Secret>,
    idle_timeout_seconds: f64,
    pub warm_processes: usize,
    warm_seconds: f64,
}

impl Default for Program {
    fn default() -> Self {
        Self {
            command: "claude".into(),
            env: BTreeMap::new(),
            idle_timeout_seconds: 300.0,
            warm_processes: 4,
            warm_seconds: 300.0,
        }
    }
}

impl Program {
    pub fn idle_limit(&self) -> Duration {
        Duration::try_from_secs_f64(self.idle_timeout_seconds).unwrap_or_default()
    }

    pub fn warm_limit(&self) -> Duration {
        Duration::try_from_secs_f64(self.warm_seconds).unwrap_or_default()
    }

    /// Its absolute path, which no change of folder can turn into a file of the workspace.
    pub fn locate(&self) -> Result<PathBuf, String> {
        let in_home = self.command.strip_prefix("~").ok().zip(std::env::home_dir());
        let named = in_home.map_or_else(|| self.command.clone(), |(rest, home)| home.join(rest));
        let found = which::which(&named).ok().and_then(|path| std::path::absolute(path).ok());
        found.ok_or_else(|| format!("Claude Code was not found as `{}`", named.display()))
    }

    /// What it inherits, with the operator's variables on top.
    pub fn environment(&self) -> Environment {
        let also = [FOLDER_VARIABLE, LOGIN_VARIABLE, "CLAUDE_CODE_GIT_BASH_PATH"];
        let mut env: Environment = inherited_environment(&also).into_iter().collect();
        env.insert("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC".into(), "1".into());
        env.extend(self.env.iter().map(|(name, value)| (name.into(), value.expose().into())));
        env.retain(|_, value| !value.is_empty());
        // It starts in the workspace, where a relative path would lead elsewhere.
        if let Some(folder) = env.get_mut(&OsString::from(FOLDER_VARIABLE))
            && let Ok(absolute) = std::path::absolute(&folder)
        {
            *folder = absolute.into();
        }
        env
    }

    /// Where it keeps its login and its sessions.
    pub fn folder(&self) -> PathBuf {
        let env = self.environment();
        let named = |name: &str| env.get(&OsString::from(name)).map(PathBuf::from);
        let home = || named("HOME").filter(|_| cfg!(unix)).or_else(std::env::home_dir);
        named(FOLDER_VARIABLE).unwrap_or_else(|| home().unwrap_or_default().join(".claude"))
    }

    pub async fn diagnose(&self) -> Diagnosis {
        let broken = |problem: String| Diagnosis {
            problem: Some(problem),
            remedy: Some(INSTALL.to_owned()),
            ..Diagnosis::default()
        };
        let path = match self.locate() {
            Ok(path) => path,
            Err(missing) => return broken(missing),
        };
        let status = ["--setting-sources", "", "auth", "status"];
        let (said, status) =
            tokio::join!(self.ask(&path, &["--version"]), self.ask(&path, &status));
        let said = match said {
            Ok(said) => said,
            Err(error) => return broken(format!("{} cannot be run: {error}", path.display())),
        };
        let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        let Some(version) = said.split_whitespace().find(is_version) else {
            return broken(format!("`{} --version` gave no version", path.display()));
        };
        let status = status.ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let logged_in = status.and_then(|status| status["loggedIn"].as_bool());
        Diagnosis {
            version: Some(version.to_owned()),
            logged_in,
            problem: None,
            remedy: (logged_in == Some(false)).then(|| LOG_IN.to_owned()),
        }
    }

    async fn ask(&self, path: &Path, arguments: &[&str]) -> Result<String, Failure> {
        let mut command = Command::new(path);
        command.args(arguments).env_clear().envs(self.environment());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut tree, mut said) = (ProcessTree::spawn(command)?, Vec::new());
        if let Some(stdout) = tree.stdout.take() {
            stdout.take(MAX_ANSWER).read_to_end(&mut said).await?;
        }
        Ok(String::from_utf8_lossy(&said).into_owned())
    }
}
