//! A plugin that uses all of the SDK, and misbehaves on request.
//!
//! The prompt tells the harness what to do, the model id tells `supports`, and the first word of a
//! tool result tells the middleware. What no reply can show goes to the file `config.journal`.

use std::fmt::Display;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use tackroom_plugin_api::serde_json::{Value, json};
use tackroom_plugin_api::tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tackroom_plugin_api::tokio::net::{TcpListener, TcpStream};
use tackroom_plugin_api::*;

const TICK: Duration = Duration::from_millis(5);

#[derive(Clone)]
struct Probe {
    journal: PathBuf,
    native_tools: NativeTools,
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
        HarnessInfo { native_tools: self.native_tools, ..HarnessInfo::new("probe", "Probe") }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        misbehave(&query.model, "no answer").await?;
        Ok(if query.provider == "probe" { Support::claim() } else { Support::decline("not mine") })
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
            "await" => {
                turn.emit_text("waiting, ");
                while !attempt.workspace.join(rest).exists() {
                    tokio::time::sleep(TICK).await;
                }
                "released".to_owned()
            }
            _ => attempt.prompt.clone(),
        };
        turn.emit_text(&reply);
        Ok(Outcome::Completed)
    }
}

#[async_trait]
impl Tool for Probe {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: "mirror".to_owned(),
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
        journal: config["journal"].as_str().unwrap_or("/dev/null").into(),
        native_tools: serde_json::from_value(config["nativeTools"].clone()).unwrap_or_default(),
    };
    api.register_provider(Provider::new("probe", "Probe"));
    api.register_agent_harness(probe.clone());
    api.register_tool(probe.clone());
    api.register_agent_tool_result_middleware(probe.clone());
    let hook = probe.clone();
    api.on_agent_end(move |end| std::future::ready(hook.note(json!({ "ended": end.text }))));
    if config["panicIn"] == "shutdown" {
        api.on_shutdown(async { panic!("the probe panics") });
    }
    api.on_shutdown(async move {
        tokio::time::sleep(TICK).await;
        let _ = probe.note(json!("shut down"));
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
            "journal": { "type": "string" },
            "nativeTools": { "enum": ["switchable", "always"] },
            "panicIn": { "enum": ["register", "shutdown"] }
        }
    }"#,
}
