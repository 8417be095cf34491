//! What lives on one machine: native threads, copies of delivered files, and workspaces.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;

use super::{configure, machine, servers};
use crate::support::codex::{BOTH, CodexRoom, counts};
use crate::support::model::Reply;
use crate::support::postgres::Database;
use crate::support::server::Client;
use crate::support::*;

fn write(name: &str) -> Value {
    json!({ "tool": "write", "args": { "path": name, "content": "marmalade" }, "quiet": true })
}

fn read(name: &str) -> Value {
    json!([{ "tool": "read", "args": { "path": name } }])
}

fn allowing(database: &Database) -> Room {
    let room = machine(database);
    configure(&room, database, json!({ "tools": { "approval": "allow" } }));
    room
}

#[track_caller]
fn refuses(host: &Client, session: &str) {
    let message = host.say_in(session, read("f")).fails(503, "workspace_unavailable");
    assert!(message.contains(" that folder") && message.contains("reset the session"), "{message}");
}

#[test]
#[ignore = "needs PostgreSQL and scripts/install-agents"]
fn each_machine_keeps_its_own_codex_thread_and_a_delete_reaches_both() {
    let database = Database::new();
    let rooms = [["One.", "Three."], ["Two.", "Four."]].map(|answers| {
        let mut room = CodexRoom::new(BOTH[1], answers.map(Reply::text));
        room.set("store.url", json!(database.url()));
        room
    });
    let [a, b] = &rooms;
    let workspace = ["--workspace", a.workspace.to_str().unwrap()];
    let said = ["Ask 1.", "One.", "Ask 2.", "Two.", "Ask 3.", "Three.", "Ask 4."];
    for (turn, room) in [a, b, a, b].into_iter().enumerate() {
        room.say("local/any", said[2 * turn], &workspace).ok();
        let heard = counts(&room.last_request(), said);
        assert_eq!(heard, std::array::from_fn(|index| usize::from(index <= 2 * turn)));
        assert_eq!(room.threads().len(), 1);
    }
    let _server = a.serve(&[]);
    b.tackroom(&["sessions", "delete", "s"]).ok();
    assert_eq!(rooms.each_ref().map(|room| room.threads().len()), [0, 0]);
    assert!(!database.holds("Ask 1."));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_delete_names_a_machine_that_is_down_and_that_machine_finishes_it_later() {
    let database = Database::new();
    let [a, mut b] = [(); 2].map(|()| {
        let room = Room::new().with_probe();
        let probe =
            json!({ "enabled": true, "config": { "journal": room.workspace.join("journal") } });
        configure(&room, &database, json!({ "plugins": { "entries": { "probe": probe } } }));
        room
    });
    a.prompt("probe", "remember thread-of-a").ok();
    assert!(b.prompt("probe", "remember thread-of-b").text().starts_with("[null,"));
    b.set_env("TACKROOM_TIME_LIMITS", "other_host=0.1");
    let delete = || b.tackroom(&["sessions", "delete", "s", "--json"]);
    for _ in 0..2 {
        let message = delete().fails_with("harness_failure");
        assert!(message.contains("the session is deleted, but the machine "), "{message}");
    }
    let removed = |thread: &str| json!({ "reset": ["probe", "s", thread, true] });
    assert!(
        b.journal().contains(&removed("thread-of-b"))
            && !b.journal().contains(&removed("thread-of-a"))
    );

    let _server = a.serve(&[]);
    wait_until("the thread is removed", || !database.holds("thread-of"));
    assert!(a.journal().contains(&removed("thread-of-a")));
    delete().fails_with("session_not_found");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_delivered_file_is_served_by_every_host_and_its_copies_go_with_the_session() {
    let database = Database::new();
    let ([a, b, c], rooms) = servers(&database);
    rooms[0].write("note.txt", "marmalade");
    let deliver = json!([{ "tool": "message", "args": { "text": "Here.", "media": "note.txt" }, "quiet": true }]);
    let path = a.say_in("s", deliver).is(200)["tackroom"]["media"][0]["path"].take();
    let name = Path::new(path.as_str().unwrap()).file_name().unwrap().to_str().unwrap();
    let download = format!("/api/sessions/s/media/{name}");
    assert_eq!(b.get(&download).body, "marmalade");
    let shown = rooms[2].session("s")["turns"][0]["media"][0]["path"].take();
    assert!(Path::new(shown.as_str().unwrap()).starts_with(&rooms[2].home));
    assert_eq!(fs::read_to_string(shown.as_str().unwrap()).unwrap(), "marmalade");

    c.delete("/api/sessions/s").is(204);
    assert!(!database.holds("marmalade") && !rooms.iter().any(|room| room.stores("marmalade")));
    b.get(&download).fails(404, "media_not_found");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sessions_own_files_need_a_shared_mount_and_a_session_without_any_goes_anywhere() {
    let database = Database::new();
    let rooms = [(); 3].map(|()| allowing(&database));
    fs::create_dir(rooms[0].home.join("workspaces")).unwrap();
    symlink(rooms[0].home.join("workspaces"), rooms[1].home.join("workspaces")).unwrap();
    let [a, mounted, apart] = rooms.each_ref().map(|room| room.serve_apart(&[]));
    for host in [&a, &apart, &a] {
        assert!(!host.say_in("s", read("f")).text().contains("marmalade"));
    }
    assert!(!database.holds("The workspace has changed"));
    a.say_in("s", json!([write("f"), { "text": "Done." }])).is(200);
    refuses(&apart, "s");
    assert!(mounted.say_in("s", read("f")).text().contains("marmalade"));
    assert_eq!(rooms[2].session("s")["turns"].as_array().unwrap().len(), 5);

    // The mount goes away under the very host that used it last.
    let (mount, away) = (rooms[0].home.join("workspaces"), rooms[0].home.join("away"));
    fs::rename(&mount, &away).unwrap();
    refuses(&mounted, "s");
    apart.post("/api/sessions/s/reset", json!({})).is(204);
    assert_eq!(apart.say_in("s", "hi").text(), "hi");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_dies_in_a_sessions_first_command_leaves_a_sign_of_its_files() {
    let database = Database::new();
    let rooms = [(); 2].map(|()| allowing(&database));
    let [a, apart] = rooms.each_ref().map(|room| room.serve_apart(&[]));
    let command =
        json!([{ "tool": "exec", "args": { "command": "echo marmalade > f; sleep 600" } }]);
    a.start("script", "s", command);
    let written = format!("{}/workspaces/*/f", rooms[0].home.display());
    wait_until("the command has written", || glob::glob(&written).unwrap().count() == 1);
    a.process.signal(Signal::KILL);
    a.process.wait();
    database.sql("UPDATE leases SET expires = now()");
    refuses(&apart, "s");
    assert!(rooms[0].serve_apart(&[]).say_in("s", read("f")).text().contains("marmalade"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_servers_workspace_must_be_the_same_folder_whatever_other_sessions_do_in_it() {
    let database = Database::new();
    let rooms = [(); 3].map(|()| allowing(&database));
    let shared = ["--workspace", rooms[0].workspace.to_str().unwrap()];
    let [a, mounted] = [0, 1].map(|index| rooms[index].serve_apart(&shared));
    rooms[2].write("other", "");
    let apart = rooms[2].serve(&[]);
    a.say_in("s", json!([write("f"), { "text": "Done." }])).is(200);
    refuses(&apart, "s");
    fs::remove_file(rooms[0].workspace.join("f")).unwrap();
    mounted.say_in("s", json!([write("f"), { "text": "Done." }])).is(200);

    let away = rooms[0].scratch.path().join("away");
    fs::rename(&rooms[0].workspace, &away).unwrap();
    fs::create_dir(&rooms[0].workspace).unwrap();
    refuses(&mounted, "s");
    fs::rename(&away, &rooms[0].workspace).unwrap();

    // Whoever sees the old folder may take the session to a new one, as on one machine.
    let moved = rooms[2].play(json!([{ "text": "Moved." }]), &["--session", "s"]).ok().json();
    assert_eq!(moved["previousWorkspace"], shared[1]);
}
