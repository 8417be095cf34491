//! The editor's side of a connection.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::support::acp::assert_valid;
use crate::support::*;

/// A running `tackroom acp`.
pub struct Editor {
    pub process: Running,
    workspace: PathBuf,
    /// The method of each request so far, by its id.
    methods: HashMap<u64, String>,
    /// The prompts and loads so far, which are the requests that a session's updates belong to.
    reporting: Vec<Reporting>,
    frames: Vec<Value>,
    /// How many bytes of the output those frames took.
    parsed: usize,
    /// The first frame that came after the latest request.
    recent: usize,
    /// The frames that `wait_for` has returned.
    taken: HashSet<usize>,
}

struct Reporting {
    id: u64,
    session: Value,
    /// How many frames had come when it was sent.
    sent_after: usize,
}

/// The JSON-RPC code and Tackroom's own code of an error response.
#[track_caller]
pub fn error_code(response: &Value) -> (i64, &str) {
    let codes = response["error"]["code"].as_i64().zip(response["error"]["data"]["code"].as_str());
    codes.unwrap_or_else(|| panic!("not an error: {response}"))
}

impl Editor {
    /// Starts the command, and sends nothing.
    pub fn connect(room: &Room, options: &[&str]) -> Self {
        let mut command = room.command(&[&["acp"], options].concat());
        // A session must work in its own `cwd`, and not in this folder.
        command.current_dir(room.scratch.path());
        let (process, workspace) = (Running::start(command), room.workspace.clone());
        let (methods, reporting, frames, taken) = Default::default();
        Self { process, workspace, methods, reporting, frames, parsed: 0, recent: 0, taken }
    }

    pub fn start(room: &Room, options: &[&str], capabilities: Value) -> Self {
        let mut editor = Self::connect(room, options);
        let params = json!({ "protocolVersion": 1, "clientCapabilities": capabilities });
        editor.ok("initialize", params);
        editor
    }

    /// An editor whose sessions run on the script harness.
    pub fn scripted(room: &Room) -> Self {
        Self::start(room, &["--model", "script/any"], json!({}))
    }

    pub fn write_line(&mut self, line: impl AsRef<[u8]>) {
        self.process.write([line.as_ref(), b"\n"].concat());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(
            json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string(),
        );
    }

    /// Sends a request, and gives its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        let [id] = self.send_together([(method, params)]);
        id
    }

    /// Sends requests in one write, and gives their ids.
    pub fn send_together<const N: usize>(&mut self, requests: [(&str, Value); N]) -> [u64; N] {
        self.read();
        self.recent = self.frames.len();
        let mut lines = Vec::new();
        let ids = requests.map(|(method, params)| {
            let id = self.methods.len() as u64 + 1;
            self.methods.insert(id, method.to_owned());
            if matches!(method, "session/prompt" | "session/load") {
                let session = params["sessionId"].clone();
                self.reporting.push(Reporting { id, session, sent_after: self.recent });
            }
            let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
            lines.push(request.to_string());
            id
        });
        self.write_line(lines.join("\n"));
        ids
    }

    /// The response to a request.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer_to(id)
    }

    /// The result of a request that must succeed.
    #[track_caller]
    pub fn ok(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.call(method, params);
        assert!(response["result"].is_object(), "{response}");
        response["result"].take()
    }

    /// Answers a request of the agent's. `outcome` has the member `result` or `error`.
    pub fn respond(&mut self, request: &Value, mut outcome: Value) {
        (outcome["jsonrpc"], outcome["id"]) = (json!("2.0"), request["id"].clone());
        self.write_line(outcome.to_string());
    }

    /// Opens a session in the room's workspace, and gives its id.
    #[track_caller]
    pub fn new_session(&mut self, servers: Value) -> String {
        let params = json!({ "cwd": self.workspace, "mcpServers": servers });
        self.ok("session/new", params)["sessionId"].as_str().unwrap().to_owned()
    }

    /// Loads or resumes a session in the room's workspace.
    pub fn reopen(&mut self, method: &str, session: &str) -> Value {
        self.call(method, json!({ "sessionId": session, "cwd": self.workspace, "mcpServers": [] }))
    }

    pub fn prompt(&mut self, session: &str, blocks: Value) -> u64 {
        self.send("session/prompt", json!({ "sessionId": session, "prompt": blocks }))
    }

    pub fn start_playing(&mut self, session: &str, steps: Value) -> u64 {
        self.prompt(session, json!([{ "type": "text", "text": steps.to_string() }]))
    }

    #[track_caller]
    pub fn play(&mut self, session: &str, steps: Value) -> Value {
        self.say(session, &steps.to_string())
    }

    #[track_caller]
    pub fn say(&mut self, session: &str, text: &str) -> Value {
        let id = self.prompt(session, json!([{ "type": "text", "text": text }]));
        self.answer_to(id)
    }

    #[track_caller]
    pub fn answer_to(&mut self, id: impl Into<Value>) -> Value {
        let id = id.into();
        self.wait_for(|frame| frame["id"] == id && frame.get("method").is_none())
    }

    /// The agent's next request or notification with this method.
    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        self.wait_for(|frame| frame["method"] == method)
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        self.wait_for(|frame| frame["params"]["update"]["content"]["text"] == text);
    }

    /// The first frame that matches, of those that this has not returned before.
    #[track_caller]
    pub fn wait_for(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        let mut found = None;
        wait_until("the agent sends the expected frame", || {
            self.read();
            let mut frames = self.frames.iter().enumerate();
            found = frames.position(|(at, frame)| !self.taken.contains(&at) && matches(frame));
            found.is_some()
        });
        self.taken.extend(found);
        self.frames[found.unwrap()].clone()
    }

    /// The updates that came between the latest request and its response.
    pub fn all_updates(&self) -> Vec<Value> {
        let is_its_response =
            |frame: &Value| frame["id"] == self.methods.len() && frame.get("method").is_none();
        let frames = self.frames[self.recent..].iter().take_while(|it| !is_its_response(it));
        frames.filter_map(|frame| frame["params"].get("update")).cloned().collect()
    }

    pub fn updates(&self, kind: &str) -> Vec<Value> {
        self.all_updates().into_iter().filter(|update| update["sessionUpdate"] == kind).collect()
    }

    /// The text in those chunks.
    pub fn text(&self, kind: &str) -> String {
        self.updates(kind).iter().filter_map(|chunk| chunk["content"]["text"].as_str()).collect()
    }

    pub fn reply(&self) -> String {
        self.text("agent_message_chunk")
    }

    /// The steps of the last plan in those updates, each after its status.
    #[track_caller]
    pub fn plan(&self) -> Vec<String> {
        let plan = self.updates("plan").pop().expect("a plan");
        let line =
            |step: &Value| ["status", "content"].map(|it| step[it].as_str().unwrap()).join(" ");
        plan["entries"].as_array().unwrap().iter().map(line).collect()
    }

    /// Where the response to a request is among the frames.
    #[track_caller]
    pub fn position_of_answer(&mut self, id: u64) -> usize {
        wait_until("the agent answers", || {
            self.read();
            answer_position(&self.frames, id).is_some()
        });
        answer_position(&self.frames, id).unwrap()
    }

    pub fn close_input(&mut self) {
        self.process.close_input();
    }

    /// Ends the connection, and gives the command's standard error.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let ran = self.process.wait().ok();
        let rest = ran.stdout[self.parsed..].lines();
        self.frames.extend(rest.map(|line| checked(line, &self.methods)));
        assert_no_late_update(&self.frames, &self.reporting);
        ran.stderr
    }

    fn read(&mut self) {
        let output = self.process.stdout();
        for line in output[self.parsed..].split_inclusive('\n').filter(|it| it.ends_with('\n')) {
            self.frames.push(checked(line, &self.methods));
            self.parsed += line.len();
        }
    }
}

fn answer_position(frames: &[Value], id: u64) -> Option<usize> {
    frames.iter().position(|frame| frame["id"] == id && frame.get("method").is_none())
}

/// Every update but a list of models must come while a prompt or a load of its session is open.
#[track_caller]
fn assert_no_late_update(frames: &[Value], reporting: &[Reporting]) {
    let span = |it: &Reporting| it.sent_after..answer_position(frames, it.id).unwrap_or(usize::MAX);
    let open: Vec<_> = reporting.iter().map(|it| (&it.session, span(it))).collect();
    for (at, frame) in frames.iter().enumerate() {
        let params = &frame["params"];
        let is_of_turn = frame["method"] == "session/update"
            && params["update"]["sessionUpdate"] != "config_option_update";
        let is_in_time = open
            .iter()
            .any(|(session, span)| **session == params["sessionId"] && span.contains(&at));
        assert!(!is_of_turn || is_in_time, "an update came after its prompt's answer: {frame}");
    }
}

fn checked(line: &str, methods: &HashMap<u64, String>) -> Value {
    let frame: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("no frame: {line}"));
    assert_valid(&frame, frame["id"].as_u64().and_then(|id| methods.get(&id)).map(String::as_str));
    frame
}
