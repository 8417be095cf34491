//! What ten times as much of something costs a turn.

use std::time::Duration;

use serde_json::json;
use tackroom::api::TurnStatus;
use tackroom::{Host, SessionKey, TurnRequest};
use tokio::runtime::Runtime;

use crate::history::sessions_of;
use crate::measure::{Samples, report};
use crate::model::{Api, ModelServer, Reply};
use crate::one_shot;
use crate::room::Room;

pub fn run() {
    let runtime = Runtime::new().unwrap();
    let turn = |host: &Host, request: TurnRequest| {
        assert_eq!(runtime.block_on(host.run(request)).status, TurnStatus::Ok);
    };

    tenfold(1000, |sessions| {
        let room = Room::new(&["script"], json!({}));
        let host = room.host();
        let keys = runtime.block_on(sessions_of(&room, sessions, 10));
        let mut keys = keys.into_iter().step_by(sessions / 500);
        let request = TurnRequest::new("Hello").model("script/any");
        Samples::time(300, 1, || turn(&host, request.clone().session(keys.next().unwrap())))
            .report(&format!("a turn among {sessions} sessions"))
    });

    tenfold(100, |messages| {
        let server = ModelServer::answering(|_| Reply::text("Read.")).unchecked();
        let mut local = server.provider(Api::Chat);
        local["models"] = json!([{ "id": "any", "contextWindow": 1_000_000 }]);
        let room = Room::new(&[], json!({ "models": { "providers": { "local": local } } }));
        let host = room.host();
        let mut keys = runtime.block_on(sessions_of(&room, 55, messages));
        let request = TurnRequest::new("Hello").model("local/any");
        Samples::time(50, 1, || turn(&host, request.clone().session(keys.remove(0))))
            .report(&format!("a built-in turn that sends {messages} messages"))
    });

    for api in Api::ALL {
        tenfold(100, |messages| {
            let text = "word ".repeat(100);
            let reply = Reply::text(&text);
            let server = ModelServer::answering(move |_| reply.clone()).unchecked();
            let mut local = server.provider(api);
            local["models"] = json!([{ "id": "any", "contextWindow": 1_000_000 }]);
            let room = Room::new(&[], json!({ "models": { "providers": { "local": local } } }));
            let host = room.host();
            let request = TurnRequest::new(text).model("local/any").session(SessionKey::generate());
            // Each turn adds two messages, so the middle one of those measured has this many.
            (0..messages / 2 - 16).for_each(|_| turn(&host, request.clone()));
            Samples::time(30, 1, || turn(&host, request.clone()))
                .report(&format!("a turn that replays {messages} messages on {}", api.name()))
        });
    }

    tenfold(640, |kibibytes| {
        let redact = json!({ "plugins": { "entries": { "redact": { "enabled": true } } } });
        let room = Room::new(&["script"], redact);
        let line = format!("{:<63}\n", "The quick brown fox jumps over the lazy dog.");
        std::fs::write(room.workspace().join("file"), line.repeat(kibibytes * 16)).unwrap();
        let read = json!({ "tool": "read", "args": { "path": "file" }, "quiet": true });
        let mut request =
            TurnRequest::new(json!([read, { "text": "Read." }]).to_string()).model("script/any");
        request.workspace = Some(room.workspace());
        let host = room.host();
        Samples::time(50, 1, || turn(&host, request.clone()))
            .report(&format!("a turn that reads {kibibytes} KiB through redact"))
    });

    tenfold(5, |plugins| {
        let room = Room::new(&["script"], json!({}));
        room.install_copies("bench_plugin", "bench", plugins);
        one_shot::measure(&format!("a run that loads {plugins} more plugins"), &room, "Hello")
    });
}

fn tenfold(size: usize, measure: impl Fn(usize) -> Duration) {
    let (small, large) = (measure(size), measure(size * 10));
    report("  ratio", format_args!("{:.1}", large.div_duration_f64(small)));
}
