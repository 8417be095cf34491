//! Plugins that are built with today's SDK and header, on the first released host.

use crate::examples::with_c_guard;
use crate::frozen_abi::{c_steward, exercise_by_command, rust_ledger};
use crate::support::*;

fn on_released_host(mut room: Room) -> Room {
    let program = checkout().join(".tools/released-host/tackroom");
    assert!(program.is_file(), "run scripts/install-released-host first");
    room.program = program;
    room
}

#[test]
#[ignore = "needs scripts/install-released-host"]
fn a_plugin_that_uses_nothing_new_works() {
    let room = on_released_host(rust_ledger("ledger-rebuilt"));
    let details = room.tackroom(&["plugins", "inspect", "ledger", "--json"]).ok().json();
    assert_eq!(
        (&details["manifest"]["abi"], details["manifest"].get("requires")),
        (&json!("1.1"), None)
    );
    exercise_by_command(&room);
}

#[test]
#[ignore = "needs scripts/install-released-host"]
fn an_enabled_guard_fails_turns_instead_of_guarding_nothing() {
    let rust = Room::scripted();
    rust.install(&built("guard"));
    for (room, id, reason) in [
        (rust, "guard", "hooks/1"),
        (c_steward(), "steward", "ABI 1.1"),
        (with_c_guard().0, "c-guard", "hooks/1"),
    ] {
        let room = on_released_host(room);
        room.entry(id, json!({ "enabled": true }));
        let write = json!([{ "tool": "write", "args": { "path": "a", "content": "" } }]);
        let ran =
            room.tackroom(&["run", &write.to_string(), "-m", "script/any", "--yes", "--json"]);
        assert!(ran.fails_with("plugin_unavailable").contains(reason));
        assert_eq!(room.read("a"), None);

        room.entry(id, json!({}));
        assert_eq!(room.prompt("script", "hi").text(), "hi");
    }
}
