//! A native session: the data of its binding, and its files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_plugin_api::{Attempt, Failure, tokio};
use uuid::Uuid;

/// The data of a binding. Stores hold it under these field names, so they must not change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NativeSession {
    pub id: String,
    /// Claude Code's folder, which holds the session.
    folder: PathBuf,
    /// The provider cannot change, because one service cannot read the signed reasoning of another.
    provider: String,
    /// Whether native tools were on. Claude Code may show the model again the files that they read,
    /// so such a session must not go on in a restricted turn.
    native_tools: bool,
    /// The last run that Claude Code finished in the session. It is absent while a turn is under
    /// way, and a session without it is never resumed.
    pub last_run: Option<String>,
}

impl NativeSession {
    pub fn new(attempt: &Attempt, folder: &Path) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            folder: folder.to_string_lossy().as_ref().into(),
            provider: attempt.provider.clone(),
            native_tools: attempt.tool_policy.native_tools,
            last_run: None,
        }
    }

    /// The id must be a UUID, because it becomes part of the paths that a reset removes.
    pub fn from_binding(binding: &Value) -> Option<Self> {
        Self::deserialize(binding).ok().filter(|session| Uuid::try_parse(&session.id).is_ok())
    }

    /// Whether this session can be resumed instead of starting `fresh`.
    pub fn can_stand_in_for(&self, fresh: &Self) -> bool {
        self.last_run.is_some()
            && (&self.folder, &self.provider) == (&fresh.folder, &fresh.provider)
            && (fresh.native_tools || !self.native_tools)
    }

    /// The session as it is once `attempt` has run in it.
    pub fn as_used_by(&self, attempt: &Attempt) -> Self {
        Self { native_tools: attempt.tool_policy.native_tools, ..self.clone() }
    }

    /// Removes all that Claude Code keeps under the session's id. It succeeds if nothing is left.
    pub async fn delete(&self) -> Result<(), Failure> {
        let (session, projects) = (self.clone(), self.folder.join("projects"));
        let remove = move || {
            session.files().iter().try_for_each(|path| -> io::Result<()> {
                match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    removed => removed,
                }?;
                // Claude Code makes a folder for each workspace, so each side completion would leave
                // one behind. `remove_dir` removes the folder only if it is empty.
                let project = path.parent().filter(|it| it.parent() == Some(&projects));
                project.inspect(|folder| drop(fs::remove_dir(folder)));
                Ok(())
            })
        };
        let removed = tokio::task::spawn_blocking(remove).await.map_err(io::Error::other)?;
        removed.map_err(|error| {
            let (id, folder) = (&self.id, self.folder.display());
            Failure::harness(format_args!("cannot delete the session {id} in {folder}: {error}"))
        })
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let projects = fs::read_dir(self.folder.join("projects")).into_iter().flatten().flatten();
        let others = ["tasks", "file-history", "session-env"].map(|name| self.folder.join(name));
        let folders = projects.map(|project| project.path()).chain(others);
        let names = [self.id.clone(), format!("{}.jsonl", self.id)];
        let paths = folders.flat_map(|folder| names.each_ref().map(|name| folder.join(name)));
        paths.filter(|path| path.exists()).collect()
    }
}
