//! As much HTTP/1.1 as model clients use.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::frames::Frame;
use super::reply::{Ending, Reply};
use super::{Api, Request, Shared, frames, gemini, lock};

/// Answers the requests of one connection.
pub(super) fn serve(mut socket: &TcpStream, shared: &Shared) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::new(socket);
    loop {
        let start = read_line(&mut reader)?;
        let [method, path, ..] = start.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = read_line(&mut reader)?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let body = read_body(&mut reader, &headers)?;
        let arrived = Instant::now();
        let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let mut api = Api::of(path);
        if let Some(model) = gemini::model_in(path) {
            (api, body) = (Some(Api::Chat), gemini::as_chat(model, &body));
            let key = headers.get("x-goog-api-key").map(|key| format!("Bearer {key}"));
            headers.extend(key.map(|key| ("authorization".to_owned(), key)));
        }

        let upgrades = headers.contains_key("upgrade");
        let api = api.filter(|_| method == "POST" && body.is_object());
        let request = api.map(|api| Request {
            api,
            path: path.into(),
            headers,
            body,
            arrived,
            refusal: None,
        });
        let reply = match &request {
            // This makes a client that prefers WebSockets use plain HTTP at once.
            _ if upgrades => Reply::status(426),
            None => Reply::status(404),
            Some(request) => match shared.take(request) {
                reply if reply.http.is_some() || request.body["stream"] == true => reply,
                _ => Reply::error(400, json!({"message": "only streaming is scripted"})),
            },
        };
        let extra: String =
            reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        if let Some((status, body)) = &reply.http {
            let head = format!(
                "HTTP/1.1 {status} Scripted\r\ncontent-type: application/json\r\n\
                 content-length: {}\r\n{extra}\r\n",
                body.len()
            );
            socket.write_all((head + if method == "HEAD" { "" } else { body }).as_bytes())?;
        } else if let Some(request) = &request {
            let head = format!(
                "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
                 transfer-encoding: chunked\r\n{extra}\r\n"
            );
            socket.write_all(head.as_bytes())?;
            stream(socket, &reply, request, shared)?;
        }
    }
}

/// An error ends the connection.
fn stream(
    mut socket: &TcpStream,
    reply: &Reply,
    request: &Request,
    shared: &Shared,
) -> io::Result<()> {
    let send = |mut socket: &TcpStream, piece: &str| {
        socket.write_all(format!("{:x}\r\n{piece}\r\n", piece.len()).as_bytes())
    };
    let vendor = lock(&shared.rules).vendor;
    let frames = frames::of(reply, request, vendor, &mut lock(&shared.signatures));
    for frame in frames {
        match frame {
            Frame::Data(data) => send(socket, &data)?,
            Frame::Pause { gate, keep_alive } => {
                while gate.holds() && !shared.is_stopping() {
                    send(socket, &keep_alive)?;
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        }
    }
    match &reply.ending {
        Ending::Complete => return send(socket, ""),
        Ending::Last(frame) => return send(socket, frame).and_then(|()| send(socket, "")),
        Ending::Cut => {}
        Ending::Hang => while socket.read(&mut [0; 256])? > 0 {},
        Ending::Endless(piece) => {
            while !shared.is_stopping() {
                send(socket, piece)?;
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
    Err(io::ErrorKind::ConnectionAborted.into())
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    Ok(line.trim_end().to_owned())
}

fn read_body(reader: &mut impl BufRead, headers: &BTreeMap<String, String>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    if let Some(length) = headers.get("content-length") {
        reader.take(length.parse().map_err(io::Error::other)?).read_to_end(&mut body)?;
    } else if headers.contains_key("transfer-encoding") {
        while let Ok(size @ 1..) = u64::from_str_radix(&read_line(reader)?, 16) {
            reader.take(size).read_to_end(&mut body)?;
            read_line(reader)?;
        }
        read_line(reader)?;
    }
    Ok(body)
}
