//! A session that the editor has open: its folder, its MCP servers and its model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use agent_client_protocol_schema::v1 as acp;
use parking_lot::Mutex;
use serde::Deserialize;
use tackroom_plugin_api::Secret;

use super::text::one_line;
use crate::sessions::SessionInfo;
use crate::{Error, ErrorCode, Host, McpServer, SessionKey, Status, StatusRequest, TurnRequest};

/// The members that `session/new`, `session/load` and `session/resume` share.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SessionParams {
    cwd: PathBuf,
    mcp_servers: Option<Vec<acp::McpServer>>,
    additional_directories: Option<Vec<PathBuf>>,
    system_prompt: Option<acp::SystemPrompt>,
}

pub(super) struct Session {
    pub key: SessionKey,
    /// The folder as the editor spells it. The editor knows its files by paths below this one,
    /// which need not be the real path.
    pub cwd: PathBuf,
    host: Host,
    /// What each turn's request starts from.
    template: TurnRequest,
    model: Mutex<ModelChoice>,
    is_titled: AtomicBool,
}

/// Where the model of a session's next turn comes from.
#[derive(Clone, PartialEq)]
pub(super) enum ModelChoice {
    /// The user has chosen none, so `--model` applies if it was given.
    None,
    /// The user chose this one, and the store does not have it yet.
    Unsaved(String),
    /// The user chose this one, and the store has it.
    Saved(String),
}

impl Session {
    /// Checks what the editor sent. It starts no MCP server.
    pub(super) fn new(
        host: &Host,
        template: &TurnRequest,
        key: SessionKey,
        model: ModelChoice,
        params: SessionParams,
    ) -> Result<Self, Error> {
        let SessionParams { cwd, mcp_servers, additional_directories, system_prompt } = params;
        if additional_directories.is_some_and(|folders| !folders.is_empty()) {
            let problem =
                "`additionalDirectories` is not supported; a session works in `cwd` alone";
            return Err(Error::usage(problem));
        }
        let workspace = host.check_workspace(absolute(&cwd)?)?;
        let servers = server_configs(mcp_servers.unwrap_or_default(), &workspace)?;
        let template = TurnRequest {
            mcp_servers: (!servers.is_empty()).then(|| host.mcp_servers(&servers)).transpose()?,
            workspace: Some(workspace),
            instructions: system_prompt.map(instructions).transpose()?,
            waits_for_answers: true,
            ..template.clone().session(key.clone())
        };
        template.check_sizes()?;
        let (model, is_titled) = (Mutex::new(model), AtomicBool::new(false));
        Ok(Self { key, cwd, host: host.clone(), template, model, is_titled })
    }

    /// The request of the next turn, without a prompt.
    pub(super) fn request(&self) -> TurnRequest {
        TurnRequest { model: self.named_model(), ..self.template.clone() }
    }

    pub(super) fn model_choice(&self) -> ModelChoice {
        self.model.lock().clone()
    }

    /// The model of the next turn. If that turn could not run, this is the model that it would fail
    /// on, so that the user can see it and choose another.
    pub(super) async fn current_model(&self) -> Option<String> {
        if let Ok(status) = self.status(self.named_model()).await {
            return Some(status.model);
        }
        let (chosen, last) = self.stored().await.map(|it| (it.chosen_model, it.model)).unzip();
        let agent = self.host.agent(self.template.agent.as_deref()).ok();
        self.named_model().or(chosen.flatten()).or(agent.and_then(|it| it.model)).or(last)
    }

    /// Refuses a `--model` that names no model.
    pub(super) async fn check_named_model(&self) -> Result<(), Error> {
        let named = self.named_model().filter(|_| self.model_choice() == ModelChoice::None);
        let Some(named) = named else { return Ok(()) };
        let refusal = self.status(Some(named)).await.err();
        refusal.filter(|error| error.code().blames_the_caller()).map_or(Ok(()), Err)
    }

    /// Chooses the model of the session's later turns, unless no harness would take it.
    pub(super) async fn choose_model(&self, name: &str) -> Result<(), Error> {
        let model = self.status(Some(name.to_owned())).await?.model;
        *self.model.lock() = ModelChoice::Unsaved(model);
        Ok(())
    }

    /// Stores an unsaved choice, if the session is in the store by now. After a failure, the next
    /// turn tries again.
    pub(super) async fn save_model(&self) {
        if let Err(error) = self.try_to_save_model().await {
            tracing::warn!(target: "acp", "the choice of model is not stored yet: {error}");
        }
    }

    async fn try_to_save_model(&self) -> Result<(), Error> {
        // The user may choose again while the store is written.
        while let ModelChoice::Unsaved(model) = self.model_choice() {
            match self.host.sessions()?.set_model(&self.key, Some(&model)).await {
                Err(error) if error.code() == ErrorCode::SessionNotFound => break,
                saved => saved?,
            }
            let mut choice = self.model.lock();
            if *choice == ModelChoice::Unsaved(model.clone()) {
                *choice = ModelChoice::Saved(model);
            }
        }
        Ok(())
    }

    /// The session's title, unless the editor has been given it since it opened the session.
    pub(super) async fn new_title(&self) -> Option<String> {
        if self.is_titled.load(Ordering::Relaxed) {
            return None;
        }
        let title = self.host.sessions().ok()?.title(&self.key).await.ok()?;
        title.inspect(|_| self.is_titled.store(true, Ordering::Relaxed))
    }

    /// The model that a turn is told to use, which therefore has no fallback.
    fn named_model(&self) -> Option<String> {
        match self.model_choice() {
            ModelChoice::None => self.template.model.clone(),
            ModelChoice::Unsaved(model) | ModelChoice::Saved(model) => Some(model),
        }
    }

    async fn status(&self, model: Option<String>) -> Result<Status, Error> {
        let (agent, session) = (self.template.agent.clone(), Some(self.key.clone()));
        self.host.status(&StatusRequest { model, agent, session }).await
    }

    async fn stored(&self) -> Option<SessionInfo> {
        self.host.sessions().ok()?.session(&self.key).await.ok()?
    }
}

/// A relative `cwd` would depend on the folder that the editor started Tackroom in.
pub(super) fn absolute(cwd: &Path) -> Result<&Path, Error> {
    cwd.is_absolute().then_some(cwd).ok_or_else(|| {
        let cwd = one_line(&cwd.to_string_lossy(), 200);
        Error::usage(format_args!("`cwd` must be an absolute path, but it is {cwd:?}"))
    })
}

/// The editor's servers as the host describes them. A program runs in the session's workspace.
fn server_configs(
    servers: Vec<acp::McpServer>,
    workspace: &Path,
) -> Result<BTreeMap<String, McpServer>, Error> {
    let mut configs = BTreeMap::new();
    for (index, server) in servers.into_iter().enumerate() {
        let refuse = |problem| Error::usage(format_args!("`mcpServers[{index}]` {problem}"));
        let (name, config) = match server {
            acp::McpServer::Stdio(acp::McpServerStdio { name, command, args, env, .. }) => {
                let env = env.into_iter().map(|it| (it.name, Secret::new(it.value))).collect();
                let command = Some(command.to_string_lossy().into_owned());
                let cwd = Some(workspace.to_owned());
                (name, McpServer { command, args, env, cwd, ..McpServer::default() })
            }
            acp::McpServer::Http(acp::McpServerHttp { name, url, headers, .. }) => {
                let headers = headers.into_iter().map(|it| (it.name, Secret::new(it.value)));
                let (url, headers) = (Some(url), headers.collect());
                (name, McpServer { url, headers, ..McpServer::default() })
            }
            _ => return Err(refuse("has a transport that Tackroom lacks; use stdio or `http`")),
        };
        if configs.insert(name, config).is_some() {
            return Err(refuse("has the name of an earlier server; give each a name of its own"));
        }
    }
    Ok(configs)
}

/// The text that follows the agent's own instructions.
fn instructions(prompt: acp::SystemPrompt) -> Result<String, Error> {
    let refusal = || Error::usage("`systemPrompt` must have the mode `append`, and only text");
    if prompt.mode != acp::SystemPromptMode::Append {
        return Err(refusal());
    }
    let texts = prompt.content.into_iter().map(|block| match block {
        acp::ContentBlock::Text(block) => Ok(block.text),
        _ => Err(refusal()),
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n\n"))
}
