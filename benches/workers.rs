//! What isolation costs, and what plugins cost that a turn does not use.

use std::io::{Read as _, Write as _};
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::measure::{Samples, mebibytes, report};
use crate::middleware::{BenchPlugin, KIB};
use crate::one_shot;
use crate::processes::memory;
use crate::room::Room;
use crate::serve::{self, Server};

pub fn run() {
    let filter = BenchPlugin::load("worker");
    let unchanged = filter.pass("unchanged", 64 * KIB).report("unchanged, 64 KiB, in a worker");
    let transformed =
        filter.pass("transformed", 64 * KIB).report("transformed, 64 KiB, in a worker");
    let bare = socket_round_trip(64 * KIB).report("the same bytes there and back on a Unix socket");
    let ratios = [unchanged, transformed].map(|time| time.div_duration_f64(bare));
    report("  ratios", format_args!("{ratios:.2?}"));
    drop(filter);

    let server = Server::start();
    serve::turn(&mut server.connect(), 0);
    let [_, worker] = server.processes()[..] else { panic!("expected one worker") };
    report("the memory that an idle worker shares with nobody", mebibytes(memory(worker).private));
    drop(server);

    let alone = one_shot::measure("run, script harness", &Room::new(&["script"], json!({})), "hi");
    for (crate_name, id, kind) in [
        ("echo", "echo", "harnesses for other providers"),
        ("bench_plugin", "bench", "Rust plugins that every turn loads"),
    ] {
        let room = Room::new(&["script"], json!({}));
        room.install_copies(crate_name, id, 50);
        let crowded = one_shot::measure(&format!("with 50 {kind}"), &room, "hi");
        report("  added", format_args!("{:.2?}", crowded.saturating_sub(alone)));
    }
}

fn socket_round_trip(bytes: usize) -> Samples {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; bytes];
        while far.read_exact(&mut buffer).and_then(|()| far.write_all(&buffer)).is_ok() {}
    });
    let mut buffer = vec![b'x'; bytes];
    Samples::time(200, 100, || {
        near.write_all(&buffer).unwrap();
        near.read_exact(&mut buffer).unwrap();
    })
}
