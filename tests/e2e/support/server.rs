//! `tackroom serve` in a room.

use rustix::process::Signal;

use super::http::{Connection, Response, TOKEN};
use super::{Ran, Room, Running, Value, json, wait_until};

pub const COMPLETIONS: &str = "POST /v1/chat/completions";

pub struct Server {
    pub process: Running,
    /// It has the server's own token.
    client: Client,
}

/// Calls a server with one token.
pub struct Client {
    pub address: String,
    pub token: String,
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Room {
    /// Creates a named token with this role and any further options, and gives its secret.
    pub fn token(&self, name: &str, role: &str, options: &[&str]) -> String {
        let create = ["tokens", "create", name, "--role", role, "--json"];
        self.tackroom(&[&create, options].concat()).ok().json()["token"].as_str().unwrap().into()
    }

    /// A server with the tests' token that works in the room's workspace.
    pub fn serve(&self, options: &[&str]) -> Server {
        self.serve_apart(&[&["--workspace", self.workspace.to_str().unwrap()], options].concat())
    }

    /// A server with the tests' token that gives each session a workspace of its own.
    pub fn serve_apart(&self, options: &[&str]) -> Server {
        let mut command = self.command(&[&["serve", "--listen", "0"], options].concat());
        command.env("TACKROOM_TOKEN", TOKEN).env_remove("TACKROOM_ISOLATION");
        Server::ready(Running::start(command))
    }
}

/// A chat completion request with one message, which may be a script.
pub fn completion(model: &str, prompt: impl ToString) -> Value {
    json!({ "model": model, "messages": [{ "role": "user", "content": prompt.to_string() }] })
}

/// `base` with more fields.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

impl Server {
    pub fn ready(process: Running) -> Self {
        process.expect("\n");
        let address =
            process.stdout().trim_end().strip_prefix("listening on http://").unwrap().to_owned();
        Self { process, client: Client { address, token: TOKEN.to_owned() } }
    }

    /// For a server that was started with another token than the tests'.
    pub fn with_token(mut self, token: &str) -> Self {
        token.clone_into(&mut self.client.token);
        self
    }

    pub fn client(&self, token: String) -> Client {
        Client { address: self.address.clone(), token }
    }

    pub fn stop(self) -> Ran {
        self.process.signal(Signal::TERM);
        self.process.wait().ok()
    }
}

impl Client {
    pub fn connect(&self) -> Connection {
        let mut connection = Connection::open(&self.address);
        connection.token = Some(self.token.clone());
        connection
    }

    pub fn delete(&self, path: &str) -> Response {
        self.connect().call(&format!("DELETE {path}"), &[], "")
    }

    pub fn get(&self, path: &str) -> Response {
        self.connect().call(&format!("GET {path}"), &[], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.connect().call(&format!("POST {path}"), &[], &body.to_string())
    }

    pub fn complete(&self, request: Value) -> Response {
        self.post("/v1/chat/completions", request)
    }

    /// A turn of the OpenAI API on any model of `provider`.
    pub fn say(&self, provider: &str, prompt: impl ToString) -> Response {
        self.complete(completion(&format!("{provider}/any"), prompt))
    }

    /// The same on the script harness, in a stored session.
    pub fn say_in(&self, session: &str, prompt: impl ToString) -> Response {
        let request = completion("script/any", prompt).to_string();
        self.connect().call(COMPLETIONS, &[&format!("x-tackroom-session: {session}")], &request)
    }

    /// A completion's stream, whose head has come.
    pub fn stream(&self, request: Value) -> Connection {
        let (mut connection, request) = (self.connect(), with(request, json!({ "stream": true })));
        connection.call(COMPLETIONS, &[], &request.to_string()).is(200);
        connection
    }

    /// Starts a turn through `/api`, and gives its path.
    #[track_caller]
    pub fn start(&self, provider: &str, session: &str, prompt: impl ToString) -> String {
        let model = format!("{provider}/any");
        self.start_with(
            json!({ "model": model, "session": session, "message": prompt.to_string() }),
        )
    }

    #[track_caller]
    pub fn start_with(&self, request: Value) -> String {
        format!("/api/turns/{}", self.post("/api/turns", request).is(202)["id"].as_str().unwrap())
    }

    pub fn follow(&self, turn: &str) -> Connection {
        let mut connection = self.connect();
        connection.call(&format!("GET {turn}/events"), &[], "").is(200);
        connection
    }

    pub fn result(&self, turn: &str) -> Value {
        self.follow(turn).until("result")
    }

    /// Waits until `/metrics` has this line.
    #[track_caller]
    pub fn counts(&self, line: &str) {
        wait_until(line, || self.get("/metrics").body.lines().any(|found| found == line));
    }
}
