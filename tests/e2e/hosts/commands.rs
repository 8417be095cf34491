//! The commands under a configuration that has `store.url`.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{configure, machine};
use crate::mcp::fake;
use crate::support::postgres::{Cluster, Database, PASSWORD, succeed};
use crate::support::*;

fn use_url(room: &Room, url: &str) {
    room.configure(json!({ "store": { "url": url } }));
}

fn list(room: &Room) -> Ran {
    room.tackroom(&["sessions", "list", "--json"])
}

/// The finding of `doctor` with this code.
#[track_caller]
fn finding(room: &Room, code: &str) -> Value {
    let report = room.tackroom(&["doctor", "--json"]);
    assert!(!format!("{report:?}").contains(PASSWORD), "{report:#?}");
    let findings = report.json()["findings"].take();
    let found = findings.as_array().unwrap().iter().find(|it| it["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {findings:#}")).clone()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_command_uses_the_database_and_makes_no_sqlite_file() {
    let database = Database::new();
    let (one, other) = (machine(&database), machine(&database));
    let told = |command: &str| other.tackroom(&Vec::from_iter(command.split(' '))).ok().stdout;
    one.prompt("script", "marmalade").ok();
    one.spawn(&["chat", "-m", "script/any", "--session", "chatted"]).feed("quince\n").wait().ok();
    one.token("ann", "user", &[]);
    one.tackroom(&["plugins", "disable", "codex"]).ok();
    for (command, part) in [
        ("sessions list", "chatted"),
        ("sessions show s", "marmalade"),
        ("sessions search QUINCE", "chatted"),
        ("sessions export chatted", "quince"),
        ("tokens list", "ann"),
        ("usage --json", r#""turns":2"#),
        ("audit", "token_created"),
        ("audit", "plugin_disabled"),
    ] {
        let told = told(command);
        assert!(told.contains(part), "{command}: {told}");
    }
    told("sessions reset s");
    assert_eq!(one.transcript("s"), [""; 0]);
    told("sessions delete s");
    assert!(!database.holds("marmalade") && database.holds("quince"));
    told("sessions prune --older-than 0s");
    assert_eq!(list(&one).ok().json(), json!([]));

    let message = finding(&one, "database")["message"].take();
    let expected = format!("127.0.0.1:{}/{}, which answers", database.cluster.port, database.name);
    assert!(message.as_str().unwrap().contains(&expected), "{message}");
    for room in [one, other] {
        let files = fs::read_dir(room.home.join("sessions")).unwrap().flatten();
        assert_eq!(Vec::from_iter(files.map(|file| file.file_name())), ["machine"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_command_acts_on_a_stale_sqlite_store_even_under_a_broken_configuration() {
    let (room, database) = (Room::scripted(), Database::new());
    room.prompt("script", "stale").ok();
    room.token("ann", "user", &[]);
    room.tackroom(&["backup", "old.tar"]).ok();
    configure(&room, &database, json!({}));
    assert_eq!(finding(&room, "unused_sqlite_store")["severity"], "warning");
    room.tackroom(&["store", "copy", "--to", &database.url()]).ok();
    assert_eq!(finding(&room, "unused_sqlite_store")["severity"], "info");
    let stale = || fs::read(room.home.join("sessions/sessions.db")).unwrap();
    let before = stale();

    let revoke = || room.tackroom(&["tokens", "revoke", "ann", "--json"]);
    for text in ["{ store: { url: 'x' }", "{ store: { url: '${UNSET}' } }"] {
        fs::write(room.home.join("tackroom.json"), text).unwrap();
        assert!(revoke().fails_with("invalid_config").contains("Nothing was done"));
        room.tackroom(&["restore", "old.tar", "--json"]).fails_with("invalid_config");
    }
    for settings in [json!({}), json!({ "agents": 5 })] {
        configure(&room, &database, settings);
        for (command, tool) in
            [(["backup", "new.tar"], "pg_dump"), (["restore", "old.tar"], "pg_restore")]
        {
            let ran = room.tackroom(&[&command[..], &["--json"]].concat());
            let refusal = ran.fails_with("invalid_request");
            assert!(refusal.contains(tool) && !refusal.contains(PASSWORD), "{refusal}");
        }
    }
    assert!(revoke().ok().stderr.contains("going on without the configuration"));
    assert_eq!(database.sql("SELECT name FROM tokens WHERE revoked IS NOT NULL"), "ann");
    assert!(stale() == before && !room.workspace.join("new.tar").exists());
}

/// Makes `NAME.key` and `NAME.crt`. Without an `authority`, the certificate is one.
fn certify(folder: &Path, name: &str, authority: Option<&str>) {
    let mut openssl = Command::new("openssl");
    let mut arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.crt"
    );
    arguments.extend(authority.map(|authority| {
        format!(
            " -CA {authority}.crt -CAkey {authority}.key -addext basicConstraints=CA:false \
             -addext subjectAltName=IP:127.0.0.1"
        )
    }));
    succeed(openssl.args(arguments.split(' ')).current_dir(folder));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_as_the_url_asks_and_each_failure_to_connect_is_explained() {
    let (mut room, cluster) = (Room::scripted(), Cluster::start(&[]));
    room.set_env("TACKROOM_LOG", "trace");
    let database = cluster.database();
    let url = database.url();
    let fails = |url: &str, code: &str, parts: &[&str]| {
        use_url(&room, url);
        let ran = list(&room);
        let message = ran.fails_with(code);
        assert!(parts.iter().all(|part| message.contains(part)), "{url}: {message}");
        assert!(!format!("{ran:?}").contains(PASSWORD), "{ran:#?}");
    };
    fails(
        &url.replace('@', "x@"),
        "store_failure",
        &["password authentication failed", "check the URL"],
    );
    fails(&url.replace(&format!(":{PASSWORD}@"), "@"), "store_failure", &["PGPASSWORD"]);
    fails(&format!("{url}x"), "store_failure", &["does not exist"]);
    fails(
        &format!("{url}?sslmode=require"),
        "store_failure",
        &["does not support TLS", "sslmode=disable"],
    );
    cluster.stop();
    fails(&url, "store_unavailable", &[&format!("127.0.0.1:{}", cluster.port), "refused"]);
    assert_eq!(finding(&room, "store_unavailable")["severity"], "error");

    // Relative paths start at the configuration's folder.
    for (name, authority) in
        [("ca", None), ("other", None), ("server", Some("ca")), ("tackroom", Some("ca"))]
    {
        certify(&room.home, name, authority);
    }
    for name in ["ca.crt", "server.crt", "server.key"] {
        cluster.write(name, &fs::read(room.home.join(name)).unwrap());
    }
    cluster.write("postgresql.auto.conf", b"ssl = on\nssl_ca_file = 'ca.crt'\n");
    let rules =
        "local all all trust\nhostssl db1 all all cert\nhostssl all all all scram-sha-256\n";
    cluster.write("pg_hba.conf", rules.as_bytes());
    cluster.resume();
    let certified =
        cluster.database().url().replace(&format!(":{PASSWORD}"), "") + "?sslrootcert=ca.crt";

    for url in [
        format!("{url}?sslrootcert=ca.crt"),
        format!("{url}?sslmode=require"),
        format!("{certified}&sslcert=tackroom.crt&sslkey=tackroom.key"),
    ] {
        use_url(&room, &url);
        let ran = list(&room).ok();
        assert!(!ran.stderr.contains(PASSWORD), "{ran:#?}");
    }
    fs::copy(room.home.join("tackroom.key"), room.workspace.join("client.key")).unwrap();
    use_url(&room, &format!("{certified}&sslcert=tackroom.crt&sslkey=../workspace/client.key"));
    room.install(&built("script"));
    let read = room.play(json!([{ "tool": "read", "args": { "path": "client.key" } }]), &[]).text();
    assert!(read.contains("Tackroom's own") && !read.contains("PRIVATE KEY"), "{read}");

    let by_name = database.url_at(&format!("localhost:{}", cluster.port));
    for (url, parts) in [
        (format!("{url}?sslrootcert=other.crt"), &["UnknownIssuer", "?sslrootcert=FILE"][..]),
        (format!("{url}?sslmode=require&sslrootcert=other.crt"), &["UnknownIssuer"]),
        (format!("{url}?sslmode=verify-full"), &["UnknownIssuer", "?sslrootcert=FILE"]),
        (format!("{by_name}?sslrootcert=ca.crt&hostaddr=127.0.0.1"), &["not valid for name"]),
        (format!("{url}?sslrootcert=missing.crt"), &["missing.crt cannot be read"]),
        (url.clone(), &["no encryption", "pg_hba.conf"]),
        (certified, &["client certificate"]),
    ] {
        fails(&url, "store_failure", parts);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_password_is_treated_as_a_key() {
    let database = Database::new();
    let without_password = database.url().replace(&format!(":{PASSWORD}"), "");
    // A command inherits `LC_*`, unless the variable holds a key.
    for (url, variable, value) in [
        ("${LC_DATABASE}", "LC_DATABASE", &*database.url()),
        (&without_password, "PGPASSWORD", PASSWORD),
    ] {
        let mut room = Room::scripted();
        room.set_env("PATH", "/usr/bin:/bin");
        room.set_env("LC_HARMLESS", "inherited");
        room.set_env("TACKROOM_LOG", "trace");
        room.set_env(variable, value);
        room.write("leak.txt", format!("file {PASSWORD}"));
        let (head, tail) = PASSWORD.split_at(9);
        let mut steps = vec![
            json!({ "text": format!("reply {head}") }),
            json!({ "text": format!("{tail} ") }),
            json!({ "tool": "read", "args": { "path": "leak.txt" } }),
            json!({ "tool": "exec", "args": { "command": "env" } }),
        ];
        let server =
            (variable == "PGPASSWORD").then(|| ("a", fake(&room, "a", &["2", "--drills"])));
        steps.extend(server.iter().map(|_| json!({ "tool": "a__environment" })));
        room.configure(json!({
            "store": { "url": url },
            "mcp": { "servers": Value::from_iter(server) },
            "agents": { "defaults": { "sandbox": { "mode": "off" } } },
        }));
        let ran = room.play(json!(steps), &["--yes"]);
        assert!(!format!("{ran:?}").contains(PASSWORD), "{ran:#?}");
        let reply = ran.text();
        for part in ["reply [REDACTED]", "file [REDACTED]", "LC_HARMLESS=inherited"] {
            assert!(reply.contains(part), "{reply}");
        }
        assert_eq!(reply.contains(r#""cwd""#), variable == "PGPASSWORD", "{reply}");
        assert!(!reply.contains(variable), "{reply}");
        assert!(!room.stores(PASSWORD));
    }
    assert!(database.holds("file [REDACTED]") && !database.holds(PASSWORD));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reload_that_changes_the_store_is_reported_and_the_host_keeps_its_database() {
    let database = Database::new();
    let room = machine(&database);
    let server = room.serve(&[]);
    room.configure(json!({}));
    let problems = || server.get("/api/plugins").is(200)["problems"].to_string();
    wait_until("the change is reported", || problems().contains("another `store`"));
    server.say_in("s", "hello").is(200);
    assert_eq!(database.sql("SELECT key FROM sessions"), "s");
    configure(&room, &database, json!({}));
    wait_until("the problem is gone", || problems() == "[]");
    assert!(!format!("{:?}", server.stop()).contains(PASSWORD));
}
