//! What users can reach of each other's sessions, turns and files: nothing.

use super::{column, exec, question, write};
use crate::support::server::{Client, Server};
use crate::support::{Room, json};

fn ann_and_bob(room: &Room, server: &Server) -> [Client; 2] {
    ["ann", "bob"].map(|name| server.client(room.token(name, "user", &[])))
}

#[test]
fn two_users_with_one_key_never_meet_and_an_admin_sees_both() {
    let room = Room::scripted();
    let server = room.serve_apart(&[]);
    let [ann, bob] = ann_and_bob(&room, &server);
    for (client, text) in [(&ann, "apple pie"), (&bob, "banana pie"), (&*server, "cherry pie")] {
        let reply = client.say_in("s", text);
        assert_eq!(reply.header("x-tackroom-session"), Some("s"));
        assert_eq!(reply.is(200)["tackroom"]["session"], "s");
    }
    let transcript = ann.get("/api/sessions/s").is(200);
    assert_eq!(transcript["session"]["key"], "s");
    assert_eq!(column(&transcript["messages"], "text"), ["apple pie"; 2]);
    let hits = &ann.get("/api/search?q=pie").is(200)["hits"];
    assert_eq!(
        (column(hits, "snippet"), column(hits, "session")),
        (vec!["apple pie"; 2], vec!["s"; 2])
    );
    let keys =
        |client: &Client| column(&client.get("/api/sessions").is(200)["sessions"], "key").join(" ");
    assert_eq!([keys(&ann), keys(&server)], ["s", "s token:bob:s token:ann:s"]);

    let bobs = "/api/sessions/token:bob:s";
    for refused in [ann.get(bobs), ann.post(&format!("{bobs}/reset"), json!({})), ann.delete(bobs)]
    {
        refused.fails(404, "session_not_found");
    }
    ann.say_in("token:bob:s", "hello").is(200);
    ann.delete("/api/sessions/s").is(204);
    assert_eq!(room.transcript("token:bob:s"), ["user: banana pie", "assistant: banana pie"]);
    server.delete(bobs).is(204);
    assert_eq!([keys(&ann), keys(&bob)], ["token:bob:s", ""]);

    let longest = "k".repeat(256);
    bob.say_in(&longest, "hello").is(200);
    server.get(&format!("/api/sessions/token:bob:{longest}")).is(200);
    let unnamed = bob.say("script", "hello").header("x-tackroom-session").unwrap().to_owned();
    bob.get(&format!("/api/sessions/{unnamed}")).is(200);
    ann.get(&format!("/api/sessions/{unnamed}")).fails(404, "session_not_found");
}

#[test]
fn a_users_turn_does_not_exist_for_another_user_on_any_server() {
    let room = Room::scripted();
    let (server, second) = (room.serve(&[]), room.serve(&[]));
    let [ann, bob] = ann_and_bob(&room, &server);
    let turn = ann.start("script", "s", json!([question()]));
    let mut events = ann.follow(&turn);
    assert_eq!(events.until("start")["session"], "s");
    events.until("question");
    let elsewhere = second.client(ann.token.clone());
    assert_eq!(elsewhere.follow(&turn).until("question")["request"], 1);

    for bob in [second.client(bob.token.clone()), bob] {
        for refused in [
            bob.get(&turn),
            bob.get(&format!("{turn}/events")),
            bob.post(&format!("{turn}/cancel"), json!({})),
            bob.post(&format!("{turn}/steer"), json!({ "text": "x" })),
            bob.post(&format!("{turn}/requests/1"), json!({ "text": "x" })),
        ] {
            refused.fails(404, "turn_not_found");
        }
        for list in ["/api/turns", "/api/turns?session=s", "/api/turns?session=token:ann:s"] {
            assert_eq!(bob.get(list).is(200)["turns"], json!([]));
        }
    }
    let listed = &second.get("/api/turns").is(200)["turns"];
    assert_eq!(
        (column(listed, "token"), column(listed, "session")),
        (vec!["ann"], vec!["token:ann:s"])
    );
    elsewhere.post(&format!("{turn}/requests/1"), json!({ "text": "yes" })).is(204);
    assert_eq!(events.until("result")["session"], "s");
    assert_eq!(elsewhere.get(&turn).is(200)["result"]["session"], "s");
}

#[cfg(target_os = "linux")]
#[test]
fn no_tool_reaches_another_users_files_even_if_the_agent_has_no_sandbox() {
    for mode in ["workspace-write", "off"] {
        let room = Room::scripted();
        let agents = json!({ "defaults": { "sandbox": { "mode": mode } } });
        room.configure(json!({ "tools": { "approval": "allow" }, "agents": agents }));
        let server = room.serve_apart(&[]);
        let [ann, bob] = ann_and_bob(&room, &server);
        let deliver = |path: &str| json!({ "tool": "message", "args": { "media": [path] } });
        let reply =
            ann.say_in("s", json!([write("diary.txt", "marmalade"), deliver("diary.txt")])).is(200);
        let delivered = reply["tackroom"]["media"][0]["path"].as_str().unwrap();
        let download = format!("/api/sessions/s/media/{}", delivered.rsplit('/').next().unwrap());
        assert_eq!(ann.get(&download).body, "marmalade");
        let folder = &ann.get("/api/sessions/s").is(200)["session"]["workspace"];
        let diary = format!("{}/diary.txt", folder.as_str().unwrap());

        let mut steps =
            vec![exec("echo it runs; cat ../*/*"), exec(&format!("ln -s {diary} link"))];
        for path in [&diary, delivered, "link"] {
            let read = json!({ "tool": "read", "args": { "path": path } });
            steps.extend([
                read,
                exec(&format!("cat {path}")),
                deliver(path),
                write(path, "spoilt"),
            ]);
        }
        let reply = bob.say_in("s", json!(steps));
        assert!(
            reply.text().contains("it runs") && !reply.body.contains("marmalade"),
            "{reply:#?}"
        );
        assert_eq!(reply.is(200)["tackroom"]["media"], json!([]));
        assert_eq!(std::fs::read_to_string(&diary).unwrap(), "marmalade");
        bob.get(&download).fails(404, "media_not_found");
        bob.get(&download.replace("/s/", "/token:ann:s/")).fails(404, "media_not_found");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_users_command_reads_the_system_and_what_the_operator_opened_but_no_other_folder() {
    // The sandbox hides `/tmp` from everybody, so these files lie elsewhere.
    let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
    let room = Room::scripted();
    let files = [
        ("backup", elsewhere.path()),
        ("opened", elsewhere.path()),
        ("letter", room.scratch.path()),
    ];
    let [backup, opened, letter] = files.map(|(name, folder)| {
        std::fs::write(folder.join(name), format!("<{name}>")).unwrap();
        folder.join(name).display().to_string()
    });
    let agents = json!({ "defaults": { "sandbox": { "readable": [&opened] } } });
    room.configure(json!({ "tools": { "approval": "allow" }, "agents": agents }));
    let server = room.serve_apart(&[]);
    let steps = json!([exec(&format!(
        "cat {backup} {opened} {letter} 2>/dev/null; git init -q && echo works"
    ))]);
    let [ann, _] = ann_and_bob(&room, &server);
    let [of_user, of_admin] = [&ann, &server].map(|client| client.say("script", &steps).text());
    assert!(of_user.starts_with("<opened>works"), "{of_user}");
    assert!(of_admin.starts_with("<backup><opened><letter>works"), "{of_admin}");
}
