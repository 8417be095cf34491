//! Hands each message of the editor to its handler, and sends the answer.

use std::sync::Arc;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{self as acp, RequestId};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::editor::Editor;
use super::error::{host_error, invalid_params, protocol_error};
use super::frames::{Incoming, Payload};
use super::models::{self, ModelList};
use super::running::Prompts;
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
        self.prompts.cancel(|_, _| true);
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
                self.prompts.cancel(|request, _| *request == wanted);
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
                let opening = Opening::Existing { session_id, replays: method == "session/load" };
                self.spawn(agent.open(id, opening, self.parse(params)?)).await;
            }
            "session/list" => {
                let request = self.parse(params)?;
                self.answer(id, async move { agent.sessions.list(request).await }).await;
            }
            "session/set_config_option" => {
                let request = self.parse(params)?;
                self.answer(id, async move { agent.set_option(request).await }).await;
            }
            "session/prompt" => self.prompt(id, self.parse(params)?).await?,
            "session/close" => {
                let NamedSession { session_id } = self.parse(params)?;
                self.sessions.get(&session_id).map_err(host_error)?;
                self.close(&session_id);
                self.editor.respond(id, Ok(acp::CloseSessionResponse::new())).await;
            }
            "session/delete" => {
                let NamedSession { session_id } = self.parse(params)?;
                self.close(&session_id);
                self.answer(id, async move { agent.sessions.delete(&session_id).await }).await;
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

    /// Answers a request from a task.
    async fn answer<T: Serialize + Send>(
        &self,
        id: RequestId,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) {
        let editor = self.editor.clone();
        self.spawn(async move { editor.respond(id, work.await.map_err(host_error)).await }).await;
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

    async fn set_option(
        &self,
        request: acp::SetSessionConfigOptionRequest,
    ) -> Result<acp::SetSessionConfigOptionResponse, Error> {
        let session = self.sessions.get(&request.session_id)?;
        session.choose_model(models::chosen(&request)?).await?;
        let choices = self.models.soon().await.choices;
        let options = models::options(&choices, session.current_model().await);
        Ok(acp::SetSessionConfigOptionResponse::new(options))
    }

    /// The turn starts before the next message is handled. A session's prompts therefore run in
    /// their order, and a cancel finds every prompt that came before it.
    async fn prompt(&self, id: RequestId, request: acp::PromptRequest) -> Result<(), acp::Error> {
        let session = self.sessions.get(&request.session_id).map_err(host_error)?;
        let (prompt, images) = prompt::read(request.prompt).map_err(host_error)?;
        let turns = self.host.turns();
        let turn = turns.start(TurnRequest { prompt, images, ..session.request() });
        let turn = turn.map_err(host_error)?;
        let registration = self.prompts.register(id.clone(), &session.key, &turn);
        let (editor, client) = (self.editor.clone(), self.client.lock().unwrap_or_default());
        let follower = Follower::new(editor, client, turns, session, turn.id());
        self.answer(id, follower.follow(turn, registration)).await;
        Ok(())
    }

    fn cancel_session(&self, id: &acp::SessionId) {
        self.prompts.cancel(|_, session| session.as_str() == &*id.0);
    }

    fn close(&self, id: &acp::SessionId) {
        self.cancel_session(id);
        self.sessions.close(id);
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
