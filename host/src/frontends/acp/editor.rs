//! Sends messages to the editor, and matches its answers to our requests.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use agent_client_protocol_schema::v1::{self as acp, JsonRpcMessage, RequestId, SessionUpdate};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::frames::Payload;
use crate::types::json;
use crate::{Error, ErrorCode, SessionKey};

/// How many frames may wait for an editor that reads slowly. After that the senders wait, and a
/// turn's events stay with the host, which merges and limits them.
const WRITE_AHEAD: usize = 16;

/// The way to the editor. Clones share it. Once the editor is gone, messages are dropped.
#[derive(Clone)]
pub(super) struct Editor {
    output: mpsc::Sender<Outgoing>,
    requests: Arc<Mutex<OpenRequests>>,
}

enum Outgoing {
    Line(String),
    /// It is dropped when all earlier lines have been written.
    Flush(oneshot::Sender<()>),
}

#[derive(Default)]
struct OpenRequests {
    last_id: i64,
    waiters: HashMap<RequestId, oneshot::Sender<Payload>>,
}

/// A request that has gone to the editor.
pub(super) struct Asked {
    pub id: RequestId,
    /// It fails if the editor answers with an error, or if the request is withdrawn.
    pub result: oneshot::Receiver<Payload>,
}

impl Editor {
    /// Starts the thread that writes to `output`.
    pub(super) fn start(mut output: impl Write + Send + 'static) -> io::Result<Self> {
        let (sender, mut queued) = mpsc::channel(WRITE_AHEAD);
        std::thread::Builder::new().name("acp-output".into()).spawn(move || {
            while let Some(next) = queued.blocking_recv() {
                match next {
                    Outgoing::Flush(done) => drop(done),
                    Outgoing::Line(line) => {
                        if let Err(error) = output.write_all(line.as_bytes()) {
                            tracing::debug!(target: "acp", "the editor has gone: {error}");
                            return;
                        }
                    }
                }
            }
        })?;
        Ok(Self { output: sender, requests: Arc::default() })
    }

    /// Resolves when the editor's end of the output has been found closed.
    pub(super) async fn gone(&self) {
        self.output.closed().await;
    }

    /// Waits until all that was sent has been written.
    pub(super) async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        let _ = self.output.send(Outgoing::Flush(done)).await;
        let _ = is_done.await;
    }

    pub(super) async fn respond(&self, id: RequestId, result: Result<impl Serialize, acp::Error>) {
        let result = result.and_then(|result| {
            serde_json::to_value(result).map_err(|error| {
                super::error::host_error(Error::new(ErrorCode::HostFailure, error))
            })
        });
        self.send(acp::Response::new(id, result)).await;
    }

    pub(super) async fn update(&self, session: &SessionKey, update: SessionUpdate) {
        let params = acp::SessionNotification::new(session.to_string(), update);
        self.notify("session/update", params).await;
    }

    pub(super) async fn ask(&self, method: &str, params: impl Serialize) -> Asked {
        let (waiter, result) = oneshot::channel();
        let id = {
            let OpenRequests { last_id, waiters } = &mut *self.requests.lock();
            *last_id += 1;
            waiters.insert(RequestId::Number(*last_id), waiter);
            RequestId::Number(*last_id)
        };
        let request = acp::Request { id: id.clone(), method: method.into(), params: Some(params) };
        if !self.send(request).await {
            self.take_answer(&id, None);
        }
        Asked { id, result }
    }

    /// Tells the editor that a request needs no answer any more, unless it has answered.
    pub(super) async fn withdraw(&self, id: RequestId) {
        let was_open = self.requests.lock().waiters.remove(&id).is_some();
        if was_open {
            self.notify("$/cancel_request", acp::CancelRequestNotification::new(id)).await;
        }
    }

    /// Passes on the editor's answer. One that nobody waits for is dropped.
    pub(super) fn take_answer(&self, id: &RequestId, result: Option<Payload>) {
        if let Some((waiter, result)) = self.requests.lock().waiters.remove(id).zip(result) {
            let _ = waiter.send(result);
        }
    }

    async fn notify(&self, method: &str, params: impl Serialize) {
        self.send(acp::Notification { method: method.into(), params: Some(params) }).await;
    }

    /// Gives false if the message will not be written.
    async fn send(&self, message: impl Serialize) -> bool {
        match json::to_string(&JsonRpcMessage::wrap(message)) {
            Ok(line) => self.output.send(Outgoing::Line(line + "\n")).await.is_ok(),
            Err(error) => {
                tracing::warn!(target: "acp", "a message to the editor is left out: {error}");
                false
            }
        }
    }
}
