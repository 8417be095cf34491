//! What a caller asks of a turn.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tackroom_plugin_api::{Media, Message, Sampling, ThinkingLevel};

use super::ask::Asker;
use super::token::{Token, actor};
use super::{ClientTools, Error, RequestDigests, SessionKey, TurnEvent, TurnResult};

/// The longest prompt, which is far more than any model's context holds.
pub const MAX_PROMPT_BYTES: usize = 16 << 20;
/// The most bytes of images in one prompt.
pub const MAX_IMAGE_BYTES: usize = 64 << 20;
/// The most bytes of earlier messages, with their images, that a request may bring.
const MAX_HISTORY_BYTES: usize = 256 << 20;
/// The longest name of a model or an agent.
const MAX_NAME_BYTES: usize = 1024;

/// One message to an agent. Whatever is left out comes from the agent's configuration.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TurnRequest {
    /// What the user says.
    pub prompt: String,
    /// The images that come with it.
    pub images: Vec<Media>,
    /// The one model to use, with no fallback.
    pub model: Option<String>,
    /// The agent; the session's, or else the default one.
    pub agent: Option<String>,
    /// The session.
    pub session: SessionChoice,
    /// The folder to work in; the agent's, or else `default_workspace`.
    pub workspace: Option<PathBuf>,
    /// Instructions that follow the agent's own.
    pub instructions: Option<String>,
    /// How much the model should think.
    pub thinking: Option<ThinkingLevel>,
    /// Advice on sampling.
    pub sampling: Sampling,
    /// The time limit, which includes any wait for an earlier turn of the session.
    pub timeout: Option<Duration>,
    /// Whether every action is approved in advance.
    pub pre_approved: bool,
    /// Who answers approvals and questions. Without an asker or `waits_for_answers`, any action
    /// that needs approval is denied.
    pub asker: Option<Arc<dyn Asker>>,
    /// Messages to store before the prompt, for a caller that keeps the conversation itself.
    pub history: Vec<Message>,
    /// How long from now the session is due for deletion; never by default.
    pub expires_after: Option<Duration>,
    /// Whether `history` is left out if the session exists already.
    pub history_only_if_new: bool,
    /// Where the turn works if neither `workspace` nor its agent names a folder.
    pub default_workspace: DefaultWorkspace,
    /// Whether approvals and questions wait for a [`Command::Answer`](super::Command::Answer) even
    /// though there is no `asker`.
    pub waits_for_answers: bool,
    /// Whether the caller is a client and not the operator. Such a turn cannot raise its agent's
    /// time limit, or work in a folder that holds Tackroom's own files. Its time limit starts when
    /// it leaves the queue.
    pub is_from_client: bool,
    /// Who is told how the turn goes, even after its handle is gone.
    pub observer: Option<Arc<dyn TurnObserver>>,
    /// The caller's own MCP servers, whose tools the turn gets beside the configured ones.
    pub mcp_servers: Option<McpServers>,
    /// The tools that the caller runs itself.
    pub client_tools: Option<ClientTools>,
    /// Whether the model gets no tools at all, neither the host's nor its harness's own.
    pub without_tools: bool,
    /// Instructions that are recorded for a caller that goes on from this turn.
    pub(crate) kept_instructions: Option<String>,
    /// They are recorded for a caller that brings the results of its tools.
    pub(crate) digests: Option<RequestDigests>,
    /// How many messages at the start of `history` are copies of stored ones. Middleware has seen those.
    pub(crate) stored_messages: usize,
    /// The [`position`](super::records::SessionInfo::position) that the session must still have when
    /// the turn begins. Otherwise the turn is refused with `session_changed`.
    pub(crate) expected_position: Option<u64>,
    /// The turn's id, if that had to be known in advance.
    pub(crate) id: Option<String>,
    /// The token whose limits bind the turn, and which pays for it. [`Access`](crate::access::Access)
    /// sets it.
    pub(crate) token: Option<Arc<Token>>,
}

/// MCP servers that only the turns which are given this handle can use.
/// [`Host::mcp_servers`](crate::Host::mcp_servers) makes one.
///
/// The servers start with the first such turn. They end when the last clone is dropped, or when the
/// host shuts down.
#[derive(Clone)]
pub struct McpServers(pub(crate) Arc<dyn Any + Send + Sync>);

/// Where a turn works if nothing names a folder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum DefaultWorkspace {
    /// In the process's working directory.
    #[default]
    CurrentDir,
    /// In this folder.
    Folder(PathBuf),
    /// In a folder of the session's own. It is created when it is needed, and erased with the
    /// session.
    PerSession,
}

/// Watches a turn, for metrics or a log. Its methods must not block.
pub trait TurnObserver: Send + Sync + 'static {
    /// The turn has left the queue.
    fn started(&self);
    /// The turn has a new event.
    fn event(&self, event: &TurnEvent);
    /// The turn has ended, whether or not it ever left the queue.
    fn ended(&self, result: &TurnResult);
}

/// What a harness is asked to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Answer,
    Compact,
    /// To answer a plugin once, without tools or a session.
    SideCompletion,
}

/// The session that a turn belongs to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum SessionChoice {
    /// A new one, with a key that the host makes up.
    #[default]
    New,
    /// The one with this key, which is created if it does not exist.
    Key(SessionKey),
    /// The one that was used last in this workspace, by the named agent if there is one.
    Latest,
}

/// An id that no turn has had. Ids sort by time.
pub(crate) fn new_turn_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

impl TurnRequest {
    /// A prompt for the default agent, in a new session.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }

    /// Sets the one `provider/model` to use.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Sets the session.
    pub fn session(mut self, key: SessionKey) -> Self {
        self.session = SessionChoice::Key(key);
        self
    }

    /// Who the turn is recorded for.
    pub(crate) fn actor(&self) -> &str {
        self.token.as_ref().map_or(actor::LOCAL, |token| &token.name)
    }

    /// Refuses a request that is empty or passes a limit.
    pub(crate) fn check(&self, task: Task) -> Result<(), Error> {
        if task == Task::Answer && self.prompt.trim().is_empty() && self.images.is_empty() {
            return Err(Error::usage("the message is empty; give some text or an image"));
        }
        self.client_tools.iter().try_for_each(ClientTools::check)?;
        self.check_sizes()
    }

    pub(crate) fn check_sizes(&self) -> Result<(), Error> {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let images = |images: &[Media]| images.iter().map(|image| image.data.len()).sum::<usize>();
        let history = self.history.iter().map(|it| it.text.len() + images(&it.images));
        let sizes = [
            ("the message is longer", self.prompt.len(), MAX_PROMPT_BYTES),
            ("the images are larger", images(&self.images), MAX_IMAGE_BYTES),
            ("the instructions are longer", length(&self.instructions), MAX_PROMPT_BYTES),
            ("the earlier messages are larger", history.sum(), MAX_HISTORY_BYTES),
            ("the model's name is longer", length(&self.model), MAX_NAME_BYTES),
            ("the agent's id is longer", length(&self.agent), MAX_NAME_BYTES),
        ];
        sizes.iter().find(|(_, size, limit)| size > limit).map_or(Ok(()), |(what, _, limit)| {
            Err(Error::usage(match limit >> 20 {
                0 => format!("{what} than the limit of {limit} bytes"),
                mebibytes => format!("{what} than the limit of {mebibytes} MiB"),
            }))
        })
    }
}
