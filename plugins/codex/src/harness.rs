//! The harness as the host sees it.

use std::sync::Arc;

use serde_json::json;
use tackroom_plugin_api::agent::SteerableRuns;
use tackroom_plugin_api::{
    AgentHarness, Attempt, Diagnosis, Failure, HarnessInfo, ModelApi, ModelQuery, NativeTools,
    Outcome, Reset, Support, Turn, async_trait,
};

use crate::app_server::{AppServers, Credentials};
use crate::attempt::{self, Task};
use crate::error::{Error, LOGIN_HINT};
use crate::messages::Account;
use crate::settings;
use crate::thread::{self, Thread};

pub struct Codex {
    servers: Arc<AppServers>,
    runs: SteerableRuns,
}

impl Codex {
    pub fn new(servers: Arc<AppServers>) -> Self {
        Self { servers, runs: SteerableRuns::default() }
    }
}

#[async_trait]
impl AgentHarness for Codex {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            native_tools: NativeTools::Switchable,
            has_own_sandbox: true,
            asks_before_tools: true,
            can_compact: true,
            can_steer: true,
            reports_steering: true,
            ..HarnessInfo::new(crate::ID, "Codex")
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let ModelQuery { provider, endpoint, explicit, .. } = query;
        let objection = match endpoint.api {
            _ if settings::is_official(provider, endpoint) => None,
            _ if !explicit => Some("it takes a custom endpoint only when `agentRuntime` names it"),
            _ if endpoint.base_url.is_none() => Some("the provider has no `baseUrl`"),
            // Chat Completions is a provider's default `api`, and most such endpoints serve both.
            None | Some(ModelApi::OpenAiCompletions | ModelApi::OpenAiResponses) => None,
            Some(_) => Some("Codex speaks only the OpenAI Responses API"),
        };
        Ok(match objection {
            Some(objection) => Support::decline(objection),
            None => match self.servers.program.locate() {
                Ok(_) => Support::claim(),
                Err(missing) => Support::decline(Error::from(missing).with_remedy()),
            },
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        attempt::run(&self.servers, Task::Answer(self.runs.open(&attempt.run)), attempt, turn).await
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        attempt::run(&self.servers, Task::Compact, attempt, turn).await
    }

    async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        self.runs.steer(run, text).await
    }

    /// Every reset deletes the thread, because nothing could find it later without its binding.
    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        let mut outcome = Ok(());
        for id in Thread::from_binding(&reset.binding).iter().flat_map(Thread::ids) {
            outcome = outcome.and(thread::delete(&self.servers, id).await);
        }
        outcome
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        let server = match self.servers.get(&Credentials::new()).await {
            Ok(server) => server,
            Err(error) => {
                return Ok(Diagnosis {
                    version: match &error {
                        Error::TooOld(version) => Some(version.to_string()),
                        _ => None,
                    },
                    logged_in: None,
                    problem: Some(error.to_string()),
                    remedy: error.remedy().map(str::to_owned),
                });
            }
        };
        let login = server.connection.call("account/read", json!({ "refreshToken": false })).await;
        let logged_in = match &login {
            Ok(Account { account: Some(_), .. }) => Some(true),
            Ok(Account { requires_openai_auth: true, .. }) => Some(false),
            _ => None,
        };
        Ok(Diagnosis {
            version: Some(server.version.to_string()),
            logged_in,
            problem: login.err().map(|error| error.to_string()),
            remedy: (logged_in == Some(false)).then(|| LOGIN_HINT.to_owned()),
        })
    }
}
