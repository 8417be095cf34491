//! A running agent, which has one native session open.

use std::time::Duration;

use futures_util::FutureExt as _;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::{McpServer, Pooled};
use tackroom_plugin_api::{Attempt, tokio};

use crate::acp::SessionConfigOptionCategory as Category;
use crate::agent::Agent;
use crate::bridge::Bridge;
use crate::choice::Choice;
use crate::connection::Connection;
use crate::error::{Error, quote};
use crate::launch::Launch;
use crate::log::Log;
use crate::profile::Settings;
use crate::session::NativeSession;
use crate::{acp, folder, prompt};

/// How long a process has to write its session and exit.
pub const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub struct Process {
    /// The agent's id, and the key of the host's session.
    pub owner: (String, String),
    pub launch: Launch,
    pub session: NativeSession,
    pub connection: Connection,
    /// It is absent if the host offers no tools.
    pub bridge: Option<Bridge>,
    pub log: Option<Log>,
    pub capabilities: acp::AgentCapabilities,
    /// The instructions, if the agent took them as its system prompt.
    pub system_prompt: Option<String>,
    options: Vec<acp::SessionConfigOption>,
}

/// Whether an agent could open the session that it was asked for.
pub enum Opened {
    Ready,
    /// The session is gone, or the agent cannot resume any.
    Lost(String),
}

impl Process {
    pub async fn start(
        agent: &Agent,
        attempt: &Attempt,
        launch: Launch,
        session: NativeSession,
    ) -> Result<Self, Error> {
        if let Some(folder) = &launch.folder {
            folder::prepare(folder, &launch.settings)?;
        }
        let log = agent.profile.log.as_ref().zip(launch.folder.as_deref());
        Ok(Self {
            owner: (agent.id.clone(), attempt.session.clone()),
            log: log.map(|(format, folder)| Log::new(format, folder)).transpose()?,
            bridge: if attempt.tools.is_empty() { None } else { Some(Bridge::open(agent).await?) },
            connection: Connection::start(agent, &launch)?,
            capabilities: acp::AgentCapabilities::default(),
            system_prompt: None,
            options: Vec::new(),
            launch,
            session,
        })
    }

    pub fn belongs_to(&self, agent: &Agent, session_key: &str) -> bool {
        self.owner.0 == agent.id && self.owner.1 == session_key
    }

    /// Greets the agent and opens the native session.
    pub async fn open(
        &mut self,
        agent: &Agent,
        attempt: &Attempt,
        mcp: &McpServer,
    ) -> Result<Opened, Error> {
        self.capabilities = self.connection.initialize(agent).await?.agent_capabilities;
        let takes_system_prompt = self.capabilities.session_capabilities.system_prompt.is_some();
        self.system_prompt = takes_system_prompt.then(|| prompt::instructions(agent, attempt));
        self.open_session(mcp).await
    }

    /// Resumes the native session, or starts it if the agent has not named it yet.
    pub async fn open_session(&mut self, mcp: &McpServer) -> Result<Opened, Error> {
        let acp::AgentCapabilities { load_session, session_capabilities: can, .. } =
            &self.capabilities;
        self.session.needs_delete = can.delete.is_some() && self.launch.folder.is_none();
        let servers = self.bridge.iter().map(|bridge| bridge.server.clone()).collect();
        let system_prompt = self.system_prompt.clone().filter(|text| !text.is_empty());
        let request = acp::NewSessionRequest::new(&self.launch.cwd)
            .mcp_servers(servers)
            .system_prompt(system_prompt.map(|text| acp::SystemPrompt::new(vec![text.into()])));
        // The three requests differ only in the id.
        let mut params = serde_json::to_value(request).map_err(|it| Error::Start(it.into()))?;
        let Some(id) = &self.session.session_id else {
            let made: acp::NewSessionResponse = self.call("session/new", params, mcp).await?;
            self.session.session_id = Some(made.session_id);
            self.options = made.config_options.unwrap_or_default();
            return Ok(Opened::Ready);
        };
        params["sessionId"] = json!(id);
        let method = match (can.resume.is_some(), load_session) {
            (true, _) => "session/resume",
            (_, true) => "session/load",
            _ => return Ok(Opened::Lost("it cannot resume a session".to_owned())),
        };
        match self.call::<acp::LoadSessionResponse>(method, params, mcp).await {
            Ok(loaded) => self.options = loaded.config_options.unwrap_or_default(),
            // Agents have no common code for a session that is gone.
            Err(refused @ Error::Refused(..)) => return Ok(Opened::Lost(refused.to_string())),
            Err(error) => return Err(error),
        }
        Ok(Opened::Ready)
    }

    /// Chooses the model and the thinking level, where the session has options for them.
    pub async fn configure(&mut self, mcp: &McpServer) -> Result<(), Error> {
        let Settings { model_option, thinking_option, .. } = &self.launch.settings;
        let (model, level) = (model_option.clone(), *thinking_option);
        if let (Some(model), Some(choice)) = (model, self.choice(Category::Model)) {
            if !choice.values.contains(&model) {
                return Err(Error::UnknownModel(model, quote(&choice.values.join(", "))));
            }
            self.choose(&choice, &model, mcp).await?;
        }
        // The levels depend on the model, so they are looked up after it has been chosen.
        if let (Some(level), Some(choice)) = (level, self.choice(Category::ThoughtLevel))
            && let Some(value) = choice.nearest_to(level)
        {
            self.choose(&choice, value, mcp).await?;
        }
        Ok(())
    }

    fn choice(&self, category: Category) -> Option<Choice> {
        Choice::of(self.options.iter().find(|it| it.category.as_ref() == Some(&category))?)
    }

    async fn choose(&mut self, choice: &Choice, value: &str, mcp: &McpServer) -> Result<(), Error> {
        if choice.current != value {
            let id = &self.session.session_id;
            let params = json!({ "sessionId": id, "configId": choice.id, "value": value });
            let set: acp::SetSessionConfigOptionResponse =
                self.call("session/set_config_option", params, mcp).await?;
            self.options = set.config_options;
        }
        Ok(())
    }

    /// An agent may list the host's tools before it answers, so MCP is served meanwhile.
    async fn call<T: serde::de::DeserializeOwned>(
        &mut self,
        method: &'static str,
        params: Value,
        mcp: &McpServer,
    ) -> Result<T, Error> {
        let idle = self.connection.idle.clone();
        let mut answer = std::pin::pin!(self.connection.call(method, params));
        loop {
            tokio::select! {
                answer = &mut answer => return answer,
                Some(message) = async { self.bridge.as_mut()?.next().await } => {
                    message.serve_without_calls(mcp, &idle).await;
                }
            }
        }
    }

    /// Disposes of what came since the last turn, so that the next turn does not take it for its own.
    pub async fn discard_backlog(&mut self, mcp: &McpServer) -> Result<(), Error> {
        self.connection.idle.touch("the last turn");
        self.connection.reset_flood_limit();
        while let Some(message) = tokio::task::unconstrained(self.connection.next()).now_or_never()
        {
            self.connection.decline(message?);
        }
        while let Some(message) = self.bridge.as_mut().and_then(Bridge::waiting) {
            message.serve_without_calls(mcp, &self.connection.idle).await;
        }
        Ok(())
    }
}

impl Pooled for Process {
    fn is_usable(&self) -> bool {
        !self.connection.child.has_ended()
    }

    /// An agent writes its session as it exits. If another host has removed the private folder
    /// meanwhile, the folder must therefore be removed again.
    async fn close(self) {
        let removed = self.launch.folder.as_ref().filter(|_| !self.launch.cwd.exists());
        drop(self.bridge);
        self.connection.child.close(SHUTDOWN_GRACE).await;
        if let Some(folder) = removed {
            let _ = folder::remove(folder);
        }
    }
}
