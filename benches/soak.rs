//! Whether a server grows with its turns or its reloads.

use std::fs::{self, File};
use std::io::Write as _;
use std::time::Duration;

use crate::measure::report;
use crate::serve::{Server, scaled, turn};

/// Longer than the runtime keeps a thread that has nothing to do.
const REST: Duration = Duration::from_secs(12);

pub fn run() {
    let server = Server::start();
    let (turns, reloads) = (scaled(100_000), scaled(1000));
    // Caches fill first, since they have limits of their own.
    server.load(turns / 10);
    reload(&server, reloads / 10);
    census(&server, "warmed up");
    server.load(turns);
    census(&server, &format!("after {turns} turns"));
    reload(&server, reloads);
    census(&server, &format!("after {reloads} reloads"));
}

/// Each reload finds a library with new content, so it makes a copy and replaces the worker.
fn reload(server: &Server, count: usize) {
    let library = fs::read_dir(server.room.home().join("plugins")).unwrap().next().unwrap();
    let mut library = File::options().append(true).open(library.unwrap().path()).unwrap();
    let (mut client, mut loaded) = (server.connect(), serde_json::Value::Null);
    for _ in 0..count {
        library.write_all(&[0]).unwrap();
        assert_eq!(client.call("POST /api/reload", &[], "").body, r#"{"problems":[]}"#);
        let hash = client.call("GET /api/plugins/script", &[], "").is(200)["sha256"].take();
        assert_ne!(std::mem::replace(&mut loaded, hash), loaded);
        turn(&mut client, 0);
    }
}

fn census(server: &Server, label: &str) {
    std::thread::sleep(REST);
    let processes = server.processes();
    let [threads, descriptors] = ["task", "fd"].map(|folder| {
        let count = |process| fs::read_dir(format!("/proc/{process}/{folder}")).unwrap().count();
        processes.iter().map(count).sum::<usize>()
    });
    let (memory, processes) = (server.memory(), processes.len());
    report(
        label,
        format_args!(
            "{memory}, {processes} processes, {threads} threads, {descriptors} descriptors"
        ),
    );
}
