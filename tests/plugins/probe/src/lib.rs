//! A plugin that uses all of the SDK, and misbehaves on request.
//!
//! The prompt tells the harness what to do, the model id tells `supports`, and the first word of a
//! tool result tells the middleware. What no reply can show goes to the file `config.journal`.

use std::fmt::Display;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tackroom_plugin_api::serde_json::{Value, json};
use tackroom_plugin_api::tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tackroom_plugin_api::tokio::net::{TcpListener, TcpStream};
use tackroom_plugin_api::*;

const TICK: Duration = Duration::from_millis(5);

#[derive(Clone)]
struct Probe {
    /// The id of the harness and of its provider.
    id: &'static str,
    diagnosis: Diagnosis,
    journal: PathBuf,
    native_tools: NativeTools,
    tool_name: String,
    /// How `reset` misbehaves, if it does.
    reset_does: String,
    asked: Arc<AtomicBool>,
}

impl Probe {
    fn note(&self, line: impl Display) -> Result<(), Failure> {
        let mut file = std::fs::File::options().create(true).append(true).open(&self.journal)?;
        Ok(file.write_all(format!("{line}\n").as_bytes())?)
    }
}

/// Misbehaves in the way that `how` names, if it names one. Each message quotes `said`.
async fn misbehave(how: &str, said: &str) -> Result<(), Failure> {
    match how {
        "fail" => Err(Failure::harness(said)),
        "panic" => panic!("the probe panics"),
        "panic-quoting" => panic!("the probe panics on {said}"),
        "panic-later" => {
            tokio::time::sleep(TICK).await;
            panic!("the probe panics")
        }
        "hang" => std::future::pending().await,
        "block" => loop {
            std::thread::park();
        },
        _ => Ok(()),
    }
}

async fn appears(file: &Path) {
    while !file.exists() {
        tokio::time::sleep(TICK).await;
    }
}

/// Passes a child process's output through a socket, from a task that waits for a timer.
async fn use_tokio() -> Result<String, Failure> {
    let child = tokio::process::Command::new("/bin/sh").args(["-c", "printf relayed"]).output();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let sender = tokio::spawn(async move {
        tokio::time::sleep(TICK).await;
        TcpStream::connect(address).await?.write_all(&child.await?.stdout).await
    });
    let mut heard = String::new();
    listener.accept().await?.0.read_to_string(&mut heard).await?;
    sender.await.map_err(Failure::harness)??;
    Ok(heard)
}

#[async_trait]
impl AgentHarness for Probe {
    fn info(&self) -> HarnessInfo {
        let plain = HarnessInfo::new(self.id, "Probe");
        HarnessInfo { native_tools: self.native_tools, can_compact: true, ..plain }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        self.asked.store(true, Ordering::Relaxed);
        misbehave(&query.model, "no answer").await?;
        Ok(if query.provider == self.id { Support::claim() } else { Support::decline("not mine") })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let (command, rest) = attempt.prompt.split_once(' ').unwrap_or((&attempt.prompt, ""));
        misbehave(command, rest).await?;
        let reply = match command {
            "tokio" => use_tokio().await?,
            "log" => {
                tracing::warn!(answer = 42, "{rest}");
                "logged".to_owned()
            }
            "tool" => turn.call_tool(&ToolCall::new("mirror", json!({ "text": rest }))).await?.text,
            "remember" => {
                let history = turn.read_history(&HistoryQuery::default()).await?;
                turn.save_binding(&json!(rest)).await?;
                let said: Vec<_> = history.messages.iter().map(|message| &message.text).collect();
                json!([attempt.binding.as_ref().map(|binding| &binding.data), said]).to_string()
            }
            "native-allowed" => attempt.tool_policy.native_tools.to_string(),
            "native" => {
                let id = "n1".to_owned();
                let call = ToolCall { id: id.clone(), ..ToolCall::new("shell", json!({})) };
                turn.emit(Event::ToolStart(call));
                turn.emit(Event::ToolEnd { id, result: ToolResult::text("unfiltered") });
                "unfiltered".to_owned()
            }
            "flood" => {
                for mebibytes in rest.split(' ').flat_map(str::parse::<usize>) {
                    let args = json!({ "padding": "x".repeat(mebibytes << 20) });
                    turn.emit(Event::ToolStart(ToolCall::new("shell", args)));
                }
                "flooded".to_owned()
            }
            "touch" => {
                std::fs::write(attempt.workspace.join(rest), "")?;
                "touched".to_owned()
            }
            "block-later" => {
                tokio::time::sleep(TICK).await;
                turn.emit_text("blocking.");
                misbehave("block", rest).await?;
                String::new()
            }
            "await" => {
                turn.emit_text("waiting, ");
                appears(&attempt.workspace.join(rest)).await;
                "released".to_owned()
            }
            "bind-late" => {
                turn.emit_text("waiting, ");
                appears(&attempt.workspace.join(rest)).await;
                turn.save_binding(&json!("late")).await?;
                "bound".to_owned()
            }
            "ask-until" => {
                let question = Question {
                    question: "Still there?".to_owned(),
                    is_secret: rest == "secret",
                    ..Question::default()
                };
                let signal = attempt.workspace.join(rest);
                tokio::select! {
                    answers = turn.ask_user(&[question]) => json!(answers?).to_string(),
                    () = appears(&signal) => "never mind".to_owned(),
                }
            }
            _ => attempt.prompt.clone(),
        };
        turn.emit_text(&reply);
        Ok(Outcome::Completed)
    }

    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        misbehave(&self.reset_does, "the thread is locked").await?;
        self.note(json!({ "reset": [self.id, reset.session, reset.binding, reset.delete] }))
    }

    async fn compact(&self, attempt: &Attempt, _: &Turn) -> Result<Outcome, Failure> {
        self.note(json!({ "compacted": attempt.prompt })).map(|()| Outcome::Completed)
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        misbehave(self.diagnosis.version.as_deref().unwrap_or_default(), "no diagnosis").await?;
        Ok(self.diagnosis.clone())
    }
}

#[async_trait]
impl Tool for Probe {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: self.tool_name.clone(),
            description: "Returns `text` backwards, as text and in the details, and `media`."
                .to_owned(),
            input_schema: json!({ "type": "object" }),
            read_only: true,
        }
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        self.note(json!({ "executed": call.args }))?;
        let text: String = call.args["text"].as_str().unwrap_or_default().chars().rev().collect();
        let media = serde_json::from_value(call.args["media"].clone()).unwrap_or_default();
        Ok(ToolResult { details: json!({ "copy": text }), media, ..ToolResult::text(text) })
    }
}

#[async_trait]
impl ToolResultMiddleware for Probe {
    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure> {
        misbehave(event.text.split(' ').next().unwrap_or_default(), event.text).await?;
        tokio::time::sleep(TICK).await;
        let ToolResultEvent { runtime, session, run, call_id, text, .. } = event;
        let ids = json!([runtime, session, run, call_id]);
        self.note(json!({ "filtered": ids, "bytes": text.len() }))?;
        let masks = text.contains("hunter2");
        Ok(if masks { Verdict::Text(text.replace("hunter2", "***")) } else { Verdict::Unchanged })
    }
}

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let config: Value = api.config()?;
    let probe = Probe {
        id: "probe",
        diagnosis: serde_json::from_value(config["diagnosis"].clone()).unwrap_or_default(),
        asked: Arc::default(),
        journal: config["journal"].as_str().unwrap_or("/dev/null").into(),
        native_tools: serde_json::from_value(config["nativeTools"].clone()).unwrap_or_default(),
        tool_name: config["toolName"].as_str().unwrap_or("mirror").to_owned(),
        reset_does: config["reset"].as_str().unwrap_or_default().to_owned(),
    };
    api.register_provider(Provider::new("probe", "Probe"));
    api.register_agent_harness(probe.clone());
    if config["twin"] == true {
        api.register_provider(Provider::new("twin", "Twin"));
        api.register_agent_harness(Probe { id: "twin", ..probe.clone() });
    }
    api.register_tool(probe.clone());
    api.register_agent_tool_result_middleware(probe.clone());
    let hook = probe.clone();
    let hook_does = config["hook"].as_str().unwrap_or_default().to_owned();
    api.on_agent_end(move |end| {
        let (noted, how) = (hook.note(json!({ "ended": end.text })), hook_does.clone());
        async move { misbehave(&how, "the hook fails").await.and(noted) }
    });
    if config["panicIn"] == "shutdown" {
        api.on_shutdown(async { panic!("the probe panics") });
    }
    api.on_shutdown(async move {
        tokio::time::sleep(TICK).await;
        // An instance that was only probed has nothing to report.
        if probe.asked.load(Ordering::Relaxed) {
            let _ = probe.note(json!("shut down"));
        }
    });
    assert!(config["panicIn"] != "register", "the probe panics");
    Ok(())
}

define_plugin_entry! {
    register: register,
    id: "probe",
    name: "Probe",
    description: "Uses all of the SDK.",
    middleware: &["*"],
    config_schema: r#"{
        "additionalProperties": false,
        "properties": {
            "diagnosis": { "type": "object" },
            "hook": { "type": "string" },
            "reset": { "type": "string" },
            "toolName": { "type": "string" },
            "twin": { "type": "boolean" },
            "journal": { "type": "string" },
            "nativeTools": { "enum": ["switchable", "always"] },
            "panicIn": { "enum": ["register", "shutdown"] }
        }
    }"#,
}
