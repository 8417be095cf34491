//! Makes Codex's native tools follow an attempt's sandbox rules and its guards.
//!
//! A native tool that cannot follow them is turned off, and the model uses the host's tools.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tackroom_plugin_api::files::FileRules;
use tackroom_plugin_api::tokio::task::spawn_blocking;
use tackroom_plugin_api::{Attempt, SandboxMode, ToolPolicy};

use crate::app_server::AppServer;
use crate::messages::OperatorConfig;
use crate::seed::digest;
use crate::settings;

/// The features that act outside Codex's sandbox, or show the model files that the sandbox hides.
/// Codex ignores a name that it does not know.
const UNSANDBOXED_FEATURES: &str = "
    js_repl browser_use browser_use_external in_app_browser computer_use memories hooks codex_hooks
    apps plugins tool_suggest skill_mcp_dependency_install request_permissions_tool
    workspace_dependencies worktrees shell_snapshot config_tools
";
/// The other features that act without the host.
const SANDBOXED_FEATURES: &str =
    "view_image image_generation multi_agent multi_agent_v2 goals sleep_tool";
const SHELL_FEATURES: &str = "shell_tool unified_exec js_repl";

/// Temporary files go to `/dev/shm`, the only folder that Codex makes private to each command.
const TEMPORARY_VARIABLES: [(&str, &str); 3] = [
    ("TMPDIR", "/dev/shm"),
    ("XDG_CACHE_HOME", "/dev/shm/cache"),
    ("npm_config_cache", "/dev/shm/npm"),
];

/// The limits of the search for keys in the workspace: its depth, and the files' number and size.
const SEARCH_DEPTH: usize = 2;
const MAX_SEARCHED_FILES: usize = 2000;
const MAX_SEARCHED_BYTES: u64 = 64 << 10;
/// The endings of settings files. Hidden files are searched whatever their names.
const SETTINGS_ENDINGS: &str = "env json yaml yml toml ini cfg conf properties sh txt key";
const NOT_SEARCHED: [&str; 4] = [".git", ".venv", "node_modules", "target"];

/// What Codex's native tools may do in one attempt.
pub enum NativeToolMode {
    /// The sandbox is off.
    Unsandboxed { shell: bool },
    /// The tools run under a permission profile that holds the host's rules.
    Sandboxed { profile: Value, shell: bool },
    /// Only the tools without side effects remain.
    Off,
}

impl NativeToolMode {
    pub async fn of(server: &AppServer, attempt: &Attempt) -> Self {
        let policy = &attempt.tool_policy;
        if !policy.native_tools || policy.guarded && !can_hold_back(server, attempt) {
            return Self::Off;
        }
        if attempt.sandbox == SandboxMode::Off {
            let evades_guards = policy.guarded && has_allow_rules(&server.home, &attempt.workspace);
            return Self::Unsandboxed { shell: !policy.keys_on_disk && !evades_guards };
        }
        if !server.can_deny_paths().await {
            return Self::Off;
        }
        let (attempt, home) = (attempt.clone(), server.home.clone());
        let confined = spawn_blocking(move || {
            // When Codex's sandbox allows the network, it allows Unix sockets too.
            let shell = !attempt.tool_policy.network && !has_allow_rules(&home, &attempt.workspace);
            Some(Self::Sandboxed { profile: profile(&attempt)?, shell })
        });
        confined.await.ok().flatten().unwrap_or(Self::Off)
    }

    fn has_shell(&self) -> bool {
        matches!(self, Self::Unsandboxed { shell: true } | Self::Sandboxed { shell: true, .. })
    }

    /// The part of the mode that a thread cannot change. It goes into stored fingerprints, so these
    /// words must stay. The profile is not part of it, because reloading a thread changes that.
    pub fn kind(&self) -> (&'static str, bool) {
        match *self {
            Self::Unsandboxed { shell } => ("free", shell),
            Self::Sandboxed { shell, .. } => ("confined", shell),
            Self::Off => ("off", false),
        }
    }

    /// The profile's name, which is a digest of its content. Codex therefore refuses a turn whose
    /// rules differ from those that its thread was loaded with.
    pub fn profile_name(&self) -> Option<String> {
        let Self::Sandboxed { profile, .. } = self else { return None };
        Some(format!("tackroom-{}", digest(&profile.to_string())))
    }

    pub fn is_off(&self) -> bool {
        matches!(self, Self::Off)
    }

    /// Adds the settings to a thread's `config`.
    pub fn configure(
        &self,
        config: &mut Value,
        attempt: &Attempt,
        server: &AppServer,
        operator: &OperatorConfig,
    ) {
        let ToolPolicy { native_tools, network, guarded, .. } = attempt.tool_policy;
        if !self.has_shell() {
            turn_off(config, SHELL_FEATURES);
        }
        if matches!(self, Self::Unsandboxed { .. }) && !guarded {
            return;
        }
        turn_off(config, UNSANDBOXED_FEATURES);
        let servers = operator.mcp_servers.iter().flatten();
        let off = servers.map(|(name, _)| (name.clone(), json!({ "enabled": false })));
        config["mcp_servers"] = off.collect::<Map<_, _>>().into();
        config["notify"] = json!([]);
        config["skills.include_instructions"] = false.into();
        if guarded || !(native_tools && network) {
            config["web_search"] = "disabled".into();
        }
        if let (Self::Sandboxed { profile, .. }, Some(name)) = (self, self.profile_name()) {
            config[format!("permissions.{name}")] = profile.clone();
            config["default_permissions"] = name.into();
            for (name, value) in TEMPORARY_VARIABLES.iter().filter(|_| cfg!(target_os = "linux")) {
                config["shell_environment_policy.set"][name] = (*value).into();
            }
        }
        if guarded {
            // Only a command with a terminal takes input, and Codex does not ask about input.
            turn_off(config, "unified_exec_tty");
        }
        // Codex does not ask before it uses these, so a guard could not hold them back.
        if guarded || self.is_off() {
            turn_off(config, SANDBOXED_FEATURES);
            // Early versions read any key under `agents` as a role, and refuse this one.
            if server.is_recent() {
                config["agents.enabled"] = false.into();
            }
        }
    }
}

/// Whether Codex can be made to ask before each command and patch, so that the guards see it.
///
/// Its hooks cannot do this, because a call runs if its hook fails. That leaves its requests for
/// approval, and early versions make none for a command that they think harmless.
fn can_hold_back(server: &AppServer, attempt: &Attempt) -> bool {
    server.is_recent() && settings::may_ask(attempt)
}

fn turn_off(config: &mut Value, features: &str) {
    for feature in features.split_whitespace() {
        config[format!("features.{feature}")] = false.into();
    }
}

/// The host's rules as a permission profile; `None` if a profile cannot express them.
fn profile(attempt: &Attempt) -> Option<Value> {
    let ToolPolicy { protected_paths, read_only_paths, writable_paths, .. } = &attempt.tool_policy;
    let is_writable = |path: &Path| writable_paths.iter().any(|it| path.starts_with(it));
    // A command could move a protected path inside a writable folder, and put its own file there.
    if protected_paths.iter().any(|path| is_writable(path))
        || !FileRules::of(attempt).is_workspace_open()
    {
        return None;
    }
    // The sandbox hides each path with a mount. That fails for a missing or a nested path.
    let mut denied = protected_paths.clone();
    denied.retain(|path| path.exists());
    denied.extend(files_with_keys(attempt));
    denied.sort();
    denied.dedup_by(|path, kept| path.starts_with(kept));
    let read_only = read_only_paths.iter().filter(|path| path.exists() && !path.is_symlink());

    let mut paths = Map::from_iter([(":root".to_owned(), "read".into())]);
    let rules = (writable_paths.iter().map(|path| (path, "write")))
        .chain(read_only.map(|path| (path, "read")))
        .chain(denied.iter().map(|path| (path, "none")));
    for (path, access) in rules {
        let is_pattern = |text: &&str| text.contains(['*', '?', '[', ']']);
        paths.insert(path.to_str().filter(|text| !is_pattern(text))?.to_owned(), access.into());
    }
    paths.sort_keys();
    Some(json!({ "filesystem": paths }))
}

/// The settings files near the top of the workspace that hold one of the host's keys. The output of
/// Codex's shell cannot be masked, so the shell must not read them.
fn files_with_keys(attempt: &Attempt) -> Vec<PathBuf> {
    let rules = FileRules::of(attempt);
    let is_settings = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let ending = name.rsplit('.').next().unwrap_or_default();
        name.starts_with('.') || SETTINGS_ENDINGS.split(' ').any(|known| known == ending)
    };
    let (mut folders, mut found) = (vec![attempt.workspace.clone()], Vec::new());
    let mut budget =
        if attempt.tool_policy.key_digests.is_empty() { 0 } else { MAX_SEARCHED_FILES };
    for _ in 0..=SEARCH_DEPTH {
        let level = std::mem::take(&mut folders);
        for entry in level.iter().flat_map(fs::read_dir).flatten().flatten().take(budget) {
            budget -= 1;
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if kind.is_dir() && !NOT_SEARCHED.iter().any(|it| path.ends_with(it)) {
                folders.push(path);
            } else if kind.is_file()
                && is_settings(&path)
                && entry.metadata().is_ok_and(|file| file.len() <= MAX_SEARCHED_BYTES)
                && fs::read(&path).is_ok_and(|bytes| rules.holds_key(&bytes))
            {
                found.push(path);
            }
        }
    }
    found
}

/// Whether Codex has rules that allow commands. It runs such commands outside its sandbox, and
/// without asking.
fn has_allow_rules(codex_home: &Path, workspace: &Path) -> bool {
    let projects = workspace.ancestors().map(|folder| folder.join(".codex"));
    let folders = projects.chain([codex_home.to_owned(), "/etc/codex".into()]);
    let mut files =
        folders.flat_map(|folder| fs::read_dir(folder.join("rules"))).flatten().flatten();
    // Rules are programs, and one without a decision allows its command. So any rule counts.
    files.any(|file| file.path().metadata().is_ok_and(|file| file.len() > 0))
}
