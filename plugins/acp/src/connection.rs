//! JSON-RPC with an agent's process.

use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::agent::parse;
use tackroom_plugin_api::process::{IdleTimer, LineProcess, LineReader};
use tackroom_plugin_api::tokio;

use crate::agent::Agent;
use crate::error::{Error, RpcError, quote};
use crate::launch::Launch;
use crate::{acp, folder};

/// How many messages an agent may send in a turn without calling a tool. A model that streams
/// each token as a message reaches its output limit long before.
const MAX_MESSAGES: usize = 500_000;
/// How long an agent may be quiet before it has a session, unless its idle limit is shorter.
const START_LIMIT: Duration = Duration::from_secs(60);

pub struct Connection {
    pub child: LineProcess,
    reader: LineReader,
    pub idle: IdleTimer,
    last_id: u64,
    /// For an error to quote.
    last_message: Option<Value>,
    messages: usize,
}

pub enum Incoming {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: Value, result: Result<Value, RpcError> },
}

#[derive(Deserialize)]
struct Frame {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<RpcError>,
}

impl Connection {
    pub fn start(agent: &Agent, launch: &Launch) -> Result<Self, Error> {
        folder::create(&agent.data)?;
        let (child, reader) = LineProcess::spawn(launch.command(agent)).map_err(Error::Start)?;
        let idle = IdleTimer::new(agent.program.idle_limit().min(START_LIMIT));
        Ok(Self { child, reader, idle, last_id: 0, last_message: None, messages: 0 })
    }

    /// The client offers no files and no terminal, because an agent gets those as host tools.
    pub async fn initialize(&mut self, agent: &Agent) -> Result<acp::InitializeResponse, Error> {
        let notices = acp::ClientSessionCapabilities::new().notices(acp::NoticeCapabilities::new());
        let request = acp::InitializeRequest::new(ProtocolVersion::V1)
            .client_info(acp::Implementation::new("tackroom", &agent.host.version))
            .client_capabilities(acp::ClientCapabilities::new().session(notices));
        let response: acp::InitializeResponse = self.call("initialize", request).await?;
        match response.protocol_version {
            ProtocolVersion::V1 => Ok(response),
            other => Err(Error::Version(other.to_string())),
        }
    }

    /// Sends a request and waits for its answer. Whatever else comes is dropped or refused.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &'static str,
        params: impl Serialize,
    ) -> Result<T, Error> {
        let sent = self.request(method, params)?;
        self.idle.touch(format!("the host sent `{method}`"));
        loop {
            match self.next().await? {
                Incoming::Response { id, result } if id == sent => return answer(method, result),
                other => self.decline(other),
            }
        }
    }

    /// Sends a request, and returns its id.
    pub fn request(&mut self, method: &str, params: impl Serialize) -> Result<u64, Error> {
        // A path that is not Unicode has no JSON form.
        let params = serde_json::to_value(params).map_err(|error| Error::Start(error.into()))?;
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
        Ok(self.last_id)
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.send(json!({ "method": method, "params": params }));
    }

    pub fn answer_permission(&self, id: &Value, outcome: acp::RequestPermissionOutcome) {
        self.send(json!({ "id": id, "result": acp::RequestPermissionResponse::new(outcome) }));
    }

    /// Answers a request that nobody will serve, and ignores any other message.
    pub fn decline(&self, message: Incoming) {
        let Incoming::Request { id, method, .. } = message else { return };
        if method == "session/request_permission" {
            self.answer_permission(&id, acp::RequestPermissionOutcome::Cancelled);
        } else {
            self.send(json!({ "id": id, "error": acp::Error::method_not_found() }));
        }
    }

    fn send(&self, mut frame: Value) {
        frame["jsonrpc"] = "2.0".into();
        self.child.send(&frame);
    }

    /// The next message. It can be cancelled and called again.
    pub async fn next(&mut self) -> Result<Incoming, Error> {
        let line = tokio::select! {
            biased;
            line = self.reader.next() => line.map_err(|ended| Error::Ended(ended.cause))?,
            stall = self.idle.stalled() => return Err(Error::Stalled(stall)),
        };
        let line = self.last_message.insert(line);
        self.messages += 1;
        if self.messages > MAX_MESSAGES {
            return Err(Error::Flood(MAX_MESSAGES, "messages"));
        }
        let Frame { id, method, params, result, error } = parse("a message", line)?;
        Ok(match (id, method) {
            (Some(id), Some(method)) => Incoming::Request { id, method, params },
            (None, Some(method)) => Incoming::Notification { method, params },
            (id, None) => Incoming::Response {
                id: id.unwrap_or_default(),
                result: error.map_or(Ok(result), Err),
            },
        })
    }

    /// Starts the count towards [`MAX_MESSAGES`] again.
    pub fn reset_flood_limit(&mut self) {
        self.messages = 0;
    }

    /// The end of its standard error, or else its last message.
    pub fn last_output(&self) -> String {
        match (self.child.remarks(), &self.last_message) {
            (remarks, Some(message)) if remarks.is_empty() => quote(&message.to_string()),
            (remarks, _) => remarks,
        }
    }
}

/// Reads the answer to a request. Agents answer with null where the answer has no required field.
pub fn answer<T: DeserializeOwned>(
    method: &'static str,
    result: Result<Value, RpcError>,
) -> Result<T, Error> {
    let result = result.map_err(|error| Error::Refused(method, error))?;
    Ok(parse(method, &if result.is_null() { json!({}) } else { result })?)
}
