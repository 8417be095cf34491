//! Faults at seeded moments under load. Each campaign ends in the same [audit](Site::audit).
//!
//! `scripts/faults` runs these tests with larger counts.

mod audit;
mod disk;
mod fleet;
mod hosts;
mod load;
mod namespace;
mod network;
mod site;
mod witness;

use std::fs;
use std::time::Duration;

use sha2::{Digest as _, Sha256};

use self::disk::Disk;
use self::site::Site;
use crate::support::{Room, compile_c, json, wait_until};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("FAULTS_{name}")).map_or(default, |value| value.parse().unwrap())
}

/// A room whose command is `FAULTS_PROGRAM`, if that is set.
fn new_room() -> Room {
    let mut room = Room::new();
    if let Some(program) = std::env::var_os("FAULTS_PROGRAM") {
        room.program = program.into();
    }
    room
}

fn rounds() -> u64 {
    setting("ROUNDS", 2)
}

/// The seeded choices of a campaign.
struct Dice(u64);

impl Dice {
    fn new() -> Self {
        Self(setting("SEED", 1))
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % limit
    }

    fn pause(&mut self) {
        std::thread::sleep(Duration::from_micros(self.below(40_000)));
    }

    /// Waits for some progress and then for some time, so that the moments spread over the whole of
    /// a turn on a machine of any speed.
    fn moment(&mut self, site: &Site) {
        let goal = site.progress() + self.below(4);
        wait_until("the load makes progress", || site.progress() >= goal);
        self.pause();
    }
}

#[test]
fn kills_of_the_host_and_its_worker_lose_no_turn_and_repeat_no_tool() {
    let (mut site, mut dice) = (Site::new(new_room(), 1, &[]), Dice::new());
    site.start(0);
    site.recovers();
    let kills = setting("KILLS", 24);
    let (mut hosts, mut hits) = (0, 0);
    for kill in 1..=kills {
        if kill % 3 == 0 {
            dice.moment(&site);
            hits += u64::from(site.load.waiting(|_| true));
            site.kill(0);
            hosts += 1;
            if kill % 24 == 0 {
                // This one dies while it recovers from the last.
                let starting = site.spawn(0);
                dice.pause();
                site.bury(starting);
            }
            site.start(0);
        } else {
            wait_until("a worker runs", || !site.workers(0).is_empty());
            dice.moment(&site);
            hits += u64::from(site.load.waiting(load::is_scripted));
            site.kill_workers(0);
        }
        // A restart would free a session that is stuck in the host, so look before one too.
        if kill % 20 == 0 {
            site.recovers();
        }
    }
    let found = site.audit(&["harness_failure"]);
    println!("kills: {kills}, {hosts} of the host, {hits} during a turn; {found:?}");
    assert!(hits > 0 && found.interrupted > 0 && found.failed["harness_failure"] > 0);
    assert!(found.ran_in_unfinished_turns > 0, "no kill came after a tool");
    assert!(found.seeded_threads > 0, "no kill cost a native thread");
}

#[test]
fn a_full_disk_fails_turns_until_there_is_room() {
    let Some(disk) = Disk::enter() else { return };
    let room = new_room();
    let _volume = disk.small_volume(&room.home);
    let (mut site, mut dice) = (Site::new(room, 1, disk.wrapper()), Dice::new());
    for round in 0..rounds() {
        site.start(0);
        site.recovers();
        dice.moment(&site);
        let before = site.load.failures("store_failure");
        disk.fill(&site.room.home, site.pid(0), dice.below(256 << 10));
        wait_until("turns fail", || site.load.failures("store_failure") >= before + 8);
        // The host either outlives the shortage, or dies in it and comes back to it.
        if round % 2 == 0 {
            disk.free(&site.room.home, Some(site.pid(0)));
            site.recovers();
            site.kill(0);
        } else {
            site.kill(0);
            site.tries_to_serve();
            disk.free(&site.room.home, None);
        }
    }
    site.start(0);
    println!("full disk ({disk:?}): {} times; {:?}", rounds(), site.audit(&["store_failure"]));
}

#[test]
fn a_read_only_home_refuses_turns_before_any_tool_runs() {
    let Some(disk) = Disk::enter() else { return };
    let (mut site, mut dice) = (Site::new(new_room(), 1, disk.wrapper()), Dice::new());
    site.start(0);
    for round in 0..rounds() {
        site.recovers();
        dice.moment(&site);
        let read_only = disk.read_only(&site.room.home);
        // Files that are open stay writable, so these turns may end either way.
        let goal = site.load.ended() + 8;
        wait_until("turns end", || site.load.ended() >= goal);
        // A kill leaves a log that has to be recovered, and a stop leaves none.
        if round % 2 == 0 {
            site.kill(0);
        } else {
            site.stop(0);
        }
        let effects = site.effects();
        let refused = site.run(&["run", "refused", "--model", "chat/m", "--json"]);
        let message = refused.fails_with("store_failure");
        assert!(message.contains(site.room.home.to_str().unwrap()), "{message}");
        assert!(!site.tries_to_serve(), "a turn finished that cannot have been stored");
        assert_eq!(site.effects(), effects);
        drop(read_only);
        site.start(0);
    }
    println!("read-only home ({disk:?}): {} times; {:?}", rounds(), site.audit(&["store_failure"]));
}

#[test]
fn two_hosts_on_one_store_take_turns_in_the_same_sessions() {
    let (mut site, mut dice) = (Site::new(new_room(), 2, &[]), Dice::new());
    site.start(0);
    site.start(1);
    for _ in 0..rounds() {
        site.recovers();
        // A search writes its index, as a third process.
        assert_ne!(site.run(&["sessions", "search", "done", "--json"]).ok().json(), json!([]));
        let victim = dice.below(2) as usize;
        dice.moment(&site);
        site.kill(victim);
        // The other one takes over the sessions whose locks the victim held.
        site.recovers();
        site.start(victim);
    }
    let found = site.audit(&[]);
    println!("two hosts: {} kills; {found:?}", rounds());
    assert!(found.shared_sessions > 0 && found.cut > 0);
}

#[test]
fn a_plugin_that_is_swapped_under_load_fails_no_turn() {
    let (mut site, mut dice) = (Site::new(new_room(), 1, &[]), Dice::new());
    let refusing = site.room.scratch.path().join("refusing.so");
    compile_c("tests/plugins/drill.c", &refusing, &["-DID=script", "-DREFUSES"]);
    let (original, refusing) = (fs::read(site.plugin()).unwrap(), fs::read(refusing).unwrap());
    site.start(0);
    site.recovers();
    let swap = |dice: &mut Dice, content: &[u8]| {
        dice.moment(&site);
        fs::write(site.plugin(), content).unwrap();
        dice.pause();
        site.server(0).post("/api/reload", json!({})).is(200).to_string()
    };
    for round in 0..rounds() {
        let half = &original[..dice.below(original.len() as u64 / 2) as usize];
        for broken in [half, &refusing] {
            let said = swap(&mut dice, broken);
            assert!(said.contains("its replacement is refused"), "{said}");
        }
        // The loader ignores what follows a library, but to the host this is new code.
        let good = [&original[..], &round.to_le_bytes()].concat();
        swap(&mut dice, &good);
        let serving = site.server(0).get("/api/plugins/script").is(200).to_string();
        assert!(serving.contains(&hex::encode(Sha256::digest(&good))), "{serving}");
        site.recovers();
    }
    wait_until("the old workers have ended", || site.workers(0).len() == 2);
    let found = site.audit(&[]);
    println!("swaps: {}; {found:?}", 3 * rounds());
    assert!(found.cut == 0 && found.resumed_threads > 0 && found.seeded_threads == 0);
}
