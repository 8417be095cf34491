//! Step 1: the agent, the workspace and the time limit of a turn.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::TurnContext;
use super::control::Control;
use super::setup::Setup;
use super::token_limits;
use crate::config::Agent;
use crate::system::home::create_private_dir;
use crate::types::records::SessionInfo;
use crate::types::{DefaultWorkspace, Error, SessionKey, Task, TurnRequest};

/// The longest time limit, which keeps the arithmetic on clocks in range.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// What a turn starts from.
pub(crate) struct TurnInputs {
    pub setup: Arc<Setup>,
    pub task: Task,
    pub request: TurnRequest,
    pub control: Arc<Control>,
    pub session: SessionKey,
    pub run: String,
    /// When its time limit began to run.
    pub started: Instant,
}

impl TurnInputs {
    /// `stored` is the session as it is before this turn, if it exists.
    pub(crate) fn resolve(self, stored: Option<&SessionInfo>) -> Result<TurnContext, Error> {
        let Self { setup, task, request, control, session, run, started } = self;
        let agent = setup.agent(request.agent.as_deref(), stored)?;
        let agent = token_limits::agent(request.token.as_deref(), agent)?;
        let (workspace, has_own_workspace) = match named_workspace(&request, &agent) {
            Some(path) => (real_folder(path)?, false),
            None => session_workspace(&setup, &session, stored)?,
        };
        if request.is_from_client {
            setup.require_apart(&workspace)?;
        }
        let started_at = jiff::Timestamp::now() - started.elapsed();
        Ok(TurnContext {
            timeout: time_limit(request.timeout, request.is_from_client, &agent),
            started_ms: started_at.as_millisecond().unsigned_abs(),
            setup,
            task,
            request,
            control,
            session,
            run,
            agent,
            workspace,
            has_own_workspace,
            started,
            side_completions: Default::default(),
        })
    }
}

/// The time limit of a turn that asked for `wanted`.
pub(crate) fn time_limit(
    wanted: Option<Duration>,
    is_from_client: bool,
    agent: &Agent,
) -> Duration {
    let most = if is_from_client { agent.timeout.min(MAX_TIMEOUT) } else { MAX_TIMEOUT };
    wanted.unwrap_or(agent.timeout).min(most)
}

/// The real path of the folder that the request would work in. It is `None` if every session
/// has a folder of its own.
pub(crate) fn named_folder(request: &TurnRequest, agent: &Agent) -> Result<Option<PathBuf>, Error> {
    named_workspace(request, agent).map(real_folder).transpose()
}

fn named_workspace<'a>(request: &'a TurnRequest, agent: &'a Agent) -> Option<&'a Path> {
    let default = match &request.default_workspace {
        DefaultWorkspace::CurrentDir => Some(Path::new(".")),
        DefaultWorkspace::Folder(path) => Some(path.as_path()),
        DefaultWorkspace::PerSession => None,
    };
    request.workspace.as_deref().or(agent.workspace.as_deref()).or(default)
}

/// The folder of a session for which nobody names one, and whether it is the session's own.
fn session_workspace(
    Setup { home, real_workspaces, .. }: &Setup,
    key: &SessionKey,
    stored: Option<&SessionInfo>,
) -> Result<(PathBuf, bool), Error> {
    // These folders lie directly in the home, and may not exist yet.
    let real = |path: PathBuf| match dunce::canonicalize(&path) {
        Ok(real) => Ok(real),
        Err(_) => {
            real_folder(home.root()).map(|root| root.join(path.file_name().unwrap_or_default()))
        }
    };
    let workspaces = match real_workspaces.get() {
        Some(known) => known,
        None => real(home.workspaces()).map(|path| real_workspaces.get_or_init(|| path))?,
    };
    let own = workspaces.join(key.file_name());
    // A session from version 1 of the store has its files in the folder that all sessions shared.
    let shares = match stored.map(|session| session.workspace.as_deref().map(Path::new)) {
        None => false,
        Some(None) => true,
        Some(Some(last)) => last != own && last == real(home.shared_workspace())?,
    };
    if !shares {
        return Ok((own, true));
    }
    let shared = home.shared_workspace();
    create_workspace(&shared)?;
    Ok((real_folder(&shared)?, false))
}

pub(super) fn create_workspace(path: &Path) -> Result<(), Error> {
    create_private_dir(path).map_err(|cause| Error::path("the workspace", path, cause))
}

/// The real path of a folder that is to be a workspace.
pub(crate) fn real_folder(path: &Path) -> Result<PathBuf, Error> {
    let real = dunce::canonicalize(path);
    real.and_then(
        |real| if real.is_dir() { Ok(real) } else { Err(ErrorKind::NotADirectory.into()) },
    )
    .map_err(|cause| Error::path("the workspace", path, cause))
}
