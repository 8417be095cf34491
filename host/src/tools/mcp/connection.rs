//! One session with a server: the handshake, requests, and why it ended.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rmcp::model::{
    ClientConfig, ClientRequest, CustomRequest, ErrorCode, Implementation, ProtocolVersion,
    ServerResult, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, PeerRequestOptions, RequestHandle, serve_client_with_lifecycle_and_ct,
};
use rmcp::transport::Transport;
use rmcp::{ClientLifecycleMode, Peer, RoleClient, ServiceError};
use serde_json::Value;
use tackroom_plugin_api::process::LineProcess;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::monitored::{Health, Monitored};
use super::stdio::{self, StdioTransport};
use super::{Launch, http};

/// How long a running server has to answer a request that its tools can do without.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// One session with a server. Dropping it ends the session, and the server's program if it has one.
pub(super) struct Connection {
    launch: Arc<Launch>,
    health: Arc<Health>,
    program: Option<Arc<LineProcess>>,
    peer: Option<Peer<RoleClient>>,
}

/// Why a request has no result.
pub(super) struct RequestError {
    pub(super) why: String,
    /// Whether the server itself answered with an error.
    pub(super) refused: bool,
}

/// Why a session did not start.
enum OpenError {
    /// The server said that it has no such handshake.
    Unsupported(String),
    /// The server answered with another error.
    Refused(String),
    Other(String),
}

impl From<String> for OpenError {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

impl Connection {
    pub(super) fn new(launch: Arc<Launch>) -> Self {
        let health =
            Health { closed: launch.shutdown.requested.child_token(), ..Health::default() };
        Self { launch, health: Arc::new(health), program: None, peer: None }
    }

    /// Starts the session with `initialize`. If the server refuses that, it may be of revision
    /// 2026-07-28, which starts with `server/discover`.
    ///
    /// The other order would harm older servers. Some exit at a first request that is not
    /// `initialize`, and some never answer it.
    pub(super) async fn open(&mut self) -> Result<(), String> {
        use OpenError::{Other, Refused, Unsupported};

        let began = Instant::now();
        let cause = match self.start(ClientLifecycleMode::Initialize).await {
            Ok(()) => return Ok(()),
            Err(Other(why)) => return Err(why),
            Err(Refused(why)) => Some(why),
            Err(Unsupported(_)) => None,
        };
        if let Some(program) = &self.program {
            program.close(stdio::EXIT_GRACE).await;
        }
        *self = Self::new(Arc::clone(&self.launch));
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let started = self.start(ClientLifecycleMode::Discover { preferred_versions });
        let Some(cause) = cause else {
            return started.await.map_err(|(Unsupported(why) | Refused(why) | Other(why))| why);
        };
        // The refusal may have been meant, and such a server may never answer this request.
        let limit = 2 * began.elapsed() + ANSWER_LIMIT;
        timeout(limit, started).await.ok().and_then(Result::ok).ok_or(cause)
    }

    async fn start(&mut self, lifecycle: ClientLifecycleMode) -> Result<(), OpenError> {
        if self.health.closed.is_cancelled() {
            return Err(self.end_reason().into());
        }
        if let Some(url) = &self.launch.config.url {
            let transport = http::transport(url, &self.launch.config).await?;
            return self.handshake(transport, lifecycle).await;
        }
        let transport = StdioTransport::start(Arc::clone(&self.launch), Arc::clone(&self.health))?;
        self.program = Some(Arc::clone(&transport.process));
        self.handshake(transport, lifecycle).await
    }

    async fn handshake(
        &mut self,
        transport: impl Transport<RoleClient> + 'static,
        lifecycle: ClientLifecycleMode,
    ) -> Result<(), OpenError> {
        let client = Implementation::new("tackroom", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(Default::default(), client)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let transport = Monitored::new(transport, Arc::clone(&self.health));
        let closed = self.health.closed.clone();
        let service =
            serve_client_with_lifecycle_and_ct(client, transport, lifecycle, closed).await;
        let service = service.map_err(|error| self.explain(&error))?;
        self.peer = Some(service.peer().clone());
        self.launch.shutdown.sessions.spawn(service.waiting());
        Ok(())
    }

    fn explain(&self, error: &ClientInitializeError) -> OpenError {
        const UNSUPPORTED: [ErrorCode; 2] =
            [ErrorCode::METHOD_NOT_FOUND, ErrorCode::UNSUPPORTED_PROTOCOL_VERSION];
        let failed = || self.with_last_output(format!("its handshake failed: {error}"));
        match error {
            ClientInitializeError::TransportError { error, .. } if self.program.is_none() => {
                let kind =
                    if http::is_refusal(error) { OpenError::Refused } else { OpenError::Other };
                kind(http::describe(error))
            }
            _ if self.health.closed.is_cancelled() => self.end_reason().into(),
            ClientInitializeError::JsonRpcError(error) if UNSUPPORTED.contains(&error.code) => {
                OpenError::Unsupported(failed())
            }
            _ => OpenError::Refused(failed()),
        }
    }

    /// What the server said in its handshake about how to use its tools.
    pub(super) fn instructions(&self) -> Option<String> {
        self.peer.as_ref()?.peer_info()?.instructions.clone()
    }

    /// Asks to be told when the tools change. A server with `initialize` tells that unasked.
    pub(super) async fn subscribe(&self) {
        let Some(peer) = &self.peer else { return };
        let is_needed = peer.peer_info().is_some_and(|server| {
            let tools = server.capabilities.tools.as_ref();
            !server.protocol_version.has_initialize()
                && tools.is_some_and(|tools| tools.list_changed == Some(true))
        });
        if !is_needed || self.health.is_subscribed.swap(true, Ordering::Relaxed) {
            return;
        }
        let (peer, health) = (peer.clone(), Arc::clone(&self.health));
        let (confirm, confirmed) = oneshot::channel();
        tokio::spawn(async move {
            let listen = async {
                let changes = SubscriptionFilter::builder().tools_list_changed().build();
                let mut subscription = peer.listen(changes).await.ok()?;
                // If the tools have been listed meanwhile, a change may have been missed.
                health.stale.fetch_or(confirm.send(()).is_err(), Ordering::Relaxed);
                // The transport takes the notices, so this waits for the end of the subscription.
                subscription.next().await.ok()
            };
            health.closed.run_until_cancelled(listen).await;
            health.is_subscribed.store(false, Ordering::Relaxed);
            health.stale.store(true, Ordering::Relaxed);
        });
        let _ = timeout(ANSWER_LIMIT, confirmed).await;
    }

    /// Whether the session is open and its last list of tools is still valid.
    pub(super) fn is_current(&self) -> bool {
        !self.health.closed.is_cancelled() && !self.health.stale.load(Ordering::Relaxed)
    }

    /// Requires a new list of tools before the server's next use, which shows whether it still
    /// works.
    pub(super) fn mark_stale(&self) {
        self.health.stale.store(true, Ordering::Relaxed);
    }

    /// Call this just before listing the tools, so that a change during the listing is not missed.
    pub(super) fn mark_fresh(&self) {
        self.health.stale.store(false, Ordering::Relaxed);
    }

    /// Sends a request. The result is plain JSON, so that one malformed part does not invalidate
    /// the others. Dropping the future cancels the request.
    pub(super) async fn request(&self, method: &str, params: Value) -> Result<Value, RequestError> {
        let answer = tokio::select! {
            biased;
            answer = self.exchange(CustomRequest::new(method, Some(params))) => answer,
            () = self.health.closed.cancelled() => Err(ServiceError::TransportClosed),
        };
        let (why, refused) = match answer.map(serde_json::to_value) {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) => (error.to_string(), false),
            Err(ServiceError::McpError(error)) => {
                (format!("{} (error {})", error.message, error.code.0), true)
            }
            Err(ServiceError::TransportSend(error)) if self.program.is_none() => {
                (http::describe(&error), false)
            }
            Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => {
                (self.end_reason(), false)
            }
            Err(error) => (error.to_string(), false),
        };
        // Over HTTP, an error is the only sign that the server has gone or lost the session.
        if self.program.is_none() {
            self.mark_stale();
        }
        Err(RequestError { why, refused })
    }

    async fn exchange(&self, request: CustomRequest) -> Result<ServerResult, ServiceError> {
        /// A request that is cancelled if nobody waits for its answer any more.
        struct Open<'a>(Option<RequestHandle<RoleClient>>, &'a Launch);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                if let (Some(request), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
                    self.1.shutdown.cancellations.spawn_on(request.cancel(None), &runtime);
                }
            }
        }

        let peer = self.peer.as_ref().filter(|_| !self.health.closed.is_cancelled());
        let peer = peer.ok_or(ServiceError::TransportClosed)?;
        let (request, options) =
            (ClientRequest::CustomRequest(request), PeerRequestOptions::no_options());
        let mut open = Open(None, &self.launch);
        let sent = open.0.insert(peer.send_cancellable_request(request, options).await?);
        let answer = (&mut sent.rx).await;
        open.0 = None;
        answer.unwrap_or(Err(ServiceError::TransportClosed))
    }

    /// Why the session has ended.
    fn end_reason(&self) -> String {
        if self.launch.shutdown.requested.is_cancelled() {
            return "the host shut down".into();
        }
        let fault = self.health.fault.get().map_or("it closed the connection", String::as_str);
        self.with_last_output(fault.to_owned())
    }

    /// Appends the end of the program's standard error and stray lines, if there are any.
    pub(super) fn with_last_output(&self, why: String) -> String {
        match self.program.as_deref().map(stdio::last_output).filter(|text| !text.is_empty()) {
            Some(output) => format!("{why}; it last said: {output}"),
            None => why,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.health.closed.cancel();
    }
}
