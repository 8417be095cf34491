//! What the host and the built-in runtime add to the wait for a model's first token.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::json;
use tackroom::{TurnEvent, TurnRequest};

use crate::measure::{Samples, report};
use crate::model::{Api, ModelServer, Reply};
use crate::room::Room;

pub fn run() {
    let server = ModelServer::answering(|_| Reply::text("First.")).unchecked();
    let room = Room::new(
        &[],
        json!({ "models": { "providers": { "local": server.provider(Api::Chat) } } }),
    );
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let host = room.host();

    let through_host = Samples::collect(500, || {
        runtime.block_on(async {
            let started = Instant::now();
            let mut turn = host.start(TurnRequest::new("Hello").model("local/any"));
            while !matches!(turn.next_event().await.unwrap(), TurnEvent::Text { .. }) {}
            let waited = started.elapsed();
            assert_eq!(turn.result().await.text, "First.");
            waited
        })
    });

    let body = server.requests()[0].body.to_string();
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut socket = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
    socket.set_nodelay(true).unwrap();
    let direct = Samples::collect(500, || {
        let started = Instant::now();
        socket.write_all(request.as_bytes()).unwrap();
        let (mut seen, mut buffer) = (String::new(), [0; 4096]);
        let mut read_until = |text: &str| {
            while !seen.contains(text) {
                let length = socket.read(&mut buffer).unwrap();
                assert!(length > 0, "the server closed the connection");
                seen += std::str::from_utf8(&buffer[..length]).unwrap();
            }
        };
        read_until("First.");
        let waited = started.elapsed();
        read_until("\r\n0\r\n\r\n");
        waited
    });

    let added = through_host.report("first token through the host")
        - direct.report("the same request on a bare socket");
    report("  added by the host", format_args!("{added:.2?}"));
    runtime.block_on(host.shutdown());
}
