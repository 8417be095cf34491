//! The HTTP server: an OpenAI-compatible API and Tackroom's own, on a host that reloads itself.

mod api;
mod auth;
mod connections;
mod console;
mod cors;
mod error;
mod escape;
mod failed_logins;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod idempotency;
mod input;
mod login;
mod metrics;
mod openai;
mod openapi;
mod operations;
mod options;
mod routes;
mod server_token;
mod sse;
mod turns;
mod workspaces;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::future::maybe_done;
use tackroom_plugin_api::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::failed_logins::FailedLogins;
use self::input::BodyBudget;
use self::metrics::Metrics;
pub(crate) use self::options::Options;
pub(crate) use self::server_token::ServerToken;
use self::workspaces::Workspaces;
use crate::sessions::Sessions;
use crate::{Error, Host};

/// How long stopped turns have to end, and then how long their clients have to read of it.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// How often expired sessions and unfinished cleanups are looked for, at least.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// What every request shares.
struct App {
    host: Host,
    options: Options,
    token: ServerToken,
    failed_logins: FailedLogins,
    workspaces: Workspaces,
    body_budget: BodyBudget,
    metrics: Metrics,
    /// The replies of the OpenAI APIs that are under way. Their turns may run on other hosts.
    replies: TaskTracker,
}

type Shared = axum::extract::State<Arc<App>>;

/// A server that takes requests.
pub(crate) struct Server {
    app: Arc<App>,
    address: SocketAddr,
    close: CancellationToken,
    connections: AbortOnDropHandle<()>,
    _upkeep: [AbortOnDropHandle<()>; 3],
}

impl Server {
    /// Starts every plugin, and then takes requests.
    pub(crate) async fn start(
        host: Host,
        options: Options,
        token: ServerToken,
    ) -> Result<Self, Error> {
        let workspaces = Workspaces::prepare(&host, &options)?;
        let (listener, address) = connections::listen(&options, &token).await?;
        // This refuses a store that cannot be used, and migrates an older one.
        let sessions = host.sessions()?;
        sessions.list(1, None).await?;
        let watch = host.watch().await;
        let app = Arc::new(App {
            body_budget: BodyBudget::default(),
            failed_logins: FailedLogins::default(),
            metrics: Metrics::new(),
            replies: TaskTracker::new(),
            host,
            options,
            token,
            workspaces,
        });
        let close = CancellationToken::new();
        let accept = connections::accept(listener, Arc::clone(&app), close.clone());
        let upkeep = [
            tokio::spawn(watch),
            tokio::spawn(sweep(Arc::clone(&app), sessions.clone())),
            tokio::spawn(keep_records(Arc::clone(&app), sessions)),
        ];
        tracing::info!(target: "serve", %address, "listening");
        Ok(Self {
            connections: AbortOnDropHandle::new(tokio::spawn(accept)),
            _upkeep: upkeep.map(AbortOnDropHandle::new),
            app,
            address,
            close,
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Refuses new turns and lets the others finish, until the time is up or `hurry` resolves.
    /// Meanwhile it still takes connections, since a turn may wait for an answer.
    ///
    /// The same time is given to the replies that it relays from turns of other hosts, because
    /// their clients cannot resume them. A follower of `/api` can, so it is not waited for.
    pub(crate) async fn drain(self, hurry: impl Future) {
        let turns = self.app.host.turns();
        let count = || turns.load().running + turns.load().queued;
        let drained = turns.drain();
        tracing::info!(target: "serve", turns = count(), "draining");
        let mut time_is_up = pin!(maybe_done(async {
            let _ = tokio::time::timeout(self.app.options.drain, hurry).await;
        }));
        tokio::select! {
            () = drained => {}
            () = &mut time_is_up => {}
        }
        let stopped = count();
        turns.stop_all();
        // Whatever is left after either wait ends with the process.
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, turns.drain()).await;
        self.close.cancel();
        let last_replies = async {
            self.app.replies.close();
            if !self.app.host.has_shared_store() {
                return tokio::time::sleep(SHUTDOWN_GRACE).await;
            }
            loop {
                let is_late = tokio::select! {
                    () = self.app.replies.wait() => false,
                    () = &mut time_is_up => true,
                };
                tokio::time::sleep(SHUTDOWN_GRACE).await;
                // A request that was still being read may have begun its reply by now.
                if is_late || self.app.replies.is_empty() {
                    return;
                }
            }
        };
        tokio::select! {
            _ = self.connections => {}
            () = last_replies => {}
        }
        self.app.host.record(self.app.failed_logins.summary()).await;
        tracing::info!(target: "serve", stopped, "drained");
    }
}

async fn sweep(app: Arc<App>, sessions: Sessions) {
    let mut requests = sessions.sweep_requests();
    loop {
        if let Err(error) = sessions.sweep().await {
            tracing::warn!(target: "serve", "some expired sessions stay for now: {error}");
        }
        // Either a request or the interval's end starts the next round.
        let _ = tokio::time::timeout(SWEEP_INTERVAL.min(app.options.expire_after), requests.next())
            .await;
    }
}

async fn keep_records(app: Arc<App>, sessions: Sessions) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL.min(app.options.expire_after)).await;
        app.host.record(app.failed_logins.summary()).await;
        if let Err(error) = sessions.update_search_index().await {
            tracing::warn!(target: "serve", "the latest messages are not indexed yet: {error}");
        }
    }
}
