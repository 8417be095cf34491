//! `tackroom audit`.

use super::{column, exec, write};
use crate::support::{Room, built, json, wait_until};

#[test]
fn approvals_denials_deletes_token_changes_and_failed_logins_are_listed_with_who_caused_them() {
    let room = Room::scripted();
    room.configure(json!({ "tools": { "deny": ["exec"] } }));
    let server = room.serve(&["--allow-yes"]);
    let ann = server.client(room.token("ann", "user", &[]));
    let turn = ann.start("script", "s", json!([write("a", "x"), write("b", "x"), exec("ls")]));
    let mut events = ann.follow(&turn);
    for (number, client, approved) in [(1, &ann, true), (2, &*server, false)] {
        events.until("approval");
        client.post(&format!("{turn}/requests/{number}"), json!({ "approved": approved })).is(204);
    }
    events.until("result");
    ann.say("script", json!([write("c", "x"), { "text": "done" }])).is(200);
    ann.result(&ann.start_with(json!({ "model": "script/any", "message": "hi", "yes": true })));
    ann.delete("/api/sessions/s").is(204);
    room.tackroom(&["tokens", "update", "ann", "--max-turns", "3"]).ok();
    room.tackroom(&["tokens", "revoke", "ann"]).ok();
    ann.get("/api/me").is(401);
    for _ in 0..3 {
        server.client("a-mistyped-password".into()).get("/api/me").is(401);
    }
    assert_eq!(
        column(&server.get("/api/audit?action=approved").is(200)["records"], "subject"),
        ["*", "write"]
    );
    server.stop();

    let mut listed = room.audit();
    // A summary may come in between, and then a repeated failure has a record of its own.
    listed.retain(|line| line != "(unknown) login_failed *");
    listed.dedup();
    assert_eq!(
        listed,
        [
            "(local) token_created ann",
            "ann approved write",
            "(server) denied write",
            "(host) denied exec",
            "(host) denied write",
            "ann approved *",
            "ann session_deleted token:ann:s",
            "(local) token_updated ann",
            "(local) token_revoked ann",
            "ann login_failed 127.0.0.1",
            "(unknown) login_failed 127.0.0.1",
        ]
    );
    assert!(!room.stores("a-mistyped-password"));
}

#[test]
fn a_user_cannot_erase_what_she_approved_and_the_operator_can() {
    let room = Room::scripted();
    let server = room.serve(&[]);
    let ann = server.client(room.token("ann", "user", &[]));
    let turn = ann.start("script", "s", json!([write("a", "marmalade\n\u{1b}[2J")]));
    ann.follow(&turn).until("approval");
    ann.post(&format!("{turn}/requests/1"), json!({ "approved": true })).is(204);
    ann.result(&turn);
    ann.delete("/api/sessions/s").is(204);
    let table = room.tackroom(&["audit", "--action", "approved"]).ok().stdout;
    assert!(
        table.contains("marmalade") && !table.contains('\u{1b}') && table.lines().count() == 2,
        "{table}"
    );

    room.tackroom(&["sessions", "delete", "token:ann:s", "--json"]).fails_with("session_not_found");
    assert!(!room.stores("marmalade"));
    assert!(room.audit().contains(&"ann approved write".to_owned()));
}

#[test]
fn plugin_changes_are_listed_whether_a_command_or_a_copied_file_made_them() {
    let room = Room::new();
    room.tackroom(&["plugins", "install", built("echo").to_str().unwrap()]).ok();
    for action in ["disable", "enable", "remove"] {
        room.tackroom(&["plugins", action, "echo"]).ok();
    }
    let done = ["installed", "disabled", "enabled", "removed"]
        .map(|it| format!("(local) plugin_{it} echo"));
    assert_eq!(room.audit(), done);

    let server = room.serve(&[]);
    let latest = || server.get("/api/audit?limit=1").is(200)["records"][0].clone();
    let file = room.install(&built("script"));
    wait_until("the new plugin", || {
        latest()["details"].as_str().is_some_and(|it| it.starts_with("loaded"))
    });
    std::fs::remove_file(file).unwrap();
    wait_until("its removal", || latest()["details"] == "gone");
    assert_eq!(room.audit().last().unwrap(), "(host) plugin_changed script");
}
