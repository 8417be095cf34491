//! The hosts of one store, and their processes. They share one home, unless they are a fleet.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::fleet::{Fleet, HOSTS};
use super::load::{self, Load, Outcome, PROVIDERS, TOKEN};
use super::network::{HUB, Network};
use crate::support::model::{Api, ModelServer};
use crate::support::server::Server;
use crate::support::{Ran, Room, Running, built, json, wait_until};

const KEY: &str = "made-up-model-key";
const PASSWORD: &str = "made-up-9f8e7d6c5b4a";
/// The host masks the first two because it knows them, and `redact` the third by its look.
pub const SECRETS: [&str; 3] = [KEY, TOKEN, PASSWORD];

pub struct Site {
    pub load: Load,
    servers: BTreeMap<usize, Server>,
    pub model: ModelServer,
    /// All that ended processes have printed.
    pub log: String,
    /// A command line that every host is started through.
    wrapper: &'static [&'static str],
    pub fleet: Option<Fleet>,
    pub room: Room,
}

impl Site {
    /// A site whose clients wait for `hosts` hosts to be started.
    pub fn new(room: Room, hosts: usize, wrapper: &'static [&'static str]) -> Self {
        Self::set_up(room, hosts, wrapper, None)
    }

    /// A site whose hosts all run, and whose clients go through the proxy.
    pub fn of_fleet(fleet: Fleet, lease_seconds: u64) -> Self {
        let mut room = super::new_room();
        // The hold on a key keeps the proportion to the lease that it has by default.
        let limits = format!("lease={lease_seconds},key_hold={}", lease_seconds as f64 * 0.75);
        room.set_env("TACKROOM_TIME_LIMITS", &limits);
        let mut site = Self::set_up(room, HOSTS, &[], Some(fleet));
        site.fleet().install(&site.room.home);
        // They create the schema at the same time.
        let starting: Vec<_> = (0..HOSTS).map(|host| site.spawn(host)).collect();
        let servers: Vec<_> = starting.into_iter().map(Server::ready).collect();
        site.load.ledger.lock().proxy = Some(site.fleet().nginx.entrance.clone());
        servers.into_iter().enumerate().for_each(|(host, server)| site.admit(host, server));
        site
    }

    fn set_up(
        mut room: Room,
        hosts: usize,
        wrapper: &'static [&'static str],
        fleet: Option<Fleet>,
    ) -> Self {
        let ip = if fleet.is_some() { HUB } else { "127.0.0.1" };
        let model = ModelServer::answering_at(ip, load::model);
        let providers = PROVIDERS.into_iter().zip(Api::ALL.map(|api| model.provider(api)));
        assert_eq!(model.provider(Api::Chat)["apiKey"], KEY);
        room.configure(json!({
            "store": fleet.as_ref().map_or(json!({}), |fleet| json!({ "url": fleet.url() })),
            "models": { "providers": providers.collect::<BTreeMap<_, _>>() },
            "tools": { "approval": "allow" },
            "plugins": { "entries": { "redact": { "enabled": true } } },
        }));
        room.write("secrets", format!("{KEY}\n{TOKEN}\nDATABASE_PASSWORD={PASSWORD}\n"));
        room.write("effects", "");
        // A killed host leaves the temporary folders of its running commands.
        let temporary = room.scratch.path().join("tmp");
        fs::create_dir(&temporary).unwrap();
        room.set_env("TMPDIR", temporary.to_str().unwrap());
        room.set_env("PATH", "/usr/bin:/bin");
        room.set_env("TACKROOM_TOKEN", TOKEN);
        room.set_env("TACKROOM_ISOLATION", "worker");
        let (load, servers) = (Load::start(hosts), BTreeMap::new());
        let site = Self { load, servers, model, log: String::new(), wrapper, fleet, room };
        for name in ["script", "diary"] {
            let (mut strip, library) = (Command::new("strip"), site.plugin().with_file_name(name));
            strip.arg(built(name)).arg("-o").arg(library.with_extension("so"));
            assert!(strip.status().unwrap().success());
        }
        site
    }

    pub fn plugin(&self) -> PathBuf {
        self.room.home.join("plugins/script.so")
    }

    pub fn fleet(&self) -> &Fleet {
        self.fleet.as_ref().unwrap()
    }

    fn launch(&self, host: usize, arguments: &[&str]) -> Running {
        let plain = self.room.command(arguments);
        let mut command = Command::new("/usr/bin/env");
        command.args(self.wrapper);
        command.args(self.fleet.iter().flat_map(|fleet| fleet.network.wrapper(host)));
        command.arg(plain.get_program()).args(arguments).env_clear();
        command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(self.fleet.iter().map(|fleet| ("TACKROOM_HOME", &fleet.machines[host].home)));
        command.current_dir(&self.room.workspace);
        Running::start(command)
    }

    fn collect(&mut self, process: Running) -> Ran {
        let ran = process.wait();
        self.log.extend([ran.stdout.as_str(), &ran.stderr]);
        ran
    }

    pub fn run(&mut self, arguments: &[&str]) -> Ran {
        self.collect(self.launch(0, arguments))
    }

    pub fn spawn(&self, host: usize) -> Running {
        let workspace = self.room.workspace.to_str().unwrap();
        let address = if self.fleet.is_some() { Network::address(host) } else { "0".into() };
        self.launch(
            host,
            &["serve", "--listen", &address, "--workspace", workspace, "--drain", "50"],
        )
    }

    pub fn start(&mut self, host: usize) {
        self.admit(host, Server::ready(self.spawn(host)));
    }

    fn admit(&mut self, host: usize, server: Server) {
        self.load.ledger.lock().addresses.insert(host, server.address.clone());
        self.servers.insert(host, server.with_token(TOKEN));
    }

    /// Starts a host that may refuse to, and says whether it finished a turn.
    pub fn tries_to_serve(&mut self) -> bool {
        let process = self.spawn(0);
        let is_zombie =
            || fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap().contains(") Z ");
        wait_until("it listens or ends", || process.stdout().contains('\n') || is_zombie());
        if is_zombie() {
            let ran = self.collect(process);
            assert!(matches!(ran.code, Some(1..100)) && !ran.stderr.is_empty(), "{ran:#?}");
            return false;
        }
        let server = Server::ready(process);
        let mut socket = TcpStream::connect(&server.address).unwrap();
        let id = format!("trial{}", self.log.len());
        let outcome = load::take_turn(&mut socket, 1, usize::MAX / 2, &id);
        assert_ne!(outcome, Outcome::Cut);
        self.bury(server.process);
        outcome == Outcome::Finished
    }

    pub fn server(&self, host: usize) -> &Server {
        &self.servers[&host]
    }

    pub fn pid(&self, host: usize) -> Pid {
        Pid::from_raw(self.server(host).process.id() as i32).unwrap()
    }

    fn withdraw(&mut self, host: usize) -> Running {
        self.load.ledger.lock().addresses.remove(&host);
        self.servers.remove(&host).unwrap().process
    }

    pub fn bury(&mut self, process: Running) {
        process.signal(Signal::KILL);
        let ran = self.collect(process);
        assert_eq!(ran.code, None, "it had ended by itself: {ran:#?}");
    }

    pub fn kill(&mut self, host: usize) {
        let process = self.withdraw(host);
        self.bury(process);
    }

    pub fn kill_all(&mut self) {
        while let Some(&host) = self.servers.keys().next() {
            self.kill(host);
        }
    }

    /// Stops a host in good order once its clients have their answers.
    pub fn stop(&mut self, host: usize) {
        let process = self.withdraw(host);
        wait_until("the turns end", || !self.load.waiting(|_| true));
        process.signal(Signal::TERM);
        self.collect(process).ok();
    }

    /// Waits for a host that has been told to drain.
    pub fn see_off(&mut self, host: usize) {
        let process = self.withdraw(host);
        self.collect(process).ok();
    }

    /// The living workers among a host's children.
    pub fn workers(&self, host: usize) -> Vec<Pid> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.server(host).process.id()));
        let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
        let children: String =
            threads.unwrap().flatten().map(|it| read(it.path().join("children"))).collect();
        let is_worker = |id: &&str| read(format!("/proc/{id}/cmdline").into()).contains("__worker");
        let workers = children.split_whitespace().filter(is_worker);
        workers.filter_map(|id| Pid::from_raw(id.parse().unwrap())).collect()
    }

    pub fn kill_workers(&self, host: usize) {
        let mut killed = Vec::new();
        wait_until("a worker is killed", || {
            killed = self.workers(host);
            killed.retain(|&worker| kill_process(worker, Signal::KILL).is_ok());
            !killed.is_empty()
        });
        wait_until("it has died", || !self.workers(host).iter().any(|it| killed.contains(it)));
    }

    /// Every process of the site, whoever its parent is by now. Most work in the workspace. The
    /// keeper of a command leaves it, but has the host's arguments, which name it.
    pub fn processes(&self) -> Vec<Pid> {
        let workspace = self.room.workspace.to_str().unwrap();
        let is_ours = |process: PathBuf| {
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(workspace))
                || fs::read_to_string(process.join("cmdline"))
                    .is_ok_and(|it| it.contains(workspace))
        };
        let all = fs::read_dir("/proc").unwrap().flatten();
        all.filter(|it| is_ours(it.path()))
            .filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    /// The id of a turn for each time that its command ran.
    pub fn effects(&self) -> Vec<String> {
        self.room.read("effects").unwrap().lines().map(str::to_owned).collect()
    }

    /// Grows by one when a command runs, and when a turn ends.
    pub fn progress(&self) -> u64 {
        let effects = fs::metadata(self.room.workspace.join("effects")).unwrap().len();
        effects / "turn000000\n".len() as u64 + self.load.ended()
    }

    /// Waits until every session has taken its next turn.
    #[track_caller]
    pub fn recovers(&self) {
        let first = self.load.ledger.lock().turns.len();
        wait_until("every session takes its next turn", || self.load.all_finished_after(first));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.load.ledger.lock().addresses.clear();
        if std::thread::panicking() {
            for turn in self.load.ledger.lock().turns.iter().rev().take(12) {
                eprintln!("{} in {}-{}: {:?}", turn.id, turn.lane, turn.session, turn.outcome);
            }
            self.servers.clear();
            for left in self.processes() {
                let _ = kill_process(left, Signal::KILL);
            }
        }
    }
}
