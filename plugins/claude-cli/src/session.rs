//! A native session: what its binding holds, its files, and the process that has it open.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::process::{LineProcess, LineReader};
use tackroom_plugin_api::{Attempt, Failure, tokio};
use uuid::Uuid;

use crate::launch::Launch;

/// How long a process has to write its session and exit.
const PARTING: Duration = Duration::from_millis(1500);

/// The data of a binding.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    id: String,
    /// Claude Code's folder at the time.
    folder: PathBuf,
    /// One service cannot read the signed reasoning of another.
    provider: String,
    /// Claude Code may show the model once more the files that its own tools have read.
    native_tools: bool,
    /// The last turn that it took part in, or none while one is under way. A session that is left
    /// in the middle of a turn may hold more or less than the transcript.
    pub last_run: Option<String>,
}

impl Session {
    pub fn new(attempt: &Attempt, folder: &Path) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            folder: folder.to_string_lossy().as_ref().into(),
            provider: attempt.provider.clone(),
            native_tools: attempt.tool_policy.native_tools,
            last_run: None,
        }
    }

    /// The id becomes a part of paths, so nothing else may pass for one.
    pub fn read(binding: &Value) -> Option<Self> {
        Self::deserialize(binding).ok().filter(|session| Uuid::try_parse(&session.id).is_ok())
    }

    /// Whether it can go on in the place of `fresh`.
    pub fn can_replace(&self, fresh: &Self) -> bool {
        self.last_run.is_some()
            && (&self.folder, &self.provider) == (&fresh.folder, &fresh.provider)
            && (fresh.native_tools || !self.native_tools)
    }

    /// The session as it is once `attempt` has run in it.
    pub fn as_used_by(&self, attempt: &Attempt) -> Self {
        Self { native_tools: attempt.tool_policy.native_tools, ..self.clone() }
    }

    /// Removes all that Claude Code keeps under the session's id.
    pub async fn delete(&self) -> Result<(), Failure> {
        let session = self.clone();
        let remove = move || {
            session.files().iter().try_for_each(|path| {
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
            })
        };
        let removed = tokio::task::spawn_blocking(remove).await.map_err(io::Error::other)?;
        removed.map_err(|error| {
            let (id, folder) = (&self.id, self.folder.display());
            Failure::harness(format_args!("cannot delete the session {id} in {folder}: {error}"))
        })
    }

    fn files(&self) -> Vec<PathBuf> {
        let projects = fs::read_dir(self.folder.join("projects")).into_iter().flatten().flatten();
        let others = ["tasks", "file-history", "session-env"].map(|name| self.folder.join(name));
        let places = projects.map(|project| project.path()).chain(others);
        let names = [self.id.clone(), format!("{}.jsonl", self.id)];
        let paths = places.flat_map(|place| names.each_ref().map(|name| place.join(name)));
        paths.filter(|path| path.exists()).collect()
    }
}

/// A running Claude Code.
pub struct Agent {
    pub launch: Launch,
    pub session: Session,
    pub process: LineProcess,
    pub reader: LineReader,
}

impl Agent {
    pub fn start(launch: Launch, session: Session) -> Result<Self, Failure> {
        let command = launch.command(&session.id, session.last_run.is_some());
        let (process, reader) = LineProcess::spawn(command)
            .map_err(|error| Failure::harness(format_args!("cannot start Claude Code: {error}")))?;
        Ok(Self { launch, session, process, reader })
    }

    pub fn request(&self, id: &str, request: Value) {
        self.process
            .send(&json!({ "type": "control_request", "request_id": id, "request": request }));
    }

    /// Lets it write its session and exit.
    pub async fn close(self) {
        self.process.close(PARTING).await;
    }

    /// Closes a process that has waited so long that another host may have deleted its session,
    /// which it would write anew as it exits.
    pub async fn retire(self) {
        let (session, was_deleted) = (self.session.clone(), self.session.files().is_empty());
        self.close().await;
        if was_deleted {
            let _ = session.delete().await;
        }
    }
}
