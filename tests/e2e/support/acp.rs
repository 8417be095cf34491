//! The Agent Client Protocol's schema and the programs that `scripts/install-acp` installs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use jsonschema::Validator;

use super::{Value, checkout, json};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let file = installed("@agentclientprotocol/sdk/schema/v1/schema.json");
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
});

/// A file below the `node_modules` of the pinned packages, such as `.bin/acpx`. It may be a glob.
pub fn installed(file: &str) -> PathBuf {
    let folder = checkout().join(".tools/acp/node_modules");
    let pattern = format!("{}/{file}", glob::Pattern::escape(folder.to_str().unwrap()));
    glob::glob(&pattern).unwrap().flatten().next().expect("run scripts/install-acp first")
}

/// A `PATH` that leads to the pinned Node and to the system's own programs.
pub fn path_with_node() -> String {
    format!("{}:/usr/bin:/bin", checkout().join(".tools/node/bin").display())
}

/// Checks one frame of ours against the schema of its own method. The schema's root would accept
/// almost anything, because it allows extension methods.
///
/// `answered` is the method of the request that a response answers.
#[track_caller]
pub fn assert_valid(frame: &Value, answered: Option<&str>) {
    assert_eq!(frame["jsonrpc"], "2.0", "{frame}");
    let (name, part) = match (frame["method"].as_str(), frame.get("error")) {
        (Some(method), _) if frame.get("id").is_some() => (definition(method, "Request"), "params"),
        (Some(method), _) => (definition(method, "Notification"), "params"),
        (None, Some(_)) => ("Error", "error"),
        (None, None) => (definition(answered.expect("nothing asked for it"), "Response"), "result"),
    };
    let validator = validator(name);
    let problems: Vec<_> = validator.iter_errors(&frame[part]).map(|it| it.to_string()).collect();
    assert!(problems.is_empty(), "not a valid {name}: {frame}\n{problems:#?}");
}

/// Checks all the frames that we `sent` to a peer, from which we `received` the others.
#[track_caller]
pub fn assert_all_valid(sent: &[Value], received: &[Value]) {
    for frame in sent {
        let is_its_request = |it: &&Value| it["id"] == frame["id"] && it["method"].is_string();
        assert_valid(
            frame,
            received.iter().find(is_its_request).and_then(|it| it["method"].as_str()),
        );
    }
}

fn definition(method: &str, kind: &str) -> &'static str {
    let mut all = SCHEMA["$defs"].as_object().unwrap().iter();
    let found = all.find(|(name, it)| it["x-method"] == method && name.ends_with(kind));
    found.unwrap_or_else(|| panic!("the schema has no {kind} for `{method}`")).0
}

fn validator(name: &'static str) -> Arc<Validator> {
    static BUILT: LazyLock<Mutex<HashMap<&str, Arc<Validator>>>> = LazyLock::new(Mutex::default);
    let build = || {
        let schema = json!({ "$defs": SCHEMA["$defs"], "$ref": format!("#/$defs/{name}") });
        Arc::new(jsonschema::draft202012::new(&schema).unwrap())
    };
    Arc::clone(BUILT.lock().unwrap().entry(name).or_insert_with(build))
}
