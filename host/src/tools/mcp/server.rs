//! When a server starts, who waits for it, and what follows a failure.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tackroom_plugin_api::ToolResult;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::catalogue::{self, Catalogue};
use super::connection::Connection;
use super::{Launch, content};
use crate::system::failure_record;

const START_SECONDS: u64 = 15;
const CALL_SECONDS: u64 = 120;
/// A start that takes longer than this to fail counts as a hang. Until the record of the hang
/// expires, further starts run in the background and no turn waits for them.
const SLOW_FAILURE: Duration = Duration::from_secs(3);
/// How long a turn waits for a server that hung in an earlier process.
const WAIT_AFTER_HANG: Duration = Duration::from_secs(2);
const MAX_RESTART_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Server {
    pub(super) launch: Arc<Launch>,
    state: Mutex<State>,
}

/// A server that answers, with its tools.
#[derive(Clone)]
pub(super) struct Ready {
    connection: Arc<Connection>,
    pub(super) catalogue: Arc<Catalogue>,
}

#[derive(Default)]
struct State {
    ready: Option<Ready>,
    /// The start in progress. It is a separate task, so it continues when a turn stops waiting.
    starting: Option<Shared<BoxFuture<'static, Result<Ready, String>>>>,
    failed_start: Option<FailedStart>,
}

/// The last start, which failed.
struct FailedStart {
    reason: String,
    /// How many failed before it, in a row.
    repeats: u32,
    at: Instant,
}

impl FailedStart {
    fn pause(&self) -> Duration {
        Duration::from_secs(2u64.saturating_pow(self.repeats) - 1).min(MAX_RESTART_PAUSE)
    }
}

impl Server {
    pub(super) fn new(launch: Launch) -> Arc<Self> {
        Arc::new(Self { launch: Arc::new(launch), state: Mutex::default() })
    }

    /// Like [`ready`](Self::ready), for a turn that can go on without the server.
    pub(super) async fn ready_within(
        self: &Arc<Self>,
        max_wait: Duration,
    ) -> Result<Ready, String> {
        let hung_recently = async {
            tokio::time::sleep(WAIT_AFTER_HANG).await;
            self.launch.hung_recently()
        };
        tokio::select! {
            ready = timeout(max_wait, self.ready()) => ready.unwrap_or_else(|_| {
                Err("it was still starting when half of the turn's time had passed".to_owned())
            }),
            true = hung_recently => Err(format!(
                "it hung recently, and now did not start within {WAIT_AFTER_HANG:?}; \
                 `tackroom doctor` gives it its full time"
            )),
        }
    }

    /// Starts the server or lists its tools again, if either is needed. The error is part of a
    /// sentence.
    async fn ready(self: &Arc<Self>) -> Result<Ready, String> {
        let starting = {
            let State { ready, starting, failed_start } = &mut *self.state.lock();
            if let Some(ready) = ready.as_ref().filter(|ready| ready.connection.is_current()) {
                return Ok(ready.clone());
            }
            if let Some(failed_start) =
                failed_start.as_ref().filter(|it| it.at.elapsed() < it.pause())
            {
                return Err(failed_start.reason.clone());
            }
            let starting = starting.get_or_insert_with(|| {
                let old = ready.take().map(|ready| ready.connection);
                let start = start_or_refresh(Arc::downgrade(self), Arc::clone(&self.launch), old);
                let task = AbortOnDropHandle::new(tokio::spawn(start));
                task.map(|ended| ended.map_err(|error| error.to_string())?).boxed().shared()
            });
            if let Some(failed_start) =
                failed_start.as_ref().filter(|_| self.launch.hung_recently())
            {
                return Err(failed_start.reason.clone());
            }
            starting.clone()
        };
        starting.await
    }

    /// Sends one call, once. Dropping the future tells the server to stop.
    pub(super) async fn call(self: &Arc<Self>, tool: &str, args: &Value) -> ToolResult {
        let Launch { name, config, .. } = &*self.launch;
        let failed = |what: &str, why: &str| {
            ToolResult::error(format!(
                "The MCP server `{name}` {what}: {}",
                self.launch.sanitize(why)
            ))
        };
        let connection = match self.ready().await {
            Ok(ready) => ready.connection,
            Err(why) => return failed("is not available, so the tool did not run", &why),
        };
        let seconds = config.timeout_seconds.unwrap_or(CALL_SECONDS);
        let call = connection.request("tools/call", json!({ "name": tool, "arguments": args }));
        let why = match timeout(Duration::from_secs(seconds), call).await {
            Ok(Ok(result)) => return content::tool_result(result, &self.launch.secrets),
            Ok(Err(error)) if error.refused => {
                return failed("refused the call", &error.why);
            }
            Ok(Err(error)) => error.why,
            Err(_) => {
                connection.mark_stale();
                format!("it did not answer within {seconds} s (`timeoutSeconds`)")
            }
        };
        failed("gave no result, and the call may or may not have taken effect", &why)
    }
}

async fn start_or_refresh(
    server: Weak<Server>,
    launch: Arc<Launch>,
    old: Option<Arc<Connection>>,
) -> Result<Ready, String> {
    let began = Instant::now();
    let outcome = match connect(&launch, old).await {
        Ok((connection, listed)) => {
            let (server, instructions) = (server.clone(), connection.instructions());
            let build = move || Arc::new(Catalogue::new(&launch, &server, listed, instructions));
            let built = tokio::task::spawn_blocking(build).await;
            built.map(|catalogue| Ready { connection, catalogue }).map_err(|it| it.to_string())
        }
        Err(reason) => Err(reason),
    };
    // A start that a shutdown cut short says nothing about the server.
    if let Some(server) = server.upgrade().filter(|it| !it.launch.shutdown.requested.is_cancelled())
    {
        let is_slow = began.elapsed() >= SLOW_FAILURE.min(server.launch.start_limit());
        if is_slow && outcome.is_err() {
            server.launch.hang.record(0, failure_record::MAX_PAUSE, ());
        } else {
            server.launch.hang.clear();
        }
        let mut state = server.state.lock();
        let failed_start = outcome.as_ref().err().map(|reason| FailedStart {
            reason: reason.clone(),
            repeats: state.failed_start.as_ref().map_or(0, |last| last.repeats.saturating_add(1)),
            at: Instant::now(),
        });
        *state = State { ready: outcome.clone().ok(), starting: None, failed_start };
    }
    outcome
}

/// Lists the tools on the old connection if that still works, and else on a new one.
async fn connect(
    launch: &Arc<Launch>,
    old: Option<Arc<Connection>>,
) -> Result<(Arc<Connection>, Vec<Value>), String> {
    let limit = launch.start_limit();
    let deadline = Instant::now() + limit;
    let late = || format!("it did not list its tools within {limit:?} (`startTimeoutSeconds`)");
    if let Some(old) = old {
        match timeout_at(deadline, catalogue::list(&old)).await.map_err(|_| late())? {
            Ok(listed) => return Ok((old, listed)),
            Err(why) => {
                let (server, why) = (&launch.name, launch.sanitize(&why));
                tracing::warn!(target: "mcp", "the MCP server {server:?} is started again: {why}");
            }
        }
    }
    let mut connection = Connection::new(Arc::clone(launch));
    let listed = async {
        connection.open().await?;
        catalogue::list(&connection).await
    };
    let listed = timeout_at(deadline, listed).await;
    let listed = listed.map_err(|_| connection.with_last_output(late()))??;
    Ok((Arc::new(connection), listed))
}

impl Launch {
    fn hung_recently(&self) -> bool {
        self.hang.check().is_err()
    }

    fn start_limit(&self) -> Duration {
        Duration::from_secs(self.config.start_timeout_seconds.unwrap_or(START_SECONDS))
    }
}
