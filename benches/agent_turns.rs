//! Warm turns on an outside agent, through the host and straight on its program.

use std::time::{Duration, Instant};

use tackroom::TurnRequest;

use crate::measure::{Samples, report};
use crate::room::Room;

const TURNS: usize = 100;

/// What the model must answer every prompt with.
pub const REPLY: &str = "Warm.";

/// Reports what a turn on `model` in `room` takes beyond `direct_turn`, which runs on `program`.
pub fn compare(
    room: &Room,
    model: &str,
    program: &str,
    target: &str,
    mut direct_turn: impl FnMut() -> Duration,
) {
    let (runtime, host) = (tokio::runtime::Runtime::new().unwrap(), room.host());
    let hosted_turn = || {
        let mut request = TurnRequest::new("Hello").model(model).session("s".parse().unwrap());
        request.workspace = Some(room.workspace());
        let started = Instant::now();
        let result = runtime.block_on(host.run(request));
        assert_eq!(result.text, REPLY, "{result:?}");
        started.elapsed()
    };

    // Taking turns gives both sessions the same length, and both sides the same load.
    let pairs: Vec<_> = (0..TURNS + TURNS / 10).map(|_| (hosted_turn(), direct_turn())).collect();
    let samples = |side: fn(&(Duration, Duration)) -> Duration| {
        let mut times = pairs.iter().map(side);
        Samples::collect(TURNS, || times.next().unwrap())
    };
    let hosted = samples(|pair| pair.0).report("a warm turn through the host");
    let bare = samples(|pair| pair.1).report(&format!("the same turn straight on {program}"));
    let added = (hosted.as_secs_f64() - bare.as_secs_f64()) * 1e3;
    report(&format!("  added by the host and the plugin ({target})"), format_args!("{added:.2}ms"));

    runtime.block_on(host.shutdown());
}
