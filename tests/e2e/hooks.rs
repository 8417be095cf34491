//! What ABI 1.1 lets a plugin do before things happen, through the real loader and command.

mod guards;
mod manifests;
mod native;
mod prompts;
mod side_completions;

use crate::builtin::Rig;
use crate::support::model::{Api, Reply};
use crate::support::*;

/// The `plugins` section that enables the plugin `hooks` with `config`, and with a journal.
fn hooks_in(room: &Room, mut config: Value) -> Value {
    if !room.home.join("plugins").join(built("hooks").file_name().unwrap()).exists() {
        room.install(&built("hooks"));
    }
    config["journal"] = json!(room.workspace.join("journal"));
    json!({ "entries": { "hooks": { "enabled": true, "config": config } } })
}

/// A room with the script harness and the plugin `hooks`.
pub fn scripted(config: Value) -> Room {
    let room = Room::scripted();
    room.configure(json!({ "plugins": hooks_in(&room, config) }));
    room
}

/// The built-in runtime on a scripted model, with the plugin `hooks`.
fn with_model(api: Api, config: Value, replies: impl IntoIterator<Item = Reply>) -> Rig {
    let rig = Rig::new(api, replies);
    let plugins = hooks_in(&rig.room, config);
    rig.with_section("plugins", plugins)
}

pub fn rule(when: &str, then: impl Into<Value>) -> Value {
    json!({ "when": when, "then": then.into() })
}

/// The lines of the plugin's journal that have this key.
fn noted(room: &Room, key: &str) -> Vec<Value> {
    room.journal().into_iter().filter(|line| line.get(key).is_some()).collect()
}

/// The script harness's steps for one call.
pub fn call(tool: &str, args: Value) -> Value {
    json!([{ "tool": tool, "args": args }])
}
