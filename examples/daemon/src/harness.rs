//! Keeps the daemon's threads in step with the host's sessions.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::{SteerableRuns, SteeringInbox, unseen_messages};
use tackroom_plugin_api::*;

use crate::connection::{Connection, Request, Update, failed};
use crate::daemon::{Daemon, Unavailable};

/// How long the daemon has to confirm a cancel. It leaves half of [`CANCEL_GRACE`] for cleaning up.
const CONFIRM_LIMIT: Duration = Duration::from_secs(1);

pub struct Scribe {
    daemon: Daemon,
    runs: SteerableRuns,
}

/// One of the daemon's threads, ready for a turn or a compaction.
struct Thread {
    connection: Connection,
    id: String,
    /// The messages of the session that the thread lacks.
    unseen: Vec<Value>,
}

impl Scribe {
    pub fn new(daemon: Daemon) -> Self {
        Self { daemon, runs: SteerableRuns::default() }
    }

    /// Resumes the binding's thread, or starts another if there is none or it is gone.
    async fn open(&self, attempt: &Attempt, turn: &Turn) -> Result<Thread, Failure> {
        #[derive(Deserialize)]
        struct Opened {
            thread: String,
            resumed: bool,
        }

        let connection = self.daemon.connect().await?;
        let binding = attempt.binding.as_ref().map_or(&Value::Null, |binding| &binding.data);
        if binding["unconfirmed"] == true {
            self.delete(binding).await?;
        }
        let Opened { thread: id, resumed } =
            connection.ask(json!({ "type": "open", "thread": binding["thread"] })).await?;
        // The binding is saved before the thread changes, so that the host can have the thread
        // removed if anything goes wrong from here on.
        turn.save_binding(&json!({ "thread": id })).await?;
        let unseen = unseen_messages(attempt, turn, resumed).await?;
        let unseen = unseen.iter().map(|it| json!({ "role": it.role, "text": it.text })).collect();
        Ok(Thread { connection, id, unseen })
    }

    /// It succeeds for a thread that is gone, because the host repeats a reset that fails.
    async fn delete(&self, binding: &Value) -> Result<(), Failure> {
        let Some(thread) = binding["thread"].as_str() else { return Ok(()) };
        let request = json!({ "type": "delete", "thread": thread });
        self.daemon.connect().await?.ask(request).await.map(|IgnoredAny| ())
    }

    async fn version(&self) -> Result<String, Unavailable> {
        #[derive(Deserialize)]
        struct Answer {
            version: String,
        }

        let answer = self.daemon.connect().await?.ask(json!({ "type": "version" })).await;
        answer.map(|Answer { version }| version).map_err(Unavailable::python)
    }
}

#[async_trait]
impl AgentHarness for Scribe {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            can_compact: true,
            can_steer: true,
            reports_steering: true,
            ignores_workspace: true,
            ..HarnessInfo::new("daemon", "Scribe")
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        Ok(match query.provider.as_str() {
            "daemon" => Support::claim(),
            _ => Support::decline("it runs only daemon/*"),
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        // Steering that comes while the daemon starts waits in the inbox.
        let inbox = self.runs.open(&attempt.run);
        let Thread { connection, id, unseen } = self.open(attempt, turn).await?;

        // Until now a cancel simply dropped this future. From here on the daemon must be stopped.
        let cancelled = turn.cancellation();
        let mut request = connection.send(
            json!({ "type": "turn", "thread": id, "unseen": unseen, "prompt": attempt.prompt }),
        );
        let streaming = stream(&mut request, turn, Some(inbox));
        if let Some(ended) = cancelled.run_until_cancelled(streaming).await {
            return ended.map(|()| Outcome::Completed);
        }

        // What the daemon says until it has stopped is in its thread, so the host must get it too.
        request.cancel();
        let confirmed = tokio::time::timeout(CONFIRM_LIMIT, stream(&mut request, turn, None)).await;
        if !matches!(confirmed, Ok(Ok(()))) {
            // Nobody knows what the thread holds now, so the next turn must replace it.
            turn.save_binding(&json!({ "thread": id, "unconfirmed": true })).await?;
        }
        Err(Failure::cancelled())
    }

    async fn steer(&self, run: &str, text: &str) -> Result<(), Failure> {
        self.runs.steer(run, text).await
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        #[derive(Deserialize)]
        struct Compacted {
            summary: String,
        }

        let Thread { connection, id, unseen } = self.open(attempt, turn).await?;
        let Compacted { summary } =
            connection.ask(json!({ "type": "compact", "thread": id, "unseen": unseen })).await?;
        // With the summary, the session is shorter for every other harness too.
        turn.emit(Event::Compaction { summary: Some(summary), through: attempt.history_cursor });
        Ok(Outcome::Completed)
    }

    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        self.delete(&reset.binding).await
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(match self.version().await {
            Ok(version) => Diagnosis { version: Some(version), ..Diagnosis::default() },
            Err(Unavailable { problem, remedy }) => Diagnosis {
                problem: Some(problem),
                remedy: Some(remedy.to_owned()),
                ..Diagnosis::default()
            },
        })
    }
}

/// Passes the daemon's reply to the host and any steering to the daemon, until the turn is done.
async fn stream(
    request: &mut Request,
    turn: &Turn,
    mut inbox: Option<SteeringInbox>,
) -> Result<(), Failure> {
    loop {
        tokio::select! {
            update = request.next() => match update? {
                Update::Text { text } => turn.emit_text(&text),
                // A text that reaches the daemon too late is never reported, and the host then
                // delivers it again.
                Update::Steered => turn.emit(Event::SteeringConsumed),
                Update::Done(_) => return Ok(()),
                Update::Error { message } => return Err(failed(&message)),
                Update::Unknown => {}
            },
            Some(steering) = async { inbox.as_mut()?.next().await } => {
                if let Some(text) = steering.accept() {
                    request.steer(&text);
                }
            }
        }
    }
}
