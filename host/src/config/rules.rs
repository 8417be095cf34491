//! Checks the rules that the schema cannot express, and normalises ids and paths.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use tackroom_plugin_api::Secret;

use super::location::Source;
use super::problem::Report;
use super::*;

/// Checks `config` and normalises its ids and paths.
pub(super) fn apply(config: &mut Config, file: &Path, env: Env<'_>, report: &mut Report) {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let mut rules = Rules { folder: file.parent().unwrap_or(&file), env, report };
    rules.providers(&mut config.models.providers);
    rules.agents(&mut config.agents);
    rules.plugins(&mut config.plugins);
    rules.store(&mut config.store);
    config.tool_lists().for_each(|(key, entries)| rules.globs(entries, &key));
    config.tool_rules().for_each(|(key, rule)| rules.tool_rule(rule, &key));
    for (name, server) in &mut config.mcp.servers {
        rules.mcp_server(name, server, &key_path!("mcp", "servers", name));
    }
}

/// A key of an agent's `models` with its provider normalised.
pub(super) fn fold_model_key(key: &str) -> String {
    match key.split_once('/') {
        Some((provider, model)) => format!("{}/{}", fold_id(provider), model.trim()),
        None => key.trim().to_owned(),
    }
}

/// Warnings about runtime policies for a whole agent, which selection does not read.
pub(super) fn ignored_pins(config: &Config, source: &Source, env: Env<'_>) -> Vec<Problem> {
    const WHY: &str = "has no effect: the runtime is chosen for each provider or model";
    const HOW: &str = "set `agentRuntime` on a provider, or on an entry of the agent's `models`";
    let pinned = config.agents.all().filter(|(_, settings)| settings.agent_runtime.is_some());
    let mut warnings: Vec<_> = pinned
        .map(|(key, _)| {
            let (message, remedy) = (format!("this key {WHY}"), format!("Remove it, and {HOW}"));
            Problem::at(source, &key.join("agentRuntime"), message, remedy)
        })
        .collect();
    if env("OPENCLAW_AGENT_RUNTIME").is_some_and(|value| !value.trim().is_empty()) {
        warnings.push(Problem {
            place: None,
            key: KeyPath::default(),
            message: format!("OPENCLAW_AGENT_RUNTIME {WHY}"),
            remedy: format!("Unset it, and {HOW}"),
        });
    }
    warnings
}

struct Rules<'a, 'r> {
    folder: &'a Path,
    env: Env<'a>,
    report: &'a mut Report<'r>,
}

impl Rules<'_, '_> {
    fn providers(&mut self, providers: &mut BTreeMap<String, ProviderConfig>) {
        let section = key_path!("models", "providers");
        for (id, provider) in providers.iter_mut() {
            let key = section.join(id);
            if id.contains('/') {
                self.report.add(&key, "a provider id cannot hold `/`", "Rename the provider");
            }
            if let Some(url) = &mut provider.base_url {
                *url = url.trim().trim_end_matches('/').to_owned();
                self.url(url, &key.join("baseUrl"));
            }
            provider.api_key = (provider.api_key.take())
                .and_then(|value| self.credential(&value, &key.join("apiKey")));
            self.headers(&mut provider.headers, &key.join("headers"));
            let ids = provider.models.iter_mut().map(|model| &mut model.id);
            self.unique_ids(ids, &key.join("models"), str::to_owned);
            let ids = provider.models.iter().map(|model| model.id.clone());
            provider.model_indices = ids.zip(0..).collect();
        }
        self.fold_keys(providers, &section, fold_id);
    }

    fn headers(&mut self, headers: &mut BTreeMap<String, Secret>, key: &KeyPath) {
        headers.retain(|name, value| {
            let key = key.join(name);
            if http::HeaderName::try_from(name).is_err() {
                self.report.add(&key, "not a header name", "Use letters, digits and `-`");
            }
            self.credential(value, &key).map(|clean| *value = clean).is_some()
        });
    }

    /// Trims the white space that a paste or `$(cat file)` leaves. An empty value becomes `None`.
    fn credential(&mut self, value: &Secret, key: &KeyPath) -> Option<Secret> {
        let value = value.expose().trim();
        if http::HeaderValue::try_from(value).is_err() {
            self.report.add(
                key,
                "holds a line break or a control character",
                "Remove that character",
            );
        }
        (!value.is_empty()).then(|| Secret::new(value))
    }

    fn tool_rule(&mut self, ToolRule { tool, command, path, .. }: &ToolRule, key: &KeyPath) {
        for (name, glob) in
            [("tool", Some(tool)), ("command", command.as_ref()), ("path", path.as_ref())]
        {
            match glob.map(|glob| glob.trim()) {
                Some("") => self.report.add(&key.join(name), "is empty", "Write a glob, or `*`"),
                Some(glob) => self.glob(glob, &key.join(name)),
                None => {}
            }
        }
        let never_matches = match (tool.trim().to_lowercase().as_str(), command, path) {
            ("exec" | "bash", _, Some(_)) => {
                Some(("path", "Use `command`, or the sandbox's settings"))
            }
            ("read" | "write" | "edit" | "grep" | "glob", Some(_), _) => {
                Some(("command", "Use `path`"))
            }
            (_, _, Some(path)) if path.starts_with(['~', '!']) || path.starts_with("../") => {
                Some(("path", "Write a path from the workspace, or an absolute one"))
            }
            _ => None,
        };
        if let Some((name, remedy)) = never_matches {
            self.report.add(&key.join(name), "can match no call of this tool", remedy);
        }
    }

    fn url(&mut self, url: &str, key: &KeyPath) {
        let is_valid = url.parse::<http::Uri>().is_ok_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
        });
        if !is_valid {
            self.report.add(
                key,
                "not an HTTP address",
                "Write it as `https://host/path`, or with `http`",
            );
        }
    }

    fn store(&mut self, store: &mut StoreConfig) {
        let Some(url) = &store.url else { return };
        match DatabaseUrl::parse(url.expose(), self.folder, self.env) {
            Ok(database) => store.database = Some(database),
            Err(bad) => self.report.add(&key_path!("store", "url"), bad.problem, bad.remedy),
        }
    }

    fn agents(&mut self, agents: &mut AgentsConfig) {
        self.agent(&mut agents.defaults, &key_path!("agents", "defaults"));
        let list = key_path!("agents", "list");
        self.unique_ids(agents.list.iter_mut().map(|agent| &mut agent.id), &list, fold_id);
        let mut default = None;
        for (index, agent) in agents.list.iter_mut().enumerate() {
            let key = list.join(index);
            self.agent(&mut agent.settings, &key);
            if agent.default
                && let Some(other) = default.replace(agent.id.clone())
            {
                let message = format!("{other:?} is the default agent already");
                self.report.add(&key.join("default"), message, "Keep `default: true` on one agent");
            }
        }
    }

    fn agent(&mut self, settings: &mut AgentSettings, key: &KeyPath) {
        match &settings.model {
            None => {}
            Some(ModelChoice::One(model)) => self.model(model, &key.join("model")),
            Some(ModelChoice::Chain { primary, fallbacks }) => {
                let key = key.join("model");
                primary.iter().for_each(|model| self.model(model, &key.join("primary")));
                for (index, model) in fallbacks.iter().enumerate() {
                    self.model(model, &key.join("fallbacks").join(index));
                }
            }
        }
        self.fold_keys(&mut settings.models, &key.join("models"), fold_model_key);
        if let Some(workspace) = &mut settings.workspace {
            self.path(workspace, &key.join("workspace"));
        }
        self.sandbox(&mut settings.sandbox, &key.join("sandbox"));
    }

    fn sandbox(&mut self, sandbox: &mut SandboxConfig, key: &KeyPath) {
        let SandboxConfig { readable, writable, env, .. } = sandbox;
        for (name, paths) in [("readable", readable), ("writable", writable)] {
            for (index, path) in paths.iter_mut().flatten().enumerate() {
                self.path(path, &key.join(name).join(index));
            }
        }
        for (index, name) in env.iter_mut().flatten().enumerate() {
            *name = name.trim().to_owned();
            if name.is_empty() || name.contains(['=', '$', ' ']) {
                self.report.add(
                    &key.join("env").join(index),
                    "not the name of a variable",
                    "Write the name alone, such as \"DATABASE_URL\"",
                );
            }
        }
    }

    /// Checks only the syntax. The providers are not known until the plugins have loaded.
    fn model(&mut self, text: &str, key: &KeyPath) {
        if super::split_reference(text).is_none() {
            let message = format!("{text:?} is not a model reference");
            self.report.add(key, message, "Write it as `provider/model`");
        }
    }

    fn sources(&mut self, plugins: &mut PluginsConfig) {
        let section = key_path!("plugins", "sources");
        self.fold_keys(&mut plugins.sources, &section, fold_id);
        for (name, source) in &plugins.sources {
            let place = section.join(name);
            if name.starts_with('.') || name.contains(['/', '\\', '@', ':']) {
                self.report.add(
                    &place,
                    "the name could pass for a path",
                    "Use letters, digits and `-`",
                );
            }
            let url = PackageUrl::parse(&source.url, self.folder).inspect_err(|problem| {
                let remedy = "Write the `https` URL of the folder that holds `index.json`";
                self.report.add(&place.join("url"), *problem, remedy);
            });
            let key = source.public_key.parse().inspect_err(|problem: &&str| {
                let remedy = "Write the last line of the author's `.pub` file";
                self.report.add(&place.join("publicKey"), *problem, remedy);
            });
            if let (Ok(url), Ok(key)) = (url, key) {
                plugins.package_sources.insert(name.clone(), PackageSource { url, key });
            }
        }
    }

    fn plugins(&mut self, plugins: &mut PluginsConfig) {
        for id in plugins.allow.iter_mut().flatten().chain(&mut plugins.deny) {
            *id = fold_id(id);
        }
        for (index, path) in plugins.load.paths.iter_mut().enumerate() {
            self.path(path, &key_path!("plugins", "load", "paths", index));
        }
        self.sources(plugins);
        let section = key_path!("plugins", "entries");
        self.fold_keys(&mut plugins.entries, &section, fold_id);
        let denied: HashSet<_> = plugins.deny.iter().collect();
        let allowed: Option<HashSet<_>> = plugins.allow.as_ref().map(|ids| ids.iter().collect());
        for (id, entry) in &mut plugins.entries {
            if let Some(hash) = &mut entry.sha256 {
                *hash = fold_id(hash);
                if hash.len() != 64 || !hash.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                    let remedy = "Write the 64 hexadecimal digits that `sha256sum` prints";
                    self.report.add(&section.join(id).join("sha256"), "not a SHA-256 hash", remedy);
                }
            }
            let (cause, remedy) = if entry.enabled != Some(true) {
                continue;
            } else if denied.contains(id) {
                ("`plugins.deny` lists it", "Take it off `plugins.deny`")
            } else if !plugins.enabled {
                ("`plugins.enabled` is false", "Set `plugins.enabled` to true")
            } else if allowed.as_ref().is_some_and(|allowed| !allowed.contains(id)) {
                ("`plugins.allow` does not list it", "Add it to `plugins.allow`")
            } else {
                continue;
            };
            self.report.add(
                &section.join(id).join("enabled"),
                format!("the plugin is enabled, but {cause}"),
                format!("{remedy}, or remove `enabled: true`"),
            );
        }
    }

    fn globs(&mut self, globs: &[String], key: &KeyPath) {
        globs.iter().enumerate().for_each(|(index, glob)| self.glob(glob, &key.join(index)));
    }

    fn glob(&mut self, glob: &str, key: &KeyPath) {
        if let Err(error) = globset::Glob::new(glob) {
            let message = format!("{glob:?} is not a glob: {}", error.kind());
            self.report.add(key, message, "Write plain text, with `*` for any part");
        }
    }

    fn mcp_server(&mut self, name: &str, server: &mut McpServer, key: &KeyPath) {
        if name.trim().is_empty() || name.contains(char::is_control) {
            self.report.add(key, "the name is empty or holds a control character", "Write a name");
        }
        // A disabled server's variables need not be set, so its address or command may be partial.
        if server.enabled == Some(false) {
            return;
        }
        let (kind, misplaced) = match (&server.command, &mut server.url) {
            (Some(command), None) if !command.trim().is_empty() => {
                self.path(server.cwd.get_or_insert_with(|| ".".into()), &key.join("cwd"));
                ("command", vec![("headers", !server.headers.is_empty())])
            }
            (None, Some(url)) => {
                *url = url.trim().to_owned();
                self.url(url, &key.join("url"));
                self.headers(&mut server.headers, &key.join("headers"));
                let (args, env) = (!server.args.is_empty(), !server.env.is_empty());
                ("url", vec![("args", args), ("env", env), ("cwd", server.cwd.is_some())])
            }
            _ => {
                let message = "a server has either a `command` or a `url`";
                return self.report.add(key, message, "Give it one of them");
            }
        };
        for (field, _) in misplaced.into_iter().filter(|(_, is_set)| *is_set) {
            let message = format!("has no effect on a server with a `{kind}`");
            self.report.add(&key.join(field), message, "Remove it");
        }
    }

    fn path(&mut self, path: &mut PathBuf, key: &KeyPath) {
        if path.as_os_str().is_empty() {
            return self.report.add(
                key,
                "the path is empty",
                "Write a path, or `.` for this file's folder",
            );
        }
        let resolved = match path.strip_prefix("~") {
            Err(_) => self.folder.join(&path),
            Ok(rest) => {
                let named = (self.env)(if cfg!(windows) { "USERPROFILE" } else { "HOME" });
                let home = named.filter(|home| !home.is_empty()).map(PathBuf::from);
                let Some(home) = home.or_else(std::env::home_dir) else {
                    return self.report.add(
                        key,
                        "no home folder is known for `~`",
                        "Write the whole path",
                    );
                };
                home.join(rest)
            }
        };
        *path = resolved.components().collect();
    }

    /// Trims the `id` of each element of a list, and checks that no two are the same under `fold`.
    fn unique_ids<'i>(
        &mut self,
        ids: impl Iterator<Item = &'i mut String>,
        list: &KeyPath,
        fold: fn(&str) -> String,
    ) {
        let mut seen = HashSet::new();
        for (index, id) in ids.enumerate() {
            *id = id.trim().to_owned();
            let key = || list.join(index).join("id");
            if id.is_empty() || id.contains(char::is_control) {
                self.report.add(
                    &key(),
                    "the id is empty or holds a control character",
                    "Write a name",
                );
            } else if !seen.insert(fold(id)) {
                self.report.add(
                    &key(),
                    format!("{id:?} is listed twice"),
                    "Merge the two, or rename one",
                );
            }
        }
    }

    fn fold_keys<T>(
        &mut self,
        map: &mut BTreeMap<String, T>,
        key: &KeyPath,
        fold: fn(&str) -> String,
    ) {
        let mut spellings = BTreeMap::new();
        for (spelling, value) in std::mem::take(map) {
            let id = fold(&spelling);
            if id.is_empty() || id.contains(char::is_control) {
                let message = "the id is empty or holds a control character";
                self.report.add(&key.join(&spelling), message, "Write a name");
            } else if let Some(other) = spellings.insert(id.clone(), spelling.clone()) {
                let message =
                    format!("the same id as {other:?}, since case and spaces are ignored");
                self.report.add(&key.join(&spelling), message, "Merge the two");
            }
            map.insert(id, value);
        }
    }
}
