//! A PostgreSQL cluster of the test's own, on loopback. The store's unit tests and the benchmarks
//! include this file too.

#![allow(dead_code, reason = "each program that includes it uses another part")]

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

/// The password of the user `tackroom`, who owns each database and is no superuser.
pub const PASSWORD: &str = "Zq7-made-up-database-password-4Xk";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Cluster {
    folder: tempfile::TempDir,
    pub port: u16,
    settings: Vec<String>,
    server: Mutex<Option<Child>>,
    databases: AtomicUsize,
}

/// An empty database, which keeps its cluster running.
#[derive(Clone)]
pub struct Database {
    pub cluster: Arc<Cluster>,
    pub name: String,
}

/// A program of the newest PostgreSQL that Debian's packages have installed.
pub fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name));
    found.filter(|path| path.exists()).max().expect("the Debian package postgresql is missing")
}

impl Cluster {
    /// A cluster that does not wait for the disk, with further settings such as `ssl=on`.
    pub fn start(settings: &[&str]) -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        if geteuid().is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let defaults = ["fsync=off", "listen_addresses=127.0.0.1", "max_connections=200"];
        let settings = defaults.iter().chain(settings).map(|it| format!("--{it}")).collect();
        let (server, databases) = Default::default();
        let cluster = Self { folder, port, settings, server, databases };
        let mut initdb = cluster.as_owner("initdb");
        initdb.args(["--no-sync", "--username=admin", "--encoding=UTF8", "--locale=C.UTF-8"]);
        succeed(initdb.args(["--auth-local=trust", "--auth-host=scram-sha-256"]));
        cluster.resume();
        cluster.sql("postgres", &format!("CREATE ROLE tackroom LOGIN PASSWORD '{PASSWORD}'"));
        Arc::new(cluster)
    }

    /// The folder with `postgresql.conf` and `pg_hba.conf`.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file into that folder which only the server can read.
    pub fn write(&self, name: &str, content: &[u8]) {
        let (path, owner) = (self.data().join(name), geteuid().is_root().then_some(NOBODY));
        fs::write(&path, content).unwrap();
        std::os::unix::fs::chown(&path, owner, owner).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    }

    fn as_owner(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.env_clear().env("PGDATA", self.data()).current_dir(self.folder.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// A client program that reaches the cluster as its superuser.
    pub fn client(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.env_clear().env("PGHOST", self.folder.path()).env("PGUSER", "admin");
        command.env("PGPORT", self.port.to_string()).env("PGOPTIONS", "-c search_path=tackroom");
        command
    }

    /// Starts the server, and waits until it takes connections.
    pub fn resume(&self) {
        let log = File::options().create(true).append(true).open(self.log_file()).unwrap();
        let mut postgres = self.as_owner("postgres");
        postgres.args(&self.settings).arg(format!("--port={}", self.port)).arg("-k");
        postgres.arg(self.folder.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let (mut server, started) = (self.server.lock().unwrap(), Instant::now());
        let server = server.insert(postgres.spawn().unwrap());
        while !self.client("pg_isready").args(["-q", "-d", "postgres"]).status().unwrap().success()
        {
            let is_starting =
                server.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 60;
            assert!(is_starting, "PostgreSQL did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Shuts the server down as a restart does.
    pub fn stop(&self) {
        self.end_with(Signal::INT);
    }

    /// Ends the server at once, so that it must recover from its log.
    pub fn crash(&self) {
        self.end_with(Signal::QUIT);
    }

    fn end_with(&self, signal: Signal) {
        let server = self.server.lock().unwrap_or_else(std::sync::PoisonError::into_inner).take();
        if let Some(mut server) = server {
            // It may have ended by itself.
            let _ = kill_process(Pid::from_child(&server), signal);
            server.wait().unwrap();
        }
    }

    fn log_file(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap()).into_owned()
    }

    /// Runs statements as the superuser, and gives their rows with `|` between the columns.
    pub fn sql(&self, database: &str, sql: &str) -> String {
        let options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-d", database];
        succeed(self.client("psql").args(options).args(["-c", sql])).trim_end().to_owned()
    }

    pub fn database(self: &Arc<Self>) -> Database {
        let name = format!("db{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER tackroom"));
        Database { cluster: Arc::clone(self), name }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}

impl Database {
    /// A database in a cluster that it shares with the tests that run at the same time.
    pub fn new() -> Self {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(|| Cluster::start(&[]));
        *shared = Arc::downgrade(&cluster);
        drop(shared);
        cluster.database()
    }

    pub fn url(&self) -> String {
        self.url_at(&format!("127.0.0.1:{}", self.cluster.port))
    }

    /// The URL for reaching it at another `host:port`.
    pub fn url_at(&self, address: &str) -> String {
        format!("postgres://tackroom:{PASSWORD}@{address}/{}", self.name)
    }

    pub fn sql(&self, sql: &str) -> String {
        self.cluster.sql(&self.name, sql)
    }

    /// Whether any table holds `text`, in a column of text or of bytes.
    pub fn holds(&self, text: &str) -> bool {
        let dump = succeed(self.cluster.client("pg_dump").args(["--data-only", &self.name]));
        dump.contains(text) || dump.contains(&hex::encode(text))
    }
}

/// Runs the command, and gives its output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
