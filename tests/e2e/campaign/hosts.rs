//! Faults of three hosts on PostgreSQL behind nginx.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::fleet::{Fleet, HOSTS};
use super::network::Network;
use super::site::Site;
use super::witness::Witnesses;
use super::{Dice, setting};
use crate::support::{json, wait_until};

fn rounds() -> u64 {
    setting("HOST_ROUNDS", 1)
}

fn site_with_lease(seconds: u64) -> Option<Site> {
    let site = Site::of_fleet(Fleet::enter()?, seconds);
    site.recovers();
    Some(site)
}

fn site() -> Option<Site> {
    site_with_lease(setting("LEASE", 8))
}

fn signal(site: &Site, host: usize, signal: Signal) {
    site.server(host).process.signal(signal);
}

/// Freezes the host at a seeded moment at which it runs turns of the load, and gives that moment
/// and their ids. The host must hold the session `witness`, by which its leases are told apart.
fn freeze_in_a_turn(
    site: &Site,
    dice: &mut Dice,
    host: usize,
    witness: &str,
) -> (SystemTime, Vec<String>) {
    let running = format!(
        "SELECT run FROM turns JOIN leases USING (epoch) WHERE status = 'running'
         AND key NOT LIKE 'witness%' AND host = (SELECT host FROM leases WHERE key = '{witness}')"
    );
    let mut caught = (SystemTime::now(), Vec::new());
    wait_until("the host is caught in a turn", || {
        dice.moment(site);
        signal(site, host, Signal::STOP);
        caught.0 = SystemTime::now();
        // A statement that the host has sent may still end a turn.
        let busy =
            "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND client_addr = ";
        let busy = format!("{busy}'{}'", Network::ip(host));
        wait_until("its statements end", || site.fleet().database.sql(&busy) == "0");
        caught.1 = site.fleet().database.sql(&running).lines().map(str::to_owned).collect();
        if caught.1.is_empty() {
            signal(site, host, Signal::CONT);
        }
        !caught.1.is_empty()
    });
    caught
}

/// Waits until these turns have ended, each with this status.
#[track_caller]
fn end_as(site: &Site, turns: &[String], status: &str) {
    let query =
        format!("SELECT DISTINCT status FROM turn_states WHERE run IN ('{}')", turns.join("', '"));
    wait_until("the turns end", || !site.fleet().database.sql(&query).contains("running"));
    assert_eq!(site.fleet().database.sql(&query), status);
}

/// A host that is lost in the middle of turns, and the one that takes its witnesses' sessions.
struct Loss {
    victim: usize,
    heir: usize,
    witnesses: Witnesses,
    bystanders: Vec<String>,
    at: SystemTime,
}

impl Loss {
    /// The victim is frozen afterwards, so the fault that follows cannot miss its turns.
    fn begin(site: &Site, dice: &mut Dice, round: u64) -> Self {
        let victim = dice.below(HOSTS as u64) as usize;
        let heir = (victim + 1 + dice.below(HOSTS as u64 - 1) as usize) % HOSTS;
        let witnesses = Witnesses::start(site, victim, round);
        let (at, bystanders) = freeze_in_a_turn(site, dice, victim, &witnesses.sessions[0]);
        Self { victim, heir, witnesses, bystanders, at }
    }

    /// Has the heir take the sessions over, and says how long after the fault it did.
    /// `while_it_waits` gets the time at which the old lease ends.
    fn take_over(&self, site: &Site, while_it_waits: impl FnOnce(SystemTime)) -> Duration {
        let expiry = self.witnesses.expiry(site);
        self.witnesses.tempt(site);
        let next = self.witnesses.succeed(site, self.heir);
        while_it_waits(expiry);
        let taken = self.witnesses.are_taken_over(site, self.heir, &next);
        // The database rounds a turn's start to milliseconds.
        assert!(taken + Duration::from_millis(1) >= expiry, "a lease was taken before its end");
        end_as(site, &self.bystanders, "interrupted");
        assert!(
            taken < expiry + Duration::from_secs(10),
            "the session stayed shut after its lease"
        );
        taken.duration_since(self.at).unwrap()
    }

    /// Brings the victim back, and checks that it does nothing more in the turns that it has lost.
    fn come_back(&self, site: &Site, bring_back: impl FnOnce()) {
        let journals = self.witnesses.journals(site);
        bring_back();
        self.witnesses.have_failed(site, self.victim, &["lease_lost", "store_unavailable"]);
        wait_until("it is ready", || site.server(self.victim).get("/readyz").status == 200);
        site.recovers();
        assert_eq!(self.witnesses.journals(site), journals, "the old host has written");
        end_as(site, &self.bystanders, "interrupted");
    }
}

fn report(site: &mut Site, fault: &str, takeovers: &[Duration], expected: &[&str]) {
    let found = site.audit(expected);
    let longest = takeovers.iter().max().unwrap();
    println!("{fault}: {}, longest takeover {longest:.1?}; {found:?}", takeovers.len());
    assert!(found.interrupted >= takeovers.len() && found.shared_sessions > 0);
}

#[test]
#[ignore = "needs PostgreSQL, nginx, openssl, iproute2 and user namespaces"]
fn the_sessions_of_a_killed_host_are_taken_over_and_its_turns_are_not_run_again() {
    let Some(mut site) = site() else { return };
    let (mut dice, mut takeovers) = (Dice::new(), Vec::new());
    for round in 0..rounds() {
        let loss = Loss::begin(&site, &mut dice, round);
        site.kill(loss.victim);
        takeovers.push(loss.take_over(&site, |_| {}));
        loss.witnesses.have_failed(&site, loss.heir, &["interrupted"]);
        site.recovers();
        site.start(loss.victim);
    }
    // The proxy sends the dead host's requests on, so each client learns what became of its turn.
    wait_until("a client is told", || site.load.failures("interrupted") >= rounds());
    assert_eq!(site.load.cut(), 0);
    report(&mut site, "killed hosts", &takeovers, &["interrupted"]);
}

#[test]
#[ignore = "needs PostgreSQL, nginx, openssl, iproute2 and user namespaces"]
fn a_host_that_was_frozen_past_its_lease_ends_its_processes_and_does_nothing_more() {
    let Some(mut site) = site() else { return };
    let (mut dice, mut takeovers) = (Dice::new(), Vec::new());
    for round in 0..rounds() {
        let loss = Loss::begin(&site, &mut dice, round);
        takeovers.push(loss.take_over(&site, |_| {}));
        assert!(loss.witnesses.have_processes(), "the host has nothing left to end");
        loss.come_back(&site, || signal(&site, loss.victim, Signal::CONT));
    }
    report(&mut site, "frozen hosts", &takeovers, &["lease_lost"]);
}

#[test]
#[ignore = "needs PostgreSQL, nginx, openssl, iproute2 and user namespaces"]
fn a_host_that_is_cut_off_ends_its_processes_before_its_lease_runs_out() {
    let Some(mut site) = site() else { return };
    let (mut dice, mut takeovers) = (Dice::new(), Vec::new());
    for round in 0..rounds() {
        let (loss, network) = (Loss::begin(&site, &mut dice, round), &site.fleet().network);
        network.cut(loss.victim);
        signal(&site, loss.victim, Signal::CONT);
        takeovers.push(loss.take_over(&site, |expiry| {
            wait_until("the processes end", || !loss.witnesses.have_processes());
            assert!(SystemTime::now() < expiry, "they have outlived the lease");
        }));
        // The proxy notices the silence, and asks another host what became of the turn.
        wait_until("a client is told", || site.load.failures("interrupted") > round);
        loss.come_back(&site, || network.mend(loss.victim));
    }
    report(&mut site, "partitions", &takeovers, &["interrupted", "lease_lost"]);
}

#[test]
#[ignore = "needs PostgreSQL, nginx, openssl, iproute2 and user namespaces"]
fn turns_fail_clearly_while_the_database_is_down_and_the_hosts_recover_by_themselves() {
    let Some(mut site) = site() else { return };
    let mut dice = Dice::new();
    for round in 0..2 * rounds() {
        let Loss { victim, heir, witnesses, .. } = Loss::begin(&site, &mut dice, round);
        let cluster = &site.fleet().database.cluster;
        let before = site.load.failures("store_unavailable");
        if round % 2 == 0 {
            cluster.stop()
        } else {
            cluster.crash()
        }
        signal(&site, victim, Signal::CONT);
        witnesses.tempt(&site);
        for host in 0..HOSTS {
            let readiness = site.server(host).get("/readyz").is(503);
            assert!(readiness["store"].as_str().unwrap().contains("database"), "{readiness}");
            site.server(host).say("script", "refused").fails(503, "store_unavailable");
        }
        wait_until("turns fail", || site.load.failures("store_unavailable") >= before + 24);
        wait_until("the witnesses' processes end", || !witnesses.have_processes());
        cluster.resume();
        for host in 0..HOSTS {
            wait_until("it is ready", || site.server(host).get("/readyz").status == 200);
        }
        witnesses.have_failed(&site, victim, &["lease_lost", "store_unavailable"]);
        witnesses.are_taken_over(&site, heir, &witnesses.succeed(&site, heir));
        site.recovers();

        // This restart is over before a lease ends, and may come between a commit and its answer.
        let before = site.load.failures("store_unavailable");
        dice.moment(&site);
        if round % 2 == 0 {
            cluster.crash()
        } else {
            cluster.stop()
        }
        wait_until("a turn fails", || site.load.failures("store_unavailable") > before);
        cluster.resume();
        site.recovers();
    }
    let found = site.audit(&["store_unavailable", "lease_lost", "interrupted"]);
    println!("restarts of the database: {}; {found:?}", 4 * rounds());
    assert!(found.cut == 0 && found.interrupted > 0);
}

#[test]
#[ignore = "needs PostgreSQL, nginx, openssl, iproute2 and user namespaces"]
fn a_rolling_restart_fails_no_turn() {
    // Nothing here waits for a lease to run out, so it has its real length.
    let Some(mut site) = site_with_lease(20) else { return };
    let mut dice = Dice::new();
    for (round, host) in (0..rounds() as usize * HOSTS).map(|round| (round, round % HOSTS)) {
        // This turn keeps the host draining until the others have taken turns in its place.
        let (session, server) = (format!("witness{round}"), site.server(host));
        let question = json!([{ "ask": ["Go on?"] }]);
        let held = server.start("script", &session, question);
        let mut events = site.server((host + 1) % HOSTS).follow(&held);
        let answer = format!("POST {held}/requests/{}", events.until("question")["request"]);
        let (_, bystanders) = freeze_in_a_turn(&site, &mut dice, host, &session);
        let (nginx, refusals) = (&site.fleet().nginx, site.fleet().nginx.retries_after(503));
        signal(&site, host, Signal::TERM);
        signal(&site, host, Signal::CONT);
        wait_until("the proxy meets the drain", || nginx.retries_after(503) > refusals);
        dice.moment(&site);
        let mut person = nginx.connect();
        person.token = Some(server.token.clone());
        person.call(&answer, &[], r#"{"text": "yes"}"#).is(204);
        assert_eq!(events.until("result")["status"], "ok");
        site.see_off(host);
        end_as(&site, &bystanders, "ok");
        dice.moment(&site);
        site.start(host);
    }
    let found = site.audit(&[]);
    println!("hosts restarted in turn: {}; {found:?}", rounds() * HOSTS as u64);
    assert!(found.cut == 0 && found.interrupted == 0 && found.commands == found.finished);
    let statuses = site.fleet().database.sql("SELECT DISTINCT status FROM turn_states");
    assert!(statuses == "ok" && found.shared_sessions > 0, "{statuses}");
}
