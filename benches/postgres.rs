//! Servers on a PostgreSQL cluster that syncs every commit.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cluster::{Cluster, Database, PASSWORD, succeed};
use crate::http::Connection;
use crate::measure::{Samples, report};
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;
use crate::serve::{COMPLETIONS, Server, scaled, turn};
use crate::wire::{Traffic, Wire};

const SESSIONS: usize = 64;
const HOSTS: usize = 100;

/// Two functions that give the entries of the latest stored turn, as the host passed them. The
/// planner calls each once.
const SAME_ENTRIES: &str = r#"
    SET ROLE tackroom;
    CREATE VIEW latest_entries AS
    SELECT id, event < 3 AS is_opening, ROW(
        event, first_text_event, kind, data, text, image_types, image_data, tokens, only_for, through,
        CASE WHEN data LIKE '%"origin":"prompt"%' THEN 'prompt'
            WHEN data LIKE '{"attemptStarted"%' THEN 'attempt started'
            WHEN data LIKE '{"attemptEnded"%' THEN 'thread unchanged' ELSE 'none' END,
        'script', 'script/any'
    )::new_entry AS entry FROM entries WHERE turn = (SELECT max(id) FROM turns WHERE run LIKE '%-%');
    CREATE FUNCTION same_entries(opening boolean) RETURNS new_entry[] IMMUTABLE LANGUAGE sql
    AS 'SELECT array_agg(entry ORDER BY id) FROM latest_entries WHERE is_opening = opening';
    CREATE FUNCTION same_end() RETURNS turn_end IMMUTABLE LANGUAGE sql
    AS 'SELECT status, last_event, error, usage, attempts FROM turns ORDER BY id LIMIT 1';"#;

/// The three statements of a warm turn.
const SAME_WRITES: &str = r"
    SELECT taken FROM acquire_lease('pgbench ' || :client_id, 1, 20, NULL) \gset
    SELECT turn FROM begin_turn(ROW('pgbench ' || :client_id, :taken, 1, 'here'), ROW(NULL,
        lpad(:taken, 36, '0'), '(server)', 'main', 'script/any', 'script', '/work', NULL, false
    ), same_entries(true), '{}', '{}') \gset
    SELECT append_entries(ROW('pgbench ' || :client_id, :taken, 1, 'here'), :turn, same_entries(false),
        ARRAY[ROW('script/any', 1, 0, 0, 0, 0, 0, 0, 0)::charge], '{}', same_end(), true);";

/// What one relayed batch costs the database: its write, and its follower's read.
const RELAY: &str = r"
    \set id random(1, 1000000000000)
    WITH added AS (INSERT INTO relayed_events VALUES (:client_id, :id, repeat('x', 40)))
    SELECT pg_notify('tackroom', 'turn ' || :client_id);
    SELECT * FROM relayed_events WHERE run = :client_id AND id >= :id ORDER BY id LIMIT 1;";

pub fn run() {
    let cluster = Cluster::start(&["fsync=on", "max_connections=300"]);
    round_trips(&cluster.database());
    throughput(&cluster.database());
    let database = cluster.database();
    following(&database);
    relaying(&database);
}

fn server(url: &str, mut config: Value) -> Server {
    config["store"] = json!({ "url": url });
    Server::start_in(Room::new(&["script"], config), &[])
}

fn round_trips(database: &Database) {
    let (wire, model) =
        (Wire::before(database.cluster.port), ModelServer::answering(|_| Reply::text("hello")));
    let providers = json!({ "models": { "providers": { "local": model.provider(Api::Chat) } } });
    let server = server(&database.url_at(&wire.address), providers);
    let limits = ["--budget-tokens", "1000000000", "--max-turns", "9"];
    let clients = [
        ("the server's token", server.connect()),
        ("a user's", server.connect_as("ann", "user", &limits)),
    ];
    for (token, mut client) in clients {
        for provider in ["script", "local"] {
            let (model, session) =
                (format!("{provider}/any"), format!("x-tackroom-session: {provider}"));
            let request =
                json!({ "model": model, "messages": [{ "role": "user", "content": "hello" }] });
            let complete = |client: &mut Connection, headers: &[&str]| {
                assert_eq!(client.call(COMPLETIONS, headers, &request.to_string()).text(), "hello");
            };
            let completing = |client: &mut Connection| complete(client, &[&session]);
            let with_key = |client: &mut Connection| {
                complete(
                    client,
                    &[&session, &format!("x-tackroom-proxy-key: {}", uuid::Uuid::new_v4())],
                );
                thread::sleep(Duration::from_millis(10));
            };
            let request = json!({ "model": model, "session": provider, "message": "hello" });
            let starting = |client: &mut Connection| {
                client.call("POST /api/turns", &[], &request.to_string()).is(202);
                // Following would be a request of its own.
                thread::sleep(Duration::from_millis(25));
            };
            let routes = [
                ("/v1", &completing as &dyn Fn(&mut Connection)),
                ("/api", &starting),
                ("/v1 with a key", &with_key),
            ];
            for (route, turn) in routes {
                let mut counted: Vec<_> =
                    (0..40).map(|_| wire.during(|| turn(&mut client))).collect();
                counted.sort();
                let Traffic { round_trips, statements } = counted[counted.len() / 2];
                let harness = if provider == "local" { "built-in" } else { provider };
                let label = format!("round trips: {route}, {harness}, {token}");
                report(&label, format_args!("{round_trips}  ({statements} statements)"));
            }
        }
    }
}

fn throughput(database: &Database) {
    let number = |sql| database.sql(sql).parse::<f64>().unwrap();
    let sizes = || {
        [
            number("SELECT pg_current_wal_lsn() - '0/0'"),
            number("SELECT pg_database_size(current_database())"),
        ]
    };
    let (first, count) = (server(&database.url(), json!({})), scaled(20_000));
    let mut client = first.connect();
    Samples::time(scaled(2000), 1, || turn(&mut client, 0)).report("a warm turn");
    database.sql(SAME_ENTRIES);
    drop(first);

    // The two sides take turns, and each has the machine to itself.
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let server = server(&database.url(), json!({}));
        server.load_on(SESSIONS, SESSIONS * 4);
        ours.push(server.load_on(SESSIONS, count));
        drop(server);
        let rates = [SESSIONS, 10].map(|clients| pgbench(database, SAME_WRITES, clients, count));
        theirs.push(rates[0].max(rates[1]));
    }
    let kinds = database.sql(
        "SELECT DISTINCT string_agg(kind || ' ' || event, ', ' ORDER BY id) FROM entries GROUP BY turn",
    );
    assert_eq!(kinds.lines().count(), 1, "pgbench must write what the server does:\n{kinds}");
    let [ours, theirs] = [ours, theirs].map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[1]
    });
    report(&format!("{SESSIONS} sessions, turns a second"), format_args!("{ours:.0}"));
    report("  pgbench, at the better of 64 and 10 clients", format_args!("{theirs:.0}"));
    report("  the server's share of that", format_args!("{:.0}%", ours / theirs * 100.0));

    database.sql("TRUNCATE unindexed; CHECKPOINT");
    let (server, before) = (server(&database.url(), json!({})), sizes());
    server.load_on(SESSIONS, count);
    let started = Instant::now();
    server.connect().call("GET /api/search?q=absent", &[], "").is(200);
    report("indexing a turn's messages", format_args!("{:.0?}", started.elapsed() / count as u32));
    for ((label, before), after) in ["log", "tables and indexes"].iter().zip(before).zip(sizes()) {
        report(
            &format!("bytes of {label} for a turn"),
            format_args!("{:.0}", (after - before) / count as f64),
        );
    }
}

/// Runs the script so many times in all, with the server's settings, and gives the runs a second.
fn pgbench(database: &Database, script: &str, clients: usize, count: usize) -> f64 {
    let file = database.cluster.folder().join("script.sql");
    std::fs::write(&file, script).unwrap();
    let settings = "-c search_path=tackroom -c jit=off -c enable_seqscan=off -c plan_cache_mode=force_generic_plan";
    let mut command = database.cluster.client("pgbench");
    command.envs([("PGHOST", "127.0.0.1"), ("PGOPTIONS", settings), ("PGPASSWORD", PASSWORD)]);
    command.args(["--no-vacuum", "--protocol=prepared", "--jobs=2", "--file"]).arg(file);
    command.arg(format!("--client={clients}")).arg(format!("--transactions={}", count / clients));
    let said = succeed(command.args(["--username=tackroom", &database.name]));
    said.split_once("tps = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

fn following(database: &Database) {
    let ([own, other], count) = ([(); 2].map(|()| server(&database.url(), json!({}))), scaled(500));
    let start = |steps: Vec<Value>| {
        let request = json!({ "model": "script/any", "message": json!(steps).to_string() });
        let id =
            own.connect().call("POST /api/turns", &[], &request.to_string()).is(202)["id"].take();
        format!("/api/turns/{}", id.as_str().unwrap())
    };
    let follow = |server: &Server, turn: &str| {
        let mut stream = server.connect();
        stream.call(&format!("GET {turn}/events"), &[], "").is(200);
        stream
    };

    let turn = start(
        (0..count).flat_map(|_| [json!({ "sleepMs": 15 }), json!({ "text": "word " })]).collect(),
    );
    let arrivals = |server| {
        let mut stream = follow(server, &turn);
        Vec::from_iter((0..count).map(|_| (stream.until("text"), Instant::now()).1))
    };
    let (near, far) = thread::scope(|threads| {
        let near = threads.spawn(|| arrivals(&own));
        let far = arrivals(&other);
        (near.join().unwrap(), far)
    });
    let delays = near.into_iter().zip(far).map(|(near, far)| far.saturating_duration_since(near));
    let delays = Samples::of(delays.collect());
    delays.report("text on another host, after the same on its own");
    report("  the slowest", format_args!("{:.2?}", delays.percentile(100)));

    let turn = start(vec![json!({ "ask": ["next"] }); count * 2]);
    let (mut stream, mut client) = (follow(&other, &turn), own.connect());
    let mut answer = || {
        let request = stream.until("question")["request"].take();
        let started = Instant::now();
        client.call(&format!("POST {turn}/requests/{request}"), &[], r#"{"text":"yes"}"#).is(204);
        stream.until("closed");
        started.elapsed()
    };
    Samples::collect(count, &mut answer)
        .report("from an answer on one host to its event on another");
}

fn relaying(database: &Database) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listen = async || {
        let (client, connection) =
            tokio_postgres::connect(&database.url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute("LISTEN tackroom").await.unwrap();
        client
    };
    for hosts in [2, HOSTS] {
        let _listeners = Vec::from_iter((0..hosts).map(|_| runtime.block_on(listen())));
        let rate = pgbench(database, RELAY, 10, scaled(10_000));
        report(
            &format!("relayed batches a second, with {hosts} hosts listening"),
            format_args!("{rate:.0}"),
        );
    }
}
