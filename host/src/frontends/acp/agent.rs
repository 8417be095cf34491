//! Hands each message of the editor to its handler, and sends the answer.

use std::sync::Arc;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{self as acp, RequestId};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::{DropGuard, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

use super::editor::Editor;
use super::error::{host_error, invalid_params, protocol_error};
use super::frames::{Incoming, Payload};
use super::models::{self, ModelList};
use super::order::RequestOrder;
use super::running::{Prompts, Registration};
use super::session::{Session, SessionParams};
use super::sessions::EditorSessions;
use super::text::one_line;
use super::turn::{ClientFeatures, Follower};
use super::{prompt, replay};
use crate::{Error, ErrorCode, Host, TurnRequest};

/// The most requests that are worked on at once. Further ones wait in the pipe. This is more than
/// the turns that may run and wait, so prompts alone cannot keep a cancel from being read.
const MAX_REQUESTS: usize = 1024;

/// The state of one connection.
pub(super) struct Agent {
    host: Host,
    editor: Editor,
    sessions: EditorSessions,
    models: ModelList,
    prompts: Prompts,
    order: RequestOrder,
    /// It is `None` until `initialize`.
    client: Mutex<Option<ClientFeatures>>,
    tasks: TaskTracker,
    slots: Arc<Semaphore>,
}

impl Agent {
    pub(super) fn new(
        host: &Host,
        template: TurnRequest,
        editor: Editor,
    ) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            host: host.clone(),
            editor,
            models: ModelList::new(host, template.agent.clone()),
            sessions: EditorSessions::new(host, template)?,
            prompts: Prompts::default(),
            order: RequestOrder::default(),
            client: Mutex::default(),
            tasks: TaskTracker::new(),
            slots: Arc::new(Semaphore::new(MAX_REQUESTS)),
        }))
    }

    /// Takes the messages in their order. Whatever takes time goes on in a task of its own.
    pub(super) async fn handle(self: &Arc<Self>, message: Incoming) {
        let (id, error) = match message {
            Incoming::Request { id, method, params } => {
                match self.request(id.clone(), &method, &params).await {
                    Ok(()) => return,
                    Err(error) => (id, error),
                }
            }
            Incoming::Notification { method, params } => {
                if let Err(error) = self.notification(&method, &params) {
                    tracing::warn!(target: "acp", "`{method}` is ignored: {}", error.message);
                }
                return;
            }
            Incoming::Response { id, result } => return self.editor.take_answer(&id, result),
            Incoming::Malformed { id, error } => (id, error),
        };
        self.editor.respond(id, Err::<(), _>(error)).await;
    }

    /// Cancels every turn, and waits until each request has its answer.
    pub(super) async fn finish(&self) {
        self.prompts.cancel_sessions(|_| true);
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn notification(&self, method: &str, params: &Payload) -> Result<(), acp::Error> {
        match method {
            "session/cancel" => {
                self.cancel_session(&params.parse::<NamedSession>()?.session_id);
            }
            "$/cancel_request" => {
                let wanted = params.parse::<acp::CancelRequestNotification>()?.request_id;
                self.prompts.cancel_request(&wanted);
            }
            _ => {}
        }
        Ok(())
    }

    /// An error is the request's answer. Otherwise the answer has been sent, or will be.
    async fn request(
        self: &Arc<Self>,
        id: RequestId,
        method: &str,
        params: &Payload,
    ) -> Result<(), acp::Error> {
        let agent = Arc::clone(self);
        match method {
            "initialize" => self.editor.respond(id, Ok(self.initialize(&params.parse()?))).await,
            "authenticate" => {
                return Err(invalid_params(
                    "Tackroom has no login method. Set a provider's key, or log in to the agent \
                     program itself; `tackroom doctor` says what is missing",
                ));
            }
            "session/new" => {
                self.spawn(agent.open(id, Opening::New, self.parse(params)?)).await;
            }
            "session/load" | "session/resume" => {
                let NamedSession { session_id } = self.parse(params)?;
                let replays = method == "session/load";
                let opening = Opening::Existing { session_id: session_id.clone(), replays };
                self.spawn_in_order(&session_id, agent.open(id, opening, self.parse(params)?))
                    .await;
            }
            "session/list" => {
                let request = self.parse(params)?;
                let list = async move { agent.sessions.list(request).await };
                self.spawn(self.answering(id, list)).await;
            }
            "session/set_config_option" => {
                let request: acp::SetSessionConfigOptionRequest = self.parse(params)?;
                let session_id = request.session_id.clone();
                let earlier = self.prompts.answers(&session_id);
                let set = async move { agent.set_option(request, earlier).await };
                self.spawn_in_order(&session_id, self.answering(id, set)).await;
            }
            "session/prompt" => {
                let request: acp::PromptRequest = self.parse(params)?;
                // A cancel must find the prompt even while it waits for earlier requests.
                let registration = self.prompts.register(id.clone(), request.session_id.clone());
                let place = self.order.enter(&request.session_id);
                self.spawn(async move {
                    let result = agent.prompt(request, place.await, &registration).await;
                    agent.editor.respond(id, result.map_err(host_error)).await;
                    drop(registration);
                })
                .await;
            }
            "session/close" => {
                let NamedSession { session_id } = self.parse(params)?;
                let closing = agent.close(session_id.clone());
                let close = async { closing.await.map(|()| acp::CloseSessionResponse::new()) };
                self.spawn_in_order(&session_id, self.answering(id, close)).await;
            }
            "session/delete" => {
                let NamedSession { session_id } = self.parse(params)?;
                let (closing, key) =
                    (Arc::clone(self).close(session_id.clone()), session_id.clone());
                let delete = async move {
                    // A session that is not open can be deleted too.
                    let _ = closing.await;
                    agent.sessions.delete(&key).await
                };
                self.spawn_in_order(&session_id, self.answering(id, delete)).await;
            }
            _ => {
                let problem = format!("Tackroom takes no request {:?}", one_line(method, 100));
                let code = acp::ErrorCode::MethodNotFound;
                return Err(protocol_error(code, ErrorCode::NotFound, problem));
            }
        }
        Ok(())
    }

    /// The parameters of a request that must come after `initialize`.
    fn parse<T: DeserializeOwned>(&self, params: &Payload) -> Result<T, acp::Error> {
        let request = params.parse()?;
        self.client.lock().map(|_| request).ok_or_else(|| {
            let problem = "the connection is not initialized; send `initialize` first";
            protocol_error(acp::ErrorCode::InvalidRequest, ErrorCode::InvalidRequest, problem)
        })
    }

    async fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let slot = Arc::clone(&self.slots).acquire_owned().await;
        self.tasks.spawn(async move {
            work.await;
            drop(slot);
        });
    }

    /// Runs `work` after the session's earlier requests, and before its later ones.
    async fn spawn_in_order(
        &self,
        session: &acp::SessionId,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let place = self.order.enter(session);
        self.spawn(async move {
            let _place = place.await;
            work.await;
        })
        .await;
    }

    /// A future that answers a request with the result of `work`.
    fn answering<T: Serialize + Send, W: Future<Output = Result<T, Error>> + Send>(
        &self,
        id: RequestId,
        work: W,
    ) -> impl Future<Output = ()> + Send + use<T, W> {
        let editor = self.editor.clone();
        async move { editor.respond(id, work.await.map_err(host_error)).await }
    }

    /// The answer names version 1 whatever the editor asked for. The editor then decides whether it
    /// can go on.
    fn initialize(&self, request: &acp::InitializeRequest) -> acp::InitializeResponse {
        *self.client.lock() = Some(ClientFeatures::of(&request.client_capabilities));
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .resume(acp::SessionResumeCapabilities::new())
            .close(acp::SessionCloseCapabilities::new())
            .delete(acp::SessionDeleteCapabilities::new())
            .system_prompt(acp::SessionSystemPromptCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        let name = acp::Implementation::new("tackroom", env!("CARGO_PKG_VERSION"));
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(name.title("Tackroom"))
    }

    /// Answers `session/new`, `session/load` or `session/resume`.
    async fn open(self: Arc<Self>, id: RequestId, opening: Opening, params: SessionParams) {
        let session = match self.open_session(&opening, params).await {
            Ok(session) => session,
            Err(error) => return self.editor.respond(id, Err::<(), _>(host_error(error))).await,
        };
        let offered = self.models.soon().await;
        let options = models::options(&offered.choices, session.current_model().await);
        if let Opening::New = opening {
            let response = acp::NewSessionResponse::new(session.key.to_string());
            self.editor.respond(id, Ok(response.config_options(options))).await;
        } else {
            let response = acp::LoadSessionResponse::new().config_options(options);
            self.editor.respond(id, Ok(response)).await;
        }
        if !offered.is_complete {
            // This is no request, so the end of the connection does not wait for it.
            let (agent, session) = (self, Arc::downgrade(&session));
            tokio::spawn(async move {
                let choices = agent.models.complete().await;
                if let Some(session) = session.upgrade().filter(|_| choices != offered.choices) {
                    let options = models::options(&choices, session.current_model().await);
                    let update = acp::ConfigOptionUpdate::new(options);
                    let update = acp::SessionUpdate::ConfigOptionUpdate(update);
                    agent.editor.update(&session.key, update).await;
                }
            });
        }
    }

    async fn open_session(
        &self,
        opening: &Opening,
        params: SessionParams,
    ) -> Result<Arc<Session>, Error> {
        let Opening::Existing { session_id, replays } = opening else {
            return self.sessions.create(params).await;
        };
        let session = self.sessions.reopen(session_id, params).await?;
        if *replays && let Some(transcript) = self.sessions.transcript(&session.key).await? {
            replay::replay(&self.editor, &session, transcript).await;
        }
        Ok(session)
    }

    /// A prompt that names no model takes it from the store when it runs. The choice is therefore
    /// stored only after the `earlier` prompts have been answered.
    async fn set_option(
        &self,
        request: acp::SetSessionConfigOptionRequest,
        earlier: Vec<WaitForCancellationFutureOwned>,
    ) -> Result<acp::SetSessionConfigOptionResponse, Error> {
        let session = self.sessions.get(&request.session_id)?;
        session.choose_model(models::chosen(&request)?).await?;
        if earlier.is_empty() {
            session.save_model().await;
        } else {
            let session = Arc::clone(&session);
            self.tasks.spawn(async move {
                join_all(earlier).await;
                session.save_model().await;
            });
        }
        let choices = self.models.soon().await.choices;
        let options = models::options(&choices, session.current_model().await);
        Ok(acp::SetSessionConfigOptionResponse::new(options))
    }

    /// The session's later requests go on as soon as the turn is in the host's queue.
    async fn prompt(
        &self,
        request: acp::PromptRequest,
        place: DropGuard,
        registration: &Registration,
    ) -> Result<acp::PromptResponse, Error> {
        let (session, turns) = (self.sessions.get(&request.session_id)?, self.host.turns());
        let (prompt, images) = prompt::read(request.prompt)?;
        let start = || turns.start(TurnRequest { prompt, images, ..session.request() });
        let Some(turn) = registration.start(start)? else {
            return Ok(acp::PromptResponse::new(acp::StopReason::Cancelled));
        };
        let (editor, client) = (self.editor.clone(), self.client.lock().unwrap_or_default());
        let follower = Follower::new(editor, client, turns, session, turn.id());
        drop(place);
        follower.follow(turn, registration).await
    }

    fn cancel_session(&self, id: &acp::SessionId) {
        self.prompts.cancel_sessions(|session| session == id);
    }

    /// Cancels the session's prompts at once. The future closes it when they have been answered.
    fn close(self: Arc<Self>, id: acp::SessionId) -> impl Future<Output = Result<(), Error>> {
        self.cancel_session(&id);
        let answers = self.prompts.answers(&id);
        async move {
            join_all(answers).await;
            self.sessions.get(&id)?.save_model().await;
            self.sessions.close(&id);
            Ok(())
        }
    }
}

/// The member that every message about one session has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NamedSession {
    session_id: acp::SessionId,
}

/// Which session a request opens.
enum Opening {
    New,
    Existing { session_id: acp::SessionId, replays: bool },
}
