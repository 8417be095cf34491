//! The guide's commands that create, back up and restore a database.

use std::process::Command;
use std::sync::Arc;

use super::{block, wait_for_go};
use crate::hosts::configure;
use crate::support::http::TOKEN;
use crate::support::postgres::{Cluster, Database, program, succeed};
use crate::support::server::{COMPLETIONS, Server, completion};
use crate::support::{Room, built, json, wait_until};

/// Runs commands as the database's superuser.
fn run(cluster: &Cluster, commands: &str) {
    let (client, mut bash) = (cluster.client("psql"), Command::new("/bin/bash"));
    bash.env_clear().envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    bash.env_remove("PGOPTIONS").env("PATH", program("psql").parent().unwrap());
    succeed(bash.args(["-ec", commands]).current_dir(cluster.folder()));
}

fn write_diary(server: &Server, reply: &str) {
    let request = completion("diary/any", json!({ "calls": [], "reply": reply })).to_string();
    let response = server.connect().call(COMPLETIONS, &["x-tackroom-session: diary"], &request);
    assert_eq!(response.text(), reply);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn after_a_restore_threads_are_seeded_again_and_no_lease_or_login_is_left() {
    let (cluster, mut room) = (Cluster::start(&[]), Room::scripted());
    room.install(&built("diary"));
    // The dump's lease would outlast the test.
    room.set_env("TACKROOM_TIME_LIMITS", "lease=600");
    let serve = |name: &str| {
        let database = Database { cluster: Arc::clone(&cluster), name: name.into() };
        configure(&room, &database, json!({ "tools": { "approval": "allow" } }));
        room.serve(&[])
    };
    // The cluster has the user already, whose password the guide has the operator type.
    let set_up = block("sh", "createuser");
    run(&cluster, set_up.split_once("--pwprompt tackroom\n").unwrap().1);
    let server = serve("tackroom");
    write_diary(&server, "kept");
    let login = server.post("/api/login", json!({ "token": TOKEN }));
    let cookie = login.header("set-cookie").unwrap().split(';').next().unwrap();
    let status_with_cookie = |server: &Server| {
        let mut browser = server.connect();
        browser.token = None;
        browser.call("GET /api/me", &[&format!("cookie: {cookie}")], "").status
    };
    assert_eq!(status_with_cookie(&server), 200);
    let running = server.start("script", "running", json!([wait_for_go()]));
    wait_until("its command runs", || room.read("ran").is_some());

    run(&cluster, &block("sh", "pg_dump"));
    write_diary(&server, "lost");
    room.write("go", "");
    server.stop();
    run(&cluster, &block("sh", "pg_restore"));

    let server = serve("tackroom_restored");
    assert_eq!(status_with_cookie(&server), 401);
    assert_eq!(server.result(&running)["error"]["code"], "interrupted");
    assert_eq!(server.say_in("running", "Again").text(), "Again");
    write_diary(&server, "new");
    assert_eq!(room.read("thread-findings").unwrap(), "new\nresumed\nseeded\n");
    let found = |word| room.tackroom(&["sessions", "search", word, "--json"]).ok().json();
    assert_ne!(found("kept"), json!([]));
    assert_eq!(found("lost"), json!([]));
}
