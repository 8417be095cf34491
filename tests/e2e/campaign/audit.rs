//! What must hold after any fault.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::Connection;

use super::load::{Outcome, Turn};
use super::site::{SECRETS, Site};
use crate::support::{postgres, wait_until};

/// How much a campaign exercised.
#[derive(Debug, Default)]
pub struct Findings {
    pub finished: usize,
    /// Turns whose client lost its connection.
    pub cut: usize,
    pub failed: BTreeMap<String, usize>,
    /// Turns that the store shows as interrupted.
    pub interrupted: usize,
    pub commands: usize,
    pub ran_in_unfinished_turns: usize,
    pub model_requests: usize,
    /// Sessions in which two hosts finished turns.
    pub shared_sessions: usize,
    /// How often a native thread was resumed, and how often one replaced a thread that was given up.
    pub resumed_threads: usize,
    pub seeded_threads: usize,
}

impl Site {
    /// Ends the campaign and checks every promise. Turns may have failed with the `expected` codes.
    pub fn audit(&mut self, expected: &[&str]) -> Findings {
        self.recovers();
        let turns = self.load.finish();
        let mut found = tally(&turns, expected);
        let sessions: BTreeSet<_> = turns.iter().map(|turn| (turn.lane, turn.session)).collect();
        for (lane, session) in sessions {
            // A session whose only turn was cut short may not exist.
            let shown = self.server(0).get(&format!("/api/sessions/{lane}-{session}")).body;
            assert!(!shown.contains(r#""status":"running""#), "{shown}");
            found.interrupted += shown.matches(r#""status":"interrupted""#).count();
        }

        let seen = self.processes();
        assert!(seen.contains(&self.pid(0)) && seen.contains(&self.workers(0)[0]), "{seen:?}");
        // A kill leaves the write-ahead log to be searched too.
        self.kill_all();
        wait_until("no process is left", || self.processes().is_empty());
        assert!(self.log.contains("harness") && !self.log.contains("panicked"), "{}", self.log);
        found.model_requests = self.kept_its_secrets();

        let store = match &self.fleet {
            Some(fleet) => fleet.snapshot(),
            None => Connection::open(self.room.home.join("sessions/sessions.db")).unwrap(),
        };
        assert_eq!(column(&store, "PRAGMA integrity_check"), ["ok"]);
        assert_eq!(column(&store, "PRAGMA foreign_key_check"), [""; 0]);
        store.execute_batch(MESSAGES).unwrap();
        let overlapping = "SELECT data FROM (SELECT data, turn, lag(turn) OVER \
            (PARTITION BY session ORDER BY id) AS previous FROM entries) WHERE turn < previous";
        assert_eq!(column(&store, overlapping), [""; 0], "turns of one session overlapped");

        if let Some(fleet) = &self.fleet {
            // Behind a proxy, only the database knows where a turn ran.
            let shared = "SELECT count(*) FROM sessions WHERE cardinality(machines) > 1";
            found.shared_sessions = fleet.database.sql(shared).parse().unwrap();
        }
        self.kept_its_threads(&store, &mut found);

        let mut ran = BTreeSet::new();
        let calls = column(&store, "SELECT tool_calls FROM messages WHERE tool_calls IS NOT NULL");
        let recorded: BTreeSet<_> = calls.iter().flat_map(|call| call.split(' ')).collect();
        for id in self.effects() {
            assert!(recorded.contains(id.as_str()), "the command of {id} ran without a record");
            assert!(ran.insert(id.clone()), "the command of {id} ran twice");
        }
        found.commands = ran.len();

        let whole = "SELECT key || ' ' || max(iif(role = 'assistant' AND NOT partial, text, '')) \
            FROM messages JOIN turns ON turns.id = turn JOIN sessions ON sessions.id = turns.session \
            WHERE status = 'ok' GROUP BY turn HAVING sum(role = 'user') = 1 \
            AND sum(NOT is_error AND tool_call_id IS NOT NULL AND instr(text, '[REDACTED]') > 0) = 2";
        let whole = BTreeSet::from_iter(column(&store, whole));
        for Turn { id, lane, session, outcome, .. } in &turns {
            if *outcome == Some(Outcome::Finished) {
                assert!(whole.contains(&format!("{lane}-{session} done {id}")), "{id} is lost");
                assert!(ran.contains(id), "{id} finished without its command");
            } else {
                found.ran_in_unfinished_turns += usize::from(ran.contains(id));
            }
        }
        found
    }

    fn kept_its_threads(&self, store: &Connection, found: &mut Findings) {
        let findings = self.room.read("thread-findings").unwrap();
        assert!(!findings.contains("wrong"), "a thread lacked a prompt, or had one twice");
        found.resumed_threads = findings.matches("resumed").count();
        found.seeded_threads = findings.matches("seeded").count();
        let known =
            "SELECT binding ->> '$' FROM threads UNION SELECT binding ->> '$' FROM cleanups";
        let known = column(store, known);
        for file in std::fs::read_dir(&self.room.workspace).unwrap() {
            let path = file.unwrap().path().display().to_string();
            assert!(
                !path.ends_with(".thread") || known.contains(&path),
                "the host has lost {path}"
            );
        }
    }

    /// Gives the number of model requests that it has searched.
    fn kept_its_secrets(&self) -> usize {
        let requests = self.model.requests();
        let mut masked = false;
        for request in &requests {
            // This refuses a history that a provider would refuse.
            request.conversation();
            let body = request.body.to_string();
            assert!(!SECRETS.iter().any(|secret| body.contains(secret)), "{body}");
            masked |= body.contains("DATABASE_PASSWORD=[REDACTED]");
        }
        let stores = |text| match &self.fleet {
            Some(fleet) => fleet.stores(text),
            None => self.room.stores(text),
        };
        assert!(masked && stores("DATABASE_PASSWORD=[REDACTED]"), "no secret was read");
        for secret in SECRETS.into_iter().chain([postgres::PASSWORD]) {
            assert!(!self.log.contains(secret), "{secret} is in the log");
            assert!(!stores(secret), "{secret} is stored");
        }
        requests.len()
    }
}

/// The journal's messages, with a column for each field that the audit looks at.
const MESSAGES: &str = "CREATE TEMP VIEW messages AS
    SELECT turn, text, kind = 'hidden' AS partial, message ->> 'role' AS role,
        message ->> 'toolCalls' AS tool_calls, message ->> 'toolCallId' AS tool_call_id,
        message ->> 'isError' IS TRUE AS is_error
    FROM (SELECT *, data -> 'message' -> 'message' AS message FROM entries) WHERE message IS NOT NULL";

fn tally(turns: &[Turn], expected: &[&str]) -> Findings {
    let mut found = Findings::default();
    let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
    for turn in turns {
        match turn.outcome.as_ref().unwrap() {
            Outcome::Finished => {
                found.finished += 1;
                hosts.entry((turn.lane, turn.session)).or_default().insert(turn.host);
            }
            Outcome::Cut => found.cut += 1,
            Outcome::Failed(error) => {
                let code = error.split(':').next().unwrap();
                assert!(expected.contains(&code), "{} failed with {error}", turn.id);
                *found.failed.entry(code.to_owned()).or_default() += 1;
            }
        }
    }
    found.shared_sessions = hosts.values().filter(|hosts| hosts.len() > 1).count();
    found
}

fn column(store: &Connection, query: &str) -> Vec<String> {
    let mut statement = store.prepare(query).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}
