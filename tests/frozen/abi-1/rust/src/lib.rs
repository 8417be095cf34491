//! A plugin as it was written for the first SDK, from the manual alone. It does what
//! `c/ledger.c` does.

use std::fmt::Display;
use std::io::Write as _;
use std::path::PathBuf;

use tackroom_plugin_api::serde_json::{Value, json};
use tackroom_plugin_api::*;

#[derive(Clone)]
struct Ledger {
    journal: PathBuf,
}

impl Ledger {
    fn note(&self, what: &str, detail: impl Display) -> Result<(), Failure> {
        let file = std::fs::File::options().create(true).append(true).open(&self.journal);
        file.and_then(|mut file| file.write_all(format!("{what} {detail}\n").as_bytes()))
            .map_err(Failure::harness)
    }

    async fn answer(&self, attempt: &Attempt, turn: &Turn) -> Result<String, Failure> {
        let call = |name, args| turn.call_tool(&ToolCall::new(name, args));
        Ok(match attempt.prompt.as_str() {
            "read" => call("read", json!({ "path": "note.txt" })).await?.text,
            "stamp" => call("stamp", json!({ "word": "paid" })).await?.text,
            "history" => {
                let history = turn.read_history(&HistoryQuery::default()).await?;
                let mut text = history.summary.unwrap_or_else(|| "null".into());
                for message in history.messages {
                    let role = match message.role {
                        Role::User => "user",
                        Role::Assistant => "assistant",
                        Role::Tool => "tool",
                    };
                    text += &format!("|{role}:{}", message.text);
                }
                text
            }
            "ask" => {
                let question = "Which ink?".into();
                let question = Question { id: "ink".into(), question, ..Default::default() };
                let answer = turn.ask_user(&[question]).await?.remove("ink");
                answer.flatten().unwrap_or_else(|| "null".into())
            }
            "approve" => {
                let (tool, summary) = ("erase".into(), "a page".into());
                let request = ApprovalRequest { tool, summary, ..Default::default() };
                turn.request_approval(&request).await?.approved.to_string()
            }
            "plan" => turn.runtime_plan().observability().await?.resolved_ref,
            "wait" => {
                let cancellation = turn.cancellation();
                self.note("waiting", &attempt.session)?;
                cancellation.cancelled().await;
                self.note("cancelled", &attempt.session)?;
                return Err(Failure::cancelled());
            }
            prompt => attempt.images.iter().fold(prompt.to_owned(), |text, image| {
                format!("{text} {}:{}", image.mime, image.data.len())
            }),
        })
    }
}

#[async_trait]
impl AgentHarness for Ledger {
    fn info(&self) -> HarnessInfo {
        HarnessInfo { can_compact: true, can_steer: true, ..HarnessInfo::new("ledger", "Ledger") }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        Ok(match query.provider.as_str() {
            "ledger" => Support::with_priority(7),
            _ => Support::decline("not ledger/*"),
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        if attempt.model == "busy" {
            return Err(Failure::new(FailureKind::Overloaded, "the ledger is busy"));
        }
        let saved = attempt.binding.as_ref().and_then(|binding| binding.data["page"].as_u64());
        let page = saved.unwrap_or(0) + 1;
        turn.save_binding(&json!({ "page": page })).await?;
        turn.emit(Event::Reasoning { text: "Turning the page".into() });

        let speaker = turn.clone();
        let speaking = tokio::task::spawn_blocking(move || speaker.emit_text(&format!("{page}. ")));
        speaking.await.map_err(Failure::harness)?;
        turn.emit_text(&self.answer(attempt, turn).await?);

        turn.emit(Event::ProviderState { state: json!({ "seal": "wax" }) });
        let mut usage = Usage::default();
        (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) = (3, 1, 2);
        turn.emit(Event::Usage(usage));
        Ok(Outcome::Completed)
    }

    async fn compact(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let summary = Some("carried forward".into());
        turn.emit(Event::Compaction { summary, through: attempt.history_cursor });
        Ok(Outcome::Completed)
    }

    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        self.note(if reset.delete { "delete" } else { "reset" }, &reset.binding["page"])
    }

    async fn steer(&self, _run: &str, text: &str) -> Result<(), Failure> {
        self.note("steer", text)
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(Diagnosis { version: Some("ledger 1.0".into()), ..Default::default() })
    }
}

struct HideDrafts;

#[async_trait]
impl ToolResultMiddleware for HideDrafts {
    fn tools(&self) -> Vec<String> {
        vec!["read".into()]
    }

    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure> {
        let is_draft = event.text == "DRAFT";
        Ok(if is_draft { Verdict::Text("(a draft)".into()) } else { Verdict::Unchanged })
    }
}

struct Stamp;

#[async_trait]
impl Tool for Stamp {
    fn spec(&self) -> ToolSpec {
        let schema = json!({ "type": "object" });
        ToolSpec { read_only: true, ..ToolSpec::new("stamp", "Stamps a word.", schema) }
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        let word = call.args["word"].as_str().unwrap_or_default();
        let result = ToolResult::text(format!("{word} in {}", call.session));
        Ok(ToolResult { details: json!({ "ink": "red" }), ..result })
    }
}

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let config: Value = api.config()?;
    let ledger = Ledger { journal: config["journal"].as_str().unwrap_or_default().into() };
    let models = vec![ProviderModel { id: "any".into(), ..Default::default() }];
    api.register_provider(Provider { models, ..Provider::new("ledger", "Ledger") });
    api.register_agent_harness(ledger.clone());
    api.register_agent_tool_result_middleware(HideDrafts);
    api.register_tool(Stamp);
    api.on_agent_end(move |end| std::future::ready(ledger.note("end", end.status.as_str())));
    tracing::warn!("the ledger is open");
    Ok(())
}

define_plugin_entry! {
    register: register,
    id: "ledger",
    name: "Ledger",
    description: "Numbers its replies.",
    harnesses: &["ledger"],
    middleware: &["*"],
    config_schema: r#"{"type": "object", "required": ["journal"]}"#,
}
