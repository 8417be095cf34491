//! A native session: the data of its binding, and how it is removed.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_plugin_api::{Attempt, tokio, tracing};
use uuid::Uuid;

use crate::agent::Agent;
use crate::connection::Connection;
use crate::error::Error;
use crate::launch::Launch;
use crate::{acp, folder};

/// The data of a binding. Stores hold it under these field names, so they must not change.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NativeSession {
    /// The plugin's own id, which names the private folder.
    pub id: String,
    /// The agent's id for the session, once it has one.
    pub session_id: Option<acp::SessionId>,
    /// One model cannot read the signed reasoning of another, and agents keep a session's model.
    model: String,
    workspace: PathBuf,
    /// Whether the agent keeps the session outside the private folder, and can delete it.
    pub needs_delete: bool,
    /// A hash of the instructions that the session's prompts hold. It is absent if they hold none.
    pub instructions: Option<String>,
    /// How many tokens of its context the agent last said were used.
    pub used_tokens: u64,
    /// The last run that the agent finished in the session. It is absent while a turn is under
    /// way, and a session without it is never resumed.
    pub last_run: Option<String>,
}

impl NativeSession {
    pub fn new(attempt: &Attempt) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            model: format!("{}/{}", attempt.provider, attempt.model),
            workspace: attempt.workspace.to_string_lossy().as_ref().into(),
            ..Self::default()
        }
    }

    /// The id must be a UUID, because it becomes part of the path that a reset removes.
    pub fn from_binding(binding: &Value) -> Option<Self> {
        Self::deserialize(binding).ok().filter(|session| Uuid::try_parse(&session.id).is_ok())
    }

    /// Whether this session can be resumed instead of starting `fresh`.
    pub fn can_stand_in_for(&self, fresh: &Self) -> bool {
        self.last_run.is_some()
            && (&self.model, &self.workspace) == (&fresh.model, &fresh.workspace)
    }

    /// Removes what the agent keeps of the session. Its process must have ended.
    pub async fn delete(&self, agent: &Agent) -> Result<(), Error> {
        if let (true, Some(id)) = (self.needs_delete, &self.session_id) {
            let mut connection = Connection::start(agent, &Launch::without_turn(agent, &self.id)?)?;
            connection.initialize(agent).await?;
            let request = acp::DeleteSessionRequest::new(id.clone());
            match connection.call::<Value>("session/delete", request).await {
                // Agents have no common code for a session that is gone already.
                Err(refused @ Error::Refused(..)) => tracing::info!("{} {refused}", agent.id),
                answered => drop(answered?),
            }
            connection.child.close(crate::process::SHUTDOWN_GRACE).await;
        }
        let folder = folder::path(agent, &self.id);
        let removed = tokio::task::spawn_blocking(move || folder::remove(&folder)).await;
        removed.map_err(|error| Error::Start(error.into()))?
    }
}
