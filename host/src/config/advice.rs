//! What to do about an unknown key or a wrong keyword.
//!
//! People follow advice, so it must never widen what a model may do or change what a value means.
//! A rename is offered only for a typo. Keys from OpenClaw's files and from other programs' MCP
//! files have their own advice, because names that look alike can differ in meaning.

use serde_json::{Map, Value};

use super::location::{KeyPath, Step};

/// The kinds of object in which another program's keys turn up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Root,
    Provider,
    Model,
    Agents,
    Agent,
    Sandbox,
    Plugins,
    Tools,
    Server,
    Other,
}

impl Section {
    fn of(path: &[Step]) -> Self {
        let names = path.iter().map(|step| if let Step::Key(key) = step { key } else { "" });
        match names.collect::<Vec<&str>>()[..] {
            [] => Self::Root,
            ["models", "providers", _] => Self::Provider,
            ["models", "providers", _, "models", _] => Self::Model,
            ["agents"] => Self::Agents,
            ["agents", "defaults"] | ["agents", "list", _] => Self::Agent,
            ["agents", "defaults", "sandbox"] | ["agents", "list", _, "sandbox"] => Self::Sandbox,
            ["plugins"] | ["plugins", "entries", _] => Self::Plugins,
            ["tools"] | ["agents", "defaults", "tools"] | ["agents", "list", _, "tools"] => {
                Self::Tools
            }
            ["mcp", "servers", _] => Self::Server,
            _ => Self::Other,
        }
    }
}

const NO_EFFECT: &str = "Remove it, since Tackroom has nothing that it would set";
const ONE_POLICY: &str = "Tackroom has one tool policy for each agent, whatever the model or \
                          sender. Add what this key denies to `tools.deny`, and narrow \
                          `tools.allow` to what it allows. Then remove it";

/// The remedy for `key`, which is a member of the object at `parent` and none of the `known` keys.
pub(super) fn unknown_key(
    parent: &KeyPath,
    key: &str,
    members: &Map<String, Value>,
    known: &Map<String, Value>,
) -> String {
    let (section, folded) = (Section::of(&parent.0), fold(key));
    let foreign = time_limit(&folded, &members[key], known).or_else(|| match section {
        Section::Tools => tools(&folded, &members[key], members),
        Section::Server => server(&folded, &members[key], &parent.0[2]),
        _ => other_section(section, &folded, &members[key]).map(str::to_owned),
    });
    foreign.unwrap_or_else(|| match likely_typo(key, known.keys().map(String::as_str)) {
        Some(name) if members.contains_key(name) => format!("Merge it into `{name}`"),
        Some(name) => format!("Rename it to `{name}`, the nearest known key, or remove it"),
        None => {
            let names: Vec<_> = known.keys().map(String::as_str).collect();
            let names = names.join(", ");
            format!("The keys here are: {names}. Remove it once those set any limit that it was meant to")
        }
    })
}

/// The remedy for a value at `path` that is none of the `keywords`.
pub(super) fn wrong_value<'a>(
    path: &KeyPath,
    value: &Value,
    keywords: impl Iterator<Item = &'a str>,
) -> String {
    let text = value.as_str().unwrap_or_default();
    let is_sandbox = path.0.split_last().is_some_and(|(_, up)| Section::of(up) == Section::Sandbox);
    match likely_typo(text, keywords) {
        Some(word) => format!("Change it, perhaps to \"{word}\""),
        None if is_sandbox && matches!(fold(text).as_str(), "all" | "nonmain") => {
            "Tackroom's sandbox holds for every session. Write \"read-only\", or \"workspace-write\" \
             if commands may change the workspace"
                .to_owned()
        }
        None => "Change it".to_owned(),
    }
}

/// The known name that `name` is a misspelling of. An extra word does not make a misspelling:
/// `alsoAllow` is not `allow`, and `unreadable` is not `readable`.
fn likely_typo<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = fold(name);
    let scored = known.filter_map(|known| {
        let folded = fold(known);
        let is_part = name.contains(&folded) || folded.contains(&name);
        let max_edits = if is_part { 1 } else { (folded.len() / 4).clamp(1, 2) };
        let edits = strsim::damerau_levenshtein(&name, &folded);
        (edits <= max_edits && !name.is_empty()).then_some((edits, known))
    });
    scored.min_by_key(|&(edits, _)| edits).map(|(_, known)| known)
}

/// A name without letter case and separators.
fn fold(name: &str) -> String {
    name.chars().take(64).filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Other programs count some time limits in milliseconds, and Tackroom counts all in seconds.
fn time_limit(key: &str, value: &Value, known: &Map<String, Value>) -> Option<String> {
    let (kind, unit) = key.split_once("timeout")?;
    let name = match kind {
        "" | "request" | "tool" | "call" => "timeoutSeconds",
        "start" | "startup" | "connect" | "connection" | "init" => "startTimeoutSeconds",
        _ => return None,
    };
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    let number = number.filter(|number| (1.0..1e12).contains(number));
    let seconds = number.map(|number| (number / 1000.0).ceil());
    Some(match (unit, number.zip(seconds)) {
        _ if !known.contains_key(name) => return None,
        ("ms" | "millis" | "milliseconds", Some((_, seconds))) => {
            format!("Write `{name}: {seconds}` in its place, since that key counts seconds")
        }
        ("", Some((1000.0.., seconds))) => format!(
            "Write `{name}: {seconds}` in its place if it counts milliseconds, since that key counts \
             seconds"
        ),
        ("" | "s" | "sec" | "secs" | "second" | "seconds", Some(_)) => {
            format!("Rename it to `{name}`, the nearest known key, or remove it")
        }
        _ => format!("Write `{name}` in its place, with a whole number of seconds"),
    })
}

fn tools(key: &str, value: &Value, siblings: &Map<String, Value>) -> Option<String> {
    let profile = siblings.get("profile").and_then(Value::as_str).map(fold);
    let has_list = siblings.get("allow").is_some_and(Value::is_array)
        || profile.as_deref().is_some_and(|profile| profile != "full");
    let advice = match key {
        "alsoallow" if has_list => {
            "Add its entries to the others in `allow`, which is the only list"
        }
        "alsoallow" => "Remove it. Every tool that `deny` does not name is offered already",
        "profile" => {
            let list = match profile.as_deref() {
                Some("full") => return Some("Remove it, since it restricts nothing".to_owned()),
                Some("coding") => r#"["group:fs", "group:runtime", "bundle-mcp"]"#,
                Some("messaging") => r#"["group:messaging", "bundle-mcp"]"#,
                _ => "[]",
            };
            return Some(if siblings.contains_key("allow") {
                format!("Narrow `allow` to what `{list}` allows too, and then remove it")
            } else {
                format!("Write `allow: {list}` in its place")
            });
        }
        "byprovider" | "toolsbysender" | "subagents" | "sandbox" | "gatewaypolicy" => ONE_POLICY,
        "disallow" | "denied" | "denylist" | "block" | "blocked" | "exclude" | "disabled" => {
            "Move its entries to `deny`"
        }
        "allowed" | "allowlist" | "include" => {
            "If it lists the only tools to offer, move them to `allow`"
        }
        "exec" => {
            "If it forbids some or all commands, add \"exec\" to `deny`, or keep `approval` at \"ask\" \
             to judge each one. Then remove it"
        }
        "elevated" => "Remove it. A command outside the sandbox always needs its own approval",
        "fs" => "Remove it. The file tools always stay inside the workspace",
        "codemode" if value != false && value["enabled"] != false => {
            "Write `toolSearch: { mode: \"code\" }` in its place"
        }
        "codemode" | "loopdetection" | "media" | "sessions" | "agenttoagent" => NO_EFFECT,
        "web" => "If it turns web access off, add \"group:web\" to `deny`. Then remove it",
        _ => return None,
    };
    Some(advice.to_owned())
}

fn server(key: &str, value: &Value, name: &Step) -> Option<String> {
    let name =
        if let Step::Key(name) = name { name.escape_debug().to_string() } else { String::new() };
    let advice = match key {
        "disabled" => disabled_key(value),
        "type" | "transport" | "transporttype"
            if value.as_str().map(fold).as_deref() == Some("sse") =>
        {
            "Tackroom speaks streamable HTTP and not SSE. Give `url` the server's address for that, \
             which often ends in `/mcp`, and then remove this key"
        }
        "type" | "transport" | "transporttype" if value.is_string() => {
            "Remove it, since `command` or `url` tells the kind of server"
        }
        "transport" => "Move its `command` and `args`, or its `url`, up into the server",
        "autoapprove" | "alwaysallow" | "trust" | "supportsparalleltoolcalls" => {
            "Remove it. The server's tools then need approval, as all others do"
        }
        "toolfilter" | "tools" | "includetools" | "excludetools" | "enabledtools"
        | "disabledtools" | "allowedtools" => {
            return Some(format!(
                "Add each tool that it leaves out to `tools.deny`, as \"{name}__<tool>\". Then remove it"
            ));
        }
        "envfile" | "envvars" => "Name each variable in `env`, as in `NAME: \"${NAME}\"`",
        "bearertokenenvvar" => {
            "Write `headers: { Authorization: \"Bearer ${NAME}\" }` in its place"
        }
        "auth" | "oauth" => {
            "Tackroom has no OAuth login. Give the server a token in `headers`, and remove this key"
        }
        "cmd" => "Rename it to `command`",
        "environment" => "Rename it to `env`",
        "httpheaders" => "Rename it to `headers`",
        "serverurl" | "httpurl" | "baseurl" | "uri" => "Rename it to `url`",
        "workingdirectory" => "Rename it to `cwd`",
        "description" | "name" | "icon" | "version" | "source" => NO_EFFECT,
        _ => return None,
    };
    Some(advice.to_owned())
}

fn other_section(section: Section, key: &str, value: &Value) -> Option<&'static str> {
    use Section::*;
    Some(match (section, key) {
        (Root, "mcpservers" | "servers" | "contextservers") => "Move its entries to `mcp.servers`",
        (Root, "providers") => "Move it to `models.providers`",
        (Root, "model" | "sandbox" | "workspace") => "Move it into `agents.defaults`",
        (Root, "agent") => "Move its keys into `agents.defaults`",
        (Root, "permissions") => ONE_POLICY,
        (Root, "schema" | "meta" | "wizard" | "channels" | "inputs") => NO_EFFECT,
        (Root, "gateway") => "Remove it. `tackroom serve` takes its address and token as options",
        (Provider, "apikeyenv" | "envkey" | "apikeyfile") => {
            "Write `apiKey: \"${NAME}\"` in its place, with the name of the key's variable"
        }
        (Model, "maxoutputtokens") => "Rename it to `maxTokens`",
        (Model, "contexttokens" | "contextlength") => "Rename it to `contextWindow`",
        (Agents, "entries") => "Write each agent as an item of `list`, with its name as `id`",
        (Agent, "thinking") => "Rename it to `thinkingDefault`",
        (Agent, "systemprompt") => "Rename it to `instructions`",
        (Agent, "fallbacks") => "Write `model: { primary, fallbacks }`",
        (Sandbox, "workspaceaccess") if value == "rw" => {
            "Remove it. `mode: \"workspace-write\"`, the default, lets commands change the workspace"
        }
        (Sandbox, "workspaceaccess") if value == "ro" => "Write `mode: \"read-only\"` in its place",
        (Sandbox, "workspaceaccess") => {
            "Write `mode: \"read-only\"` in its place. To hide the workspace too, give the agent an \
             empty folder as `workspace`"
        }
        (Sandbox, "docker" | "ssh" | "backend") => {
            "Tackroom's sandbox runs commands on this machine, where they can read most files. To \
             keep them in a container, run Tackroom in one. Then remove this key"
        }
        (Sandbox, "scope" | "persession" | "workspaceroot") => {
            "Tackroom's sandbox works in the agent's `workspace` and makes no copy of it. Give agents \
             that must stay apart a `workspace` each, and remove this key"
        }
        (Sandbox, "prune" | "browser") => NO_EFFECT,
        (Sandbox, "networkaccess") => "Rename it to `network`",
        (Sandbox, "writableroots") => "Rename it to `writable`",
        (Plugins, "disabled") => disabled_key(value),
        _ => return None,
    })
}

/// The advice for `disabled`, because just removing that key would enable the server or plugin.
fn disabled_key(disabled: &Value) -> &'static str {
    if disabled == false {
        "Write `enabled: true` in its place"
    } else {
        "Write `enabled: false` in its place"
    }
}
