//! Carries MCP messages between the relay program, which the agent starts, and the running turn.
//!
//! Every ACP agent can start an MCP server as a command. The relay connects to a port on loopback
//! and presents a token that only this agent was given.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::StreamExt as _;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tackroom_plugin_api::agent::McpServer;
use tackroom_plugin_api::process::{IdleTimer, MAX_LINE};
use tackroom_plugin_api::tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tackroom_plugin_api::tokio::net::{TcpListener, TcpStream};
use tackroom_plugin_api::tokio::sync::mpsc;
use tackroom_plugin_api::tokio::task::JoinSet;
use tackroom_plugin_api::{RELAY_VARIABLE, tokio};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::acp;
use crate::agent::Agent;
use crate::error::Error;

/// How long a connection has to present the token.
const TOKEN_LIMIT: Duration = Duration::from_secs(10);
/// How many connections may be open at once, counting those that have not presented the token.
const MAX_CONNECTIONS: usize = 32;
/// How long to wait after a connection could not be accepted, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const QUEUE_LENGTH: usize = 64;

pub struct Bridge {
    /// What the agent is told about the server.
    pub server: acp::McpServer,
    messages: mpsc::Receiver<Message>,
    _listener: AbortOnDropHandle<()>,
}

/// One message of the agent's MCP client.
pub struct Message {
    body: Value,
    replies: mpsc::UnboundedSender<Value>,
}

impl Bridge {
    pub async fn open(agent: &Agent) -> Result<Self, Error> {
        let program = agent.host.relay_program.as_ref().ok_or(Error::NoRelay)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::Start)?;
        let address = listener.local_addr().map_err(Error::Start)?;
        let token = Uuid::new_v4().simple().to_string();
        let target = acp::EnvVariable::new(RELAY_VARIABLE, format!("{address} {token}"));
        let server = acp::McpServerStdio::new(McpServer::NAME, program).env(vec![target]);
        let (sender, messages) = mpsc::channel(QUEUE_LENGTH);
        let listening = tokio::spawn(listen(listener, token + "\n", sender));
        Ok(Self {
            server: acp::McpServer::Stdio(server),
            messages,
            _listener: AbortOnDropHandle::new(listening),
        })
    }

    /// The next message. It can be cancelled and called again.
    pub async fn next(&mut self) -> Option<Message> {
        self.messages.recv().await
    }

    /// A message that has come already.
    pub fn waiting(&mut self) -> Option<Message> {
        self.messages.try_recv().ok()
    }
}

impl Message {
    /// The name of the tool, if this is a call.
    pub fn called_tool(&self) -> Option<&str> {
        let name = self.body["params"]["name"].as_str().unwrap_or_default();
        (self.body["method"] == "tools/call").then_some(name)
    }

    /// Starts to serve the message. Dropping the future withdraws a call.
    pub fn serve(self, server: &McpServer, idle: &IdleTimer) -> impl Future<Output = ()> + use<> {
        let pending = self.called_tool().map(|_| idle.pending());
        let response = server.handle(&self.body);
        async move {
            if let Ok(Some(response)) = response.await {
                let _ = self.replies.send(response);
            }
            drop(pending);
        }
    }

    /// Serves a message that came outside a prompt, when no tool may run.
    pub async fn serve_without_calls(self, server: &McpServer, idle: &IdleTimer) {
        if self.called_tool().is_none() {
            return self.serve(server, idle).await;
        }
        let error = json!({ "code": -32600, "message": "Tools run only during a prompt." });
        let _ =
            self.replies.send(json!({ "jsonrpc": "2.0", "id": self.body["id"], "error": error }));
    }
}

async fn listen(listener: TcpListener, token_line: String, messages: mpsc::Sender<Message>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(carry(socket, token_line.clone(), messages.clone()));
        }
    }
}

async fn carry(mut socket: TcpStream, token_line: String, to: mpsc::Sender<Message>) -> Option<()> {
    let mut presented = vec![0; token_line.len()];
    tokio::time::timeout(TOKEN_LIMIT, socket.read_exact(&mut presented)).await.ok()?.ok()?;
    // Comparing hashes takes a time that tells nothing about the token.
    if Sha256::digest(presented) != Sha256::digest(token_line) {
        return None;
    }
    socket.set_nodelay(true).ok()?;
    let (reading, mut writing) = socket.split();
    let (replies, mut queued) = mpsc::unbounded_channel::<Value>();
    let read = async move {
        let mut lines = FramedRead::new(reading, LinesCodec::new_with_max_length(MAX_LINE));
        while let Some(Ok(line)) = lines.next().await {
            if !line.trim().is_empty() {
                // The server answers null as an invalid request.
                let body = serde_json::from_str(&line).unwrap_or_default();
                to.send(Message { body, replies: replies.clone() }).await.ok()?;
            }
        }
        Some(())
    };
    let write = async {
        while let Some(reply) = queued.recv().await {
            writing.write_all(format!("{reply}\n").as_bytes()).await.ok()?;
        }
        Some(())
    };
    let (read, written) = tokio::join!(read, write);
    read.and(written)
}
