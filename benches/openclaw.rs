//! Tackroom beside OpenClaw, in one run and with one client. Needs `scripts/install-openclaw`.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::checkout;
use crate::http::{Connection, TOKEN};
use crate::measure::{Samples, mebibytes, report};
use crate::processes::{family, memory};
use crate::room::Room;
use crate::serve::{COMPLETIONS, SESSIONS, scaled};

const VERSIONS: [&str; 2] = ["2026.6.11", "2026.9.6"];
const PROMPT: &str = "Pretty Polly";
/// Set once this process has namespaces of its own. They cut off the network, and end the servers.
const OFFLINE: &str = "BENCH_OFFLINE";

/// One of the hosts that are compared, with a home of its own.
struct Product {
    /// `None` for Tackroom.
    openclaw: Option<&'static str>,
    room: Room,
    port: u16,
    server: Option<Child>,
}

impl Product {
    fn new(openclaw: Option<&'static str>) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let room = Room::new(&["script"], json!({}));
        if let Some(version) = openclaw {
            let plugin = room.home().join(".openclaw/extensions/parrot");
            fs::create_dir_all(&plugin).unwrap();
            for file in fs::read_dir(checkout().join("benches/openclaw")).unwrap().flatten() {
                fs::copy(file.path(), plugin.join(file.file_name())).unwrap();
            }
            let config = lean_config(version, port).to_string();
            fs::write(room.home().join(".openclaw/openclaw.json"), config).unwrap();
        }
        Self { openclaw, room, port, server: None }
    }

    fn name(&self) -> String {
        self.openclaw.map_or("Tackroom".into(), |version| format!("OpenClaw {version}"))
    }

    fn command(&self, ours: &[&str], theirs: &[&str]) -> Command {
        let Some(version) = self.openclaw else { return self.room.command(ours) };
        let (tools, home) = (checkout().join(".tools"), self.room.home());
        let program = tools.join(format!("openclaw/{version}/node_modules/openclaw/openclaw.mjs"));
        assert!(program.exists(), "run scripts/install-openclaw");
        let mut node = Command::new(tools.join("node/bin/node"));
        node.arg(program).args(theirs).current_dir(self.room.workspace()).stdin(Stdio::null());
        // Node keeps its compiled code under `TMPDIR`.
        node.env_clear().env("HOME", &home).env("TMPDIR", &home).env("PATH", "/usr/bin:/bin");
        let off = ["NO_AUTO_UPDATE", "NO_RESPAWN", "SKIP_CHANNELS", "SKIP_CANVAS_HOST"];
        node.envs(off.map(|name| (format!("OPENCLAW_{name}"), "1")));
        node
    }

    /// The first runs make the store and fill caches, so they do not count.
    fn one_shot(&self) -> Samples {
        let mut sessions = (0..).map(|number| format!("s{number}"));
        let mut run = || {
            let session = sessions.next().unwrap();
            let ours = ["run", PROMPT, "--model", "script/any", "--session", &session];
            let theirs = ["agent", "--local", "--message", PROMPT, "--session-id", &session];
            let ran = self.command(&ours, &theirs).output().unwrap();
            assert!(String::from_utf8_lossy(&ran.stdout).contains(PROMPT), "{ran:?}");
        };
        (0..3).for_each(|_| run());
        Samples::time(if self.openclaw.is_some() { 3 } else { 300 }, 1, run)
    }

    fn serve(&mut self) {
        let log = File::create(self.room.home().join("log")).unwrap();
        let ours = ["serve", "--listen", &self.port.to_string()];
        let mut command = self.command(&ours, &["gateway", "run"]);
        command.env("TACKROOM_TOKEN", TOKEN).stdout(log.try_clone().unwrap()).stderr(log);
        self.server = Some(command.spawn().unwrap());
        while TcpStream::connect(("127.0.0.1", self.port)).is_err()
            || self.connect().call("GET /readyz", &[], "").status != 200
        {
            let ended = self.server.as_mut().unwrap().try_wait().unwrap();
            assert!(ended.is_none(), "{:?}", fs::read_to_string(self.room.home().join("log")));
            std::thread::sleep(Duration::from_millis(100));
        }
        self.turn("first");
    }

    fn connect(&self) -> Connection {
        Connection::open(&format!("127.0.0.1:{}", self.port))
    }

    /// A turn on a new connection.
    fn turn(&self, session: &str) {
        let model = if self.openclaw.is_some() { "openclaw" } else { "script/any" };
        let messages = json!([{ "role": "user", "content": PROMPT }]);
        let request = json!({ "model": model, "user": session, "messages": messages }).to_string();
        let headers = ["content-type: application/json", &format!("x-tackroom-session: {session}")];
        let response = self.connect().call(COMPLETIONS, &headers, &request);
        assert!(response.status == 200 && response.body.contains(PROMPT), "{response:?}");
    }

    /// Each session takes turns without pause for 20 seconds. Gives their times, and the turns a second.
    fn load(&self, sessions: usize) -> (Samples, f64) {
        let (started, length) = (Instant::now(), Duration::from_secs(scaled(20) as u64));
        let take_turns = |number| {
            let (session, mut times) = (format!("{number}-of-{sessions}"), Vec::new());
            while started.elapsed() < length {
                let sent = Instant::now();
                self.turn(&session);
                times.push(sent.elapsed());
            }
            times
        };
        let times = std::thread::scope(|threads| {
            let clients =
                Vec::from_iter((0..sessions).map(|n| threads.spawn(move || take_turns(n))));
            Vec::from_iter(clients.into_iter().flat_map(|client| client.join().unwrap()))
        });
        let rate = times.len() as f64 / started.elapsed().as_secs_f64();
        (Samples::of(times), rate)
    }

    fn resident_kibibytes(&self) -> u64 {
        family(self.server.as_ref().unwrap().id()).into_iter().map(|it| memory(it).resident).sum()
    }
}

impl Drop for Product {
    fn drop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}

/// Turns off all that a turn does not need. Each version refuses the other's keys for some of it.
fn lean_config(version: &str, port: u16) -> Value {
    let off = json!({ "enabled": false });
    let mut config = json!({
        "agents": { "defaults": {
            "model": "parrot/any", "maxConcurrent": SESSIONS,
            "heartbeat": { "every": "0m" }, "skills": [], "skipBootstrap": true,
        } },
        "gateway": {
            "mode": "local", "bind": "loopback", "port": port, "controlUi": off,
            "auth": { "mode": "token", "token": TOKEN },
            "http": { "endpoints": { "chatCompletions": { "enabled": true } } },
        },
        "plugins": {
            "allow": ["parrot"], "entries": { "parrot": { "enabled": true } },
            "slots": { "memory": "none" },
        },
        "browser": off, "cron": off, "discovery": { "mdns": { "mode": "off" } },
        "logging": { "consoleLevel": "warn", "level": "warn", "file": "openclaw.log" },
        "skills": { "load": { "watch": false } },
        "update": { "auto": off, "checkOnStart": false },
    });
    if version == VERSIONS[0] {
        config["models"] = json!({ "pricing": off });
    } else {
        (config["models"], config["telemetry"]) = (json!({ "catalogRefresh": off }), off);
    }
    config
}

/// Reports each product's figure, and how Tackroom's compares with the better of the others.
/// `cost` gives a number of which less is better.
fn compare(work: &str, products: &[Product], cost: impl Fn(&Product, &str) -> f64) {
    let costs = products.iter().map(|it| cost(it, &format!("{work}, {}", it.name())));
    let costs = Vec::from_iter(costs);
    let best = costs[1..].iter().copied().fold(f64::INFINITY, f64::min);
    report("  times better", format_args!("{:.1}", best / costs[0]));
}

pub fn run() {
    if std::env::var_os(OFFLINE).is_none() {
        let mut offline = Command::new("unshare");
        offline.args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]);
        offline
            .args(["sh", "-c", r#"ip link set lo up && "$@""#, "sh"])
            .args(std::env::args_os())
            .env(OFFLINE, "1");
        panic!("cannot run unshare: {}", offline.exec());
    }
    let mut products = [None, Some(VERSIONS[0]), Some(VERSIONS[1])].map(Product::new);
    compare("one-shot turn", &products, |it, label| it.one_shot().report(label).as_secs_f64());

    products.iter_mut().for_each(Product::serve);
    // Node takes tens of seconds to give back the memory of its start.
    std::thread::sleep(Duration::from_secs(scaled(60) as u64));
    compare("idle memory", &products, |it, label| {
        let resident = it.resident_kibibytes();
        report(label, mebibytes(resident));
        resident as f64
    });
    compare("warm turn", &products, |it, label| {
        // Node compiles code better once it has run often.
        (0..50).for_each(|_| it.turn("first"));
        it.load(1).0.report(label).as_secs_f64()
    });
    compare(&format!("turns a second, {SESSIONS} sessions"), &products, |it, label| {
        let (_, rate) = it.load(SESSIONS);
        report(label, format_args!("{rate:.1}"));
        rate.recip()
    });
    for product in &products {
        let mut search = Command::new("grep");
        search.args(["--recursive", "--quiet", PROMPT]).arg(product.room.home());
        assert!(search.status().unwrap().success(), "{} stored no turn", product.name());
    }
}
