//! Keeps a turn from running on a host that cannot see its session's files.
//!
//! A workspace is an ordinary folder, into which the host writes no mark. Around each tool call and
//! at the end of a turn, the journal records a few signs of what the folder holds. The next turn's
//! host looks for those signs.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::store::{Lease, Store};
use crate::system::workspace_files;
use crate::turn::TurnContext;
use crate::types::{Entry, Error, ErrorCode, NumberedEntry, WorkspaceFiles};

/// The workspace of one turn.
pub(super) struct WorkspaceWatch {
    machine: String,
    folder: PathBuf,
    /// Whether nobody but this session uses the folder.
    is_own: bool,
    recorded: Mutex<Option<WorkspaceFiles>>,
    /// Whether any file in the folder may be the session's.
    is_in_use: AtomicBool,
}

impl WorkspaceWatch {
    /// Fails if this host cannot see the session's files. It gives `None` unless the store is shared.
    pub(super) async fn open(
        store: &dyn Store,
        lease: &Lease,
        turn: &TurnContext,
    ) -> Result<Option<Self>, Error> {
        let Some((shared, facts)) = store.shared().zip(lease.shared.as_ref()) else {
            return Ok(None);
        };
        let (machine, is_own) = (shared.machine().to_owned(), turn.has_own_workspace);
        if let Some(files) = &facts.workspace_files {
            let (request, is_same_machine) = (&turn.request, files.machine == machine);
            let has_other_agent =
                lease.session.as_ref().is_some_and(|it| it.agent != turn.agent.id);
            let is_chosen = !is_own && (!request.is_from_client || request.workspace.is_some());
            let may_move = is_chosen || has_other_agent || is_same_machine && !is_own;
            // Whoever names a folder on the same machine knows what has become of the files.
            let may_run = is_chosen && is_same_machine
                || is_visible(files, &turn.workspace, is_own).await
                || may_move && is_visible(files, Path::new(&files.folder), false).await;
            if !may_run {
                return Err(refusal(files, &machine, &turn.workspace));
            }
        }
        Ok(Some(Self {
            machine,
            folder: turn.workspace.clone(),
            is_own,
            is_in_use: facts.workspace_files.is_some().into(),
            recorded: facts.workspace_files.clone().into(),
        }))
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Ordering::Relaxed)
    }

    /// Whether both this and the `previous` folder are the session's own, each in its host's home,
    /// and have no files.
    pub(super) fn is_as_good_as(&self, previous: &str) -> bool {
        self.is_own
            && !self.is_in_use()
            && Path::new(previous).file_name() == self.folder.file_name()
    }

    pub(super) fn note(&self, entry: &Entry) {
        self.is_in_use.fetch_or(entry.concerns_tool(), Ordering::Relaxed);
    }

    /// Adds what the folder holds to a write that calls for it, if that has changed.
    pub(super) async fn add_to(&self, entries: &mut Vec<NumberedEntry>) {
        let has_ended = entries.last().is_some_and(|last| matches!(last.entry, Entry::Ended(_)));
        let is_due = has_ended && (self.is_own || self.is_in_use());
        if !is_due && !entries.iter().any(|numbered| numbered.entry.concerns_tool()) {
            return;
        }
        let Some(seen) = look(&self.machine, &self.folder).await else { return };
        let mut recorded = self.recorded.lock();
        // An empty folder in the place of the one with the files is a mount that has gone away.
        let is_replaced = |earlier: &WorkspaceFiles| {
            (&earlier.machine, &earlier.folder) == (&seen.machine, &seen.folder)
                && !seen.is_same_folder(earlier)
        };
        if seen.names.is_empty() && recorded.as_ref().is_some_and(is_replaced) {
            return;
        }
        let files = Some(seen).filter(|files| !has_ended || !files.names.is_empty());
        let signs = |it: &WorkspaceFiles| WorkspaceFiles { modified: Timestamp::MIN, ..it.clone() };
        if recorded.as_ref().map(signs) != files.as_ref().map(signs) {
            recorded.clone_from(&files);
            // The end has an event of its own, and stays the last entry.
            let event = entries.last().map_or(0, |last| last.event - u64::from(has_ended));
            let numbered =
                NumberedEntry { event, first_text_event: 0, entry: Entry::WorkspaceSeen { files } };
            entries.insert(entries.len() - usize::from(has_ended), numbered);
        }
    }
}

async fn look(machine: &str, folder: &Path) -> Option<WorkspaceFiles> {
    let (machine, folder) = (machine.to_owned(), folder.to_owned());
    tokio::task::spawn_blocking(move || workspace_files::look(machine, &folder))
        .await
        .ok()
        .flatten()
}

async fn is_visible(files: &WorkspaceFiles, folder: &Path, is_own: bool) -> bool {
    let (files, folder) = (files.clone(), folder.to_owned());
    let is_visible = tokio::task::spawn_blocking(move || {
        let Some(here) = workspace_files::look(String::new(), &folder) else { return false };
        let (is_same, is_empty) = (here.is_same_folder(&files), here.names.is_empty());
        if files.names.is_empty() {
            return is_same || !is_empty;
        }
        // The names may have been removed since, by another session or by an interrupted tool.
        files.names.iter().any(|name| folder.join(name).symlink_metadata().is_ok())
            || is_same && !(is_own && is_empty)
    });
    is_visible.await.unwrap_or(false)
}

fn refusal(files: &WorkspaceFiles, machine: &str, folder: &Path) -> Error {
    let remedy = match files.machine == machine && Path::new(&files.folder) == folder {
        true => "It has seen them there before. Mount or restore that folder".to_owned(),
        false => format!(
            "They were last seen in {} on the machine {}. Mount that folder on every host",
            files.folder, files.machine
        ),
    };
    let why = format!(
        "the machine {machine} cannot see the session's files in {}. {remedy}, or reset the session \
         to go on without them",
        folder.display(),
    );
    // A proxy tries the next host, so the operator may never hear of this from a client.
    tracing::warn!("{why}");
    Error::new(ErrorCode::WorkspaceUnavailable, why)
}
