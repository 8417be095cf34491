//! Two turns that are certain to run on a host when a fault strikes it, and what becomes of them.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::Pid;

use super::site::Site;
use crate::support::{Value, json, wait_until};

/// One turn is in a command that never ends. The other is about to start its next tool.
pub struct Witnesses {
    name: String,
    pub sessions: [String; 2],
    turns: [String; 2],
    /// The processes of the command that never ends.
    processes: Vec<Pid>,
}

fn exec(command: &str) -> Value {
    json!({ "tool": "exec", "args": { "command": command }, "quiet": true })
}

fn command_line(process: Pid) -> String {
    fs::read_to_string(format!("/proc/{}/cmdline", process.as_raw_nonzero())).unwrap_or_default()
}

impl Witnesses {
    /// Starts them on `host`, and waits until their commands run.
    pub fn start(site: &Site, host: usize, round: u64) -> Self {
        let name = format!("witness{round}");
        let sessions = ["long", "next"].map(|kind| format!("{name}-{kind}"));
        let late = exec(&format!("touch {name}.late"));
        let wait = format!("touch {name}.waits; until [ -e {name}.go ]; do sleep 0.1; done");
        let scripts = [
            json!([exec(&format!("sleep 7200.{round} & sleep 7200.{round}")), late]),
            json!([exec(&wait), late]),
        ];
        let turns = [0, 1].map(|it| site.server(host).start("script", &sessions[it], &scripts[it]));
        let (sleep, mut processes) = (format!("sleep\x007200.{round}\x00"), Vec::new());
        wait_until("the witnesses' commands run", || {
            processes = site.processes();
            processes.retain(|&process| command_line(process) == sleep);
            processes.len() == 2 && site.room.read(&format!("{name}.waits")).is_some()
        });
        Self { name, sessions, turns, processes }
    }

    /// Ends the command that waits, so that its turn asks for the next tool.
    pub fn tempt(&self, site: &Site) {
        site.room.write(&format!("{}.go", self.name), "");
    }

    pub fn have_processes(&self) -> bool {
        self.processes.iter().any(|&process| !command_line(process).is_empty())
    }

    /// When the lease of the turn with the long command ends, unless it is renewed.
    pub fn expiry(&self, site: &Site) -> SystemTime {
        time(site, &format!("SELECT expires FROM leases WHERE key = '{}'", self.sessions[0]))
    }

    /// Sends each session's next turn to `host`.
    pub fn succeed(&self, site: &Site, host: usize) -> [String; 2] {
        self.sessions.each_ref().map(|session| site.server(host).start("script", session, "next"))
    }

    /// Waits for those turns, and gives the time at which the later one began.
    pub fn are_taken_over(&self, site: &Site, host: usize, next: &[String; 2]) -> SystemTime {
        for (session, turn) in self.sessions.iter().zip(next) {
            let result = site.server(host).result(turn);
            assert_eq!(result["text"], "next", "{result}");
            let shown = site.server(host).get(&format!("/api/sessions/{session}")).is(200);
            let statuses: Vec<_> =
                shown["turns"].as_array().unwrap().iter().map(|turn| &turn["status"]).collect();
            assert_eq!(statuses, ["interrupted", "ok"]);
        }
        time(
            site,
            &format!("SELECT max(started) FROM turn_states WHERE key LIKE '{}-%'", self.name),
        )
    }

    /// All that the database has of their sessions' turns.
    pub fn journals(&self, site: &Site) -> String {
        site.fleet().database.sql(&format!(
            "SELECT t, e FROM turn_states t JOIN entries e ON e.turn = t.id
             WHERE key LIKE '{}-%' ORDER BY e.id",
            self.name
        ))
    }

    /// Waits until `host` has their ends, which must be failures with one of these codes, and checks
    /// that they have left no process and started no further tool.
    pub fn have_failed(&self, site: &Site, host: usize, codes: &[&str]) {
        for turn in &self.turns {
            let result = site.server(host).result(turn);
            assert!(codes.iter().any(|code| result["error"]["code"] == *code), "{result}");
        }
        wait_until("their processes end", || !self.have_processes());
        assert_eq!(site.room.read(&format!("{}.late", self.name)), None, "a tool started");
    }
}

fn time(site: &Site, query: &str) -> SystemTime {
    let seconds = site.fleet().database.sql(&format!("SELECT extract(epoch FROM ({query}))"));
    UNIX_EPOCH + Duration::from_secs_f64(seconds.parse().unwrap())
}
