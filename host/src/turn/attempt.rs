//! Prepares one attempt, runs it on its harness, and classifies its end.

use std::path::Path;
use std::sync::Arc;

use tackroom_plugin_api::{
    Attempt, CANCEL_GRACE, Failure, FailureKind, Outcome, ToolPolicy, Turn, TurnError, TurnStatus,
};

use super::control::TurnControl;
use super::events::TurnEvent;
use super::mirror::Record;
use super::request::TurnRequest;
use super::services::{Context, Services};
use crate::config::Agent;
use crate::registry::HarnessEntry;
use crate::sessions::TurnLog;
use crate::setup::{Route, Setup};
use crate::tools::{Gateway, GatewaySetup};

/// What all the attempts of a turn have in common.
pub(super) struct Ground<'a> {
    pub(super) setup: &'a Setup,
    pub(super) request: &'a TurnRequest,
    pub(super) agent: &'a Agent,
    pub(super) control: &'a TurnControl,
    pub(super) log: &'a Arc<TurnLog>,
    pub(super) session: &'a str,
    pub(super) run: &'a str,
    pub(super) workspace: &'a Path,
    pub(super) deadline_ms: u64,
}

/// How an attempt ended.
pub(super) struct Ended {
    pub(super) record: Record,
    pub(super) truncated: bool,
    /// `Ok` or `Silent`, or else what went wrong.
    pub(super) verdict: Result<TurnStatus, TurnError>,
}

impl Ground<'_> {
    pub(super) async fn attempt(&self, route: &Route, entry: &HarnessEntry) -> Ended {
        let (model, harness) = (route.model.reference.to_string(), entry.info.id.clone());
        self.log.set_attempt(&model, &harness);
        self.control.send(TurnEvent::Attempt { model: model.clone(), harness: harness.clone() });

        let gateway = self.gateway(route);
        let attempt = self.prepare(route, &gateway);
        let services = Services::new(Context {
            control: self.control.clone(),
            log: Arc::clone(self.log),
            gateway,
            asker: self.request.asker.clone(),
            secrets: route.secrets.clone(),
            run: self.run.to_owned(),
            model,
            harness,
            native_tools: attempt.tool_policy.native_tools,
        });
        *self.control.0.attempt.lock() = Some((entry.clone(), Arc::clone(&services)));
        let outcome = drive(entry, attempt, &services).await;
        *self.control.0.attempt.lock() = None;
        // A harness may act on steering and finish before it has said that it took the text.
        drop(tokio::time::timeout(CANCEL_GRACE, self.control.0.steering.lock()).await);

        let outcome = match self.control.stop_reason() {
            Some(reason) => Err(reason),
            None => {
                services.fault().map_or(outcome, Err).map_err(|failure| describe(entry, failure))
            }
        };
        let record = services.close(outcome.is_ok());
        let truncated = outcome == Ok(Outcome::Truncated);
        let verdict = outcome.and_then(|_| classify(&record)).map_err(|mut error| {
            route.secrets.scrub_in_place(&mut error.message);
            error
        });
        Ended { record, truncated, verdict }
    }

    fn gateway(&self, route: &Route) -> Arc<Gateway> {
        Gateway::new(GatewaySetup {
            registry: &route.registry,
            config: &self.setup.config().tools,
            runtime: &route.selection.harness,
            session: self.session,
            run: self.run,
            workspace: self.workspace.to_owned(),
            sandbox: self.agent.sandbox,
            home: &self.setup.home,
            protected: self.setup.protected_paths(),
            asker: self.request.asker.clone(),
            pre_approved: self.request.pre_approved,
            secrets: route.secrets.clone(),
            context_window: route.model.context_window,
        })
    }

    fn prepare(&self, route: &Route, gateway: &Gateway) -> Attempt {
        let Self { request, agent, log, .. } = self;
        let instructions =
            [agent.instructions.as_str(), request.instructions.as_deref().unwrap_or_default()];
        let instructions: Vec<_> =
            instructions.into_iter().filter(|text| !text.is_empty()).collect();
        Attempt {
            prompt: request.prompt.clone(),
            images: request.images.clone(),
            instructions: instructions.join("\n\n"),
            provider: route.model.reference.provider.clone(),
            model: route.model.reference.model.clone(),
            session: self.session.to_owned(),
            run: self.run.to_owned(),
            workspace: self.workspace.to_owned(),
            agent: agent.id.clone(),
            endpoint: route.model.endpoint.clone(),
            api_key: route.model.api_key.clone(),
            thinking: request
                .thinking
                .or(agent.thinking.filter(|_| route.model.reasoning != Some(false))),
            context_window: route.model.context_window,
            max_tokens: route.model.max_tokens,
            sampling: request.sampling.clone(),
            sandbox: agent.sandbox,
            tools: gateway.specs(),
            tool_policy: ToolPolicy {
                native_tools: route.restriction.is_none(),
                pre_approved: gateway.is_pre_approved(),
            },
            deadline_ms: self.deadline_ms,
            binding: log.binding(&route.selection.harness),
            history_cursor: log.history_cursor(),
        }
    }
}

/// Runs the harness in a task of its own, so that the turn ends on time even if that blocks.
async fn drive(
    entry: &HarnessEntry,
    attempt: Attempt,
    services: &Arc<Services>,
) -> Result<Outcome, Failure> {
    let turn = Turn::new(Arc::clone(services) as _, services.over.clone());
    let harness = Arc::clone(&entry.harness);
    let task = tokio::spawn(async move { turn.drive(harness.run_attempt(&attempt, &turn)).await });
    let given_up = async {
        services.over.cancelled().await;
        tokio::time::sleep(CANCEL_GRACE).await;
    };
    tokio::select! {
        ended = tokio_util::task::AbortOnDropHandle::new(task) => ended.map_err(Failure::harness)?,
        () = given_up => Err(Failure::cancelled()),
    }
}

fn describe(entry: &HarnessEntry, failure: Failure) -> TurnError {
    let HarnessEntry { plugin, info, .. } = entry;
    let blame = |what: &str| TurnError {
        code: FailureKind::HarnessFailure.as_str().to_owned(),
        message: format!("the harness {:?} of the plugin {plugin:?} failed: {what}", info.id),
    };
    match failure.kind {
        FailureKind::HarnessFailure => blame(&failure.message),
        FailureKind::Cancelled => blame("it ended as cancelled, and nobody had cancelled the turn"),
        kind => TurnError { code: kind.as_str().to_owned(), message: failure.message },
    }
}

/// Judges a completed attempt by what it emitted.
fn classify(record: &Record) -> Result<TurnStatus, TurnError> {
    let (code, message) = match record {
        Record { reply, .. } if !reply.is_empty() => return Ok(TurnStatus::Ok),
        Record { silent: true, .. } => return Ok(TurnStatus::Silent),
        Record { planned: true, .. } => {
            ("planning-only", "the model made a plan and gave no answer")
        }
        Record { reasoned: true, .. } => {
            ("reasoning-only", "the model reasoned and gave no answer")
        }
        _ => ("empty", "the model gave an empty answer"),
    };
    Err(TurnError { code: code.to_owned(), message: message.to_owned() })
}
