//! A lean blocking HTTP/1.1 client on one connection, which shows exactly what a server sent.

use std::io::{self, BufRead as _, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

pub const TOKEN: &str = "made-up-token-0123456789";

/// A socket, or TLS on one.
pub trait Transport: Read + Write + Send + Sync {
    fn socket(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

pub struct Connection {
    stream: BufReader<Box<dyn Transport>>,
    /// The `Host` of its requests.
    host: String,
    pub token: Option<String>,
    /// What has come of an event stream and has not been taken.
    pending: Vec<u8>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<String>,
    pub body: String,
}

impl Connection {
    pub fn open(address: &str) -> Self {
        Self::over(Box::new(TcpStream::connect(address).unwrap()), "test")
    }

    pub fn over(stream: Box<dyn Transport>, host: &str) -> Self {
        stream.socket().set_nodelay(true).unwrap();
        let (stream, token) = (BufReader::new(stream), Some(TOKEN.to_owned()));
        let mut connection = Self { stream, host: host.to_owned(), token, pending: Vec::new() };
        connection.wait_up_to(Duration::from_secs(60));
        connection
    }

    /// Changes how long a response may take.
    pub fn wait_up_to(&mut self, limit: Duration) {
        self.stream.get_ref().socket().set_read_timeout(Some(limit)).unwrap();
    }

    /// Sends a request such as `GET /healthz`, and does not wait.
    pub fn send(&mut self, request: &str, headers: &[&str], body: &str) {
        let token = self.token.as_ref().map(|token| format!("authorization: Bearer {token}"));
        let headers = headers.iter().copied().chain(token.as_deref());
        let headers: String = headers.flat_map(|header| [header, "\r\n"]).collect();
        let (host, size) = (&self.host, body.len());
        self.write(&format!(
            "{request} HTTP/1.1\r\nhost: {host}\r\ncontent-length: {size}\r\n{headers}\r\n{body}"
        ));
    }

    pub fn write(&mut self, text: &str) {
        self.stream.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub fn call(&mut self, request: &str, headers: &[&str], body: &str) -> Response {
        self.send(request, headers, body);
        self.response()
    }

    /// The head, and the body unless it is an event stream.
    pub fn response(&mut self) -> Response {
        let status = self.line().split(' ').nth(1).expect("no response").parse().unwrap();
        let headers = std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty());
        let mut response = Response { status, headers: headers.collect(), body: String::new() };
        let mut body = vec![0; response.header("content-length").map_or(0, |n| n.parse().unwrap())];
        self.stream.read_exact(&mut body).unwrap();
        if response.header("transfer-encoding").is_some()
            && response.header("content-type") != Some("text/event-stream")
        {
            while self.chunk(&mut body) {}
        }
        response.body = String::from_utf8(body).unwrap();
        response
    }

    /// The next event's id and data, or `None` at the stream's end. Data that is not JSON is a string.
    pub fn event(&mut self) -> Option<(Option<u64>, Value)> {
        loop {
            let Some(end) = self.pending.windows(2).position(|pair| pair == b"\n\n") else {
                let mut pending = std::mem::take(&mut self.pending);
                let more = self.chunk(&mut pending);
                self.pending = pending;
                if more { continue } else { return None }
            };
            let event = String::from_utf8(self.pending.drain(..end + 2).collect()).unwrap();
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                let data = serde_json::from_str(data).unwrap_or_else(|_| data.into());
                return Some((field("id: ").map(|id| id.parse().unwrap()), data));
            }
        }
    }

    /// The data of all remaining events.
    pub fn events(&mut self) -> Vec<Value> {
        std::iter::from_fn(|| Some(self.event()?.1)).collect()
    }

    /// Skips to the next event of this type.
    pub fn until(&mut self, kind: &str) -> Value {
        let found = std::iter::from_fn(|| self.event()).find(|(_, data)| data["type"] == kind);
        found.unwrap_or_else(|| panic!("the stream ended without {kind}")).1
    }

    /// Waits until the server closes the connection, and gives how many bytes came first.
    pub fn closed(&mut self) -> u64 {
        io::copy(&mut self.stream, &mut io::sink()).unwrap()
    }

    fn chunk(&mut self, into: &mut Vec<u8>) -> bool {
        let size = u64::from_str_radix(&self.line(), 16).expect("the stream was cut");
        (&mut self.stream).take(size).read_to_end(into).unwrap();
        self.line();
        size > 0
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line.truncate(line.trim_end().len());
        line
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.headers.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The body, which must come with this status.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:#?}");
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The reply of a chat completion.
    #[track_caller]
    pub fn text(&self) -> String {
        self.is(200)["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
    }

    /// The message of a failure, which must have this status and code.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str) -> String {
        let error = &self.is(status)["error"];
        assert_eq!(error["code"], code, "{self:#?}");
        error["message"].as_str().unwrap().to_owned()
    }
}
