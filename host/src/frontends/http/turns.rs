//! What the server adds to a turn of either API: its rules for clients, metrics and a log line.

use std::sync::Arc;
use std::time::Instant;

use super::App;
use super::error::ApiError;
use super::input::BodyMemory;
use crate::access::Access;
use crate::{RunningTurn, SessionChoice, TurnEvent, TurnObserver, TurnRequest, TurnResult};

impl App {
    /// Queues a client's turn, or refuses it. A session that the client did not name expires.
    pub(super) async fn start(
        self: &Arc<Self>,
        caller: &Access,
        mut request: TurnRequest,
        body: Arc<BodyMemory>,
    ) -> Result<RunningTurn, ApiError> {
        if request.session == SessionChoice::New {
            request.expires_after.get_or_insert(self.options.expire_after);
        }
        request.is_from_client = true;
        request.default_workspace = self.workspaces.default.clone();
        request.observer = Some(Arc::new(Observer {
            app: Arc::clone(self),
            token: caller.token().name.clone(),
            arrived: Instant::now(),
            _body: body,
        }));
        caller.make_room(&request).await?;
        Ok(caller.start(request)?)
    }
}

struct Observer {
    app: Arc<App>,
    token: String,
    arrived: Instant,
    /// The request stays in memory until its turn ends.
    _body: Arc<BodyMemory>,
}

impl TurnObserver for Observer {
    fn started(&self) {
        self.app.metrics.waited(self.arrived.elapsed());
    }

    fn event(&self, event: &TurnEvent) {
        if let TurnEvent::ToolEnd { name, is_error, .. } = event {
            self.app.metrics.tool_call(name, *is_error);
        }
    }

    fn ended(&self, result: &TurnResult) {
        let took = self.arrived.elapsed();
        let outcome = result.error.as_ref().map_or(result.status.as_str(), |error| &error.code);
        self.app.metrics.turn(result.harness.as_deref(), outcome, took);
        result
            .usage
            .iter()
            .for_each(|usage| self.app.metrics.spent(&self.token, usage, result.cost));
        tracing::info!(
            target: "serve",
            run = result.run,
            token = self.token,
            session = result.session,
            model = result.model,
            harness = result.harness,
            outcome,
            denied = result.denied.len(),
            ms = took.as_millis() as u64,
            "turn ended"
        );
    }
}
