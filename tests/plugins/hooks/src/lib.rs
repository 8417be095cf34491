//! Uses all that ABI 1.1 adds, as its configuration says. Every hook notes what it sees, as a line
//! of JSON in the file `journal`.

use std::io::Write as _;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tackroom_plugin_api::*;

define_plugin_entry! {
    register: register,
    id: "hooks",
    name: "Hooks",
    description: "Guards, hooks and harnesses for tests.",
    requires: &["hooks/1", "turn/1"],
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    journal: Option<PathBuf>,
    /// The rules of each guard.
    guards: Vec<Vec<Rule>>,
    prompt: Vec<Rule>,
    end: Vec<Rule>,
    /// The globs of middleware that changes nothing.
    middleware: Option<Vec<String>>,
    /// The live models of the provider `asking`. Without any, listing them fails.
    models: Vec<ProviderModel>,
}

/// Applies if the arguments, the prompt or the reply contain `when`.
#[derive(Clone, Deserialize)]
struct Rule {
    #[serde(default)]
    when: String,
    then: Action,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Action {
    Deny(String),
    Ask(String),
    Rewrite(Value),
    Context(String),
    /// Goes on to the next rule.
    Notice(String),
    /// The answer is a guard's reason to deny, or a prompt hook's context.
    Complete(CompletionRequest),
    /// Asks, and keeps its thread until the answer comes.
    CompleteBlocking(CompletionRequest),
    Fail,
    Panic,
    /// Keeps its thread.
    Block,
    /// Never answers.
    Hang,
    Crash,
}

impl Config {
    fn note(&self, line: Value) -> Result<(), Failure> {
        let Some(path) = &self.journal else { return Ok(()) };
        let mut file = std::fs::File::options().create(true).append(true).open(path)?;
        Ok(file.write_all(format!("{line}\n").as_bytes())?)
    }
}

/// The first decision that the rules come to. A side completion gives [`Action::Context`].
async fn follow(rules: &[Rule], text: &str, turn: &TurnHandle) -> Result<Option<Action>, Failure> {
    for rule in rules.iter().filter(|rule| text.contains(&rule.when)) {
        match &rule.then {
            Action::Notice(text) => turn.notice(text),
            Action::Complete(request) => {
                return Ok(Some(Action::Context(turn.side_completion(request).await?.text)));
            }
            Action::CompleteBlocking(request) => {
                let (answer, runtime) =
                    (turn.side_completion(request), tokio::runtime::Handle::current());
                let waiting = std::thread::spawn(move || runtime.block_on(answer));
                waiting.join().map_err(|panic| Failure::from_panic(&*panic))??;
            }
            Action::Fail => return Err(Failure::harness("the rule book is lost")),
            Action::Panic => panic!("the rule book is on fire"),
            Action::Block => loop {
                std::thread::park();
            },
            Action::Hang => std::future::pending().await,
            Action::Crash => std::process::abort(),
            decision => return Ok(Some(decision.clone())),
        }
    }
    Ok(None)
}

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let config: Arc<Config> = Arc::new(api.config()?);
    for index in 0..config.guards.len() {
        api.before_tool_call(Guard { config: Arc::clone(&config), index });
    }
    let shared = Arc::clone(&config);
    api.before_prompt(move |event| before_prompt(Arc::clone(&shared), event));
    let shared = Arc::clone(&config);
    api.on_agent_end(move |end| agent_end(Arc::clone(&shared), end));
    if let Some(globs) = config.middleware.clone() {
        api.register_agent_tool_result_middleware(Watcher(globs));
    }
    api.register_tool(Complete);
    for (id, asks) in [("asking", true), ("unasking", false)] {
        let models = vec![ProviderModel { id: "registered".into(), ..Default::default() }];
        api.register_provider(Provider { models, ..Provider::new(id, id) });
        api.register_agent_harness(Native { id, asks, config: Arc::clone(&config) });
    }
    api.on_list_models("asking", move || {
        let models = Some(config.models.clone()).filter(|models| !models.is_empty());
        std::future::ready(models.ok_or_else(|| Failure::harness("the list is lost")))
    });
    Ok(())
}

struct Guard {
    config: Arc<Config>,
    index: usize,
}

#[async_trait]
impl ToolGuard for Guard {
    async fn before_tool_call(&self, call: &ToolCallEvent<'_>) -> Result<ToolDecision, Failure> {
        self.config.note(json!({
            "guard": self.index, "tool": call.tool, "args": call.args()?, "runtime": call.runtime,
            "session": call.session, "agent": call.agent, "workspace": call.workspace,
            "native": call.native, "canRewrite": call.can_rewrite,
        }))?;
        Ok(match follow(&self.config.guards[self.index], call.args_json, &call.turn).await? {
            Some(Action::Deny(reason) | Action::Context(reason)) => ToolDecision::Deny(reason),
            Some(Action::Ask(reason)) => ToolDecision::Ask(reason),
            Some(Action::Rewrite(args)) => ToolDecision::Rewrite(args),
            _ => ToolDecision::Pass,
        })
    }
}

async fn before_prompt(config: Arc<Config>, event: PromptEvent) -> Result<PromptDecision, Failure> {
    config.note(json!({ "prompt": event.prompt, "event": event }))?;
    let earlier = event.history.iter().map(|message| &*message.text);
    let all_text: String = earlier.chain([&*event.prompt]).collect();
    Ok(match follow(&config.prompt, &all_text, &event.turn).await? {
        Some(Action::Context(text)) => PromptDecision::AddContext(text),
        Some(Action::Deny(reason)) => PromptDecision::Refuse(reason),
        _ => PromptDecision::Pass,
    })
}

async fn agent_end(config: Arc<Config>, end: AgentEnd) -> Result<(), Failure> {
    let title = match follow(&config.end, &end.text, &end.turn).await? {
        Some(Action::Context(text)) => Some(text),
        _ => None,
    };
    config.note(json!({ "end": end.status, "title": title, "messages": end.messages.len() }))
}

struct Watcher(Vec<String>);

#[async_trait]
impl ToolResultMiddleware for Watcher {
    fn tools(&self) -> Vec<String> {
        self.0.clone()
    }

    async fn transform(&self, _: &ToolResultEvent<'_>) -> Result<Verdict, Failure> {
        Ok(Verdict::Unchanged)
    }
}

/// The tool `complete`, whose arguments are a request for a side completion.
struct Complete;

#[async_trait]
impl Tool for Complete {
    fn spec(&self) -> ToolSpec {
        let spec = ToolSpec::new("complete", "Asks a model.", json!({ "type": "object" }));
        ToolSpec { read_only: true, ..spec }
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        let request = serde_json::from_value(call.args.clone())?;
        Ok(match call.turn.side_completion(&request).await {
            Ok(answer) => ToolResult::text(format!("{} from {}", answer.text, answer.model)),
            Err(failure) => ToolResult::error(format!("{}: {failure}", failure.kind.as_str())),
        })
    }
}

/// A harness with one tool of its own, `shell`. Its prompt is a [`Script`]. It repeats any other.
struct Native {
    id: &'static str,
    asks: bool,
    config: Arc<Config>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Script {
    /// The arguments to run `shell` with.
    shell: Option<Value>,
    can_rewrite: bool,
    /// Whether to run it whatever the guards say.
    disobeys: bool,
    notice: Option<String>,
    complete: Option<CompletionRequest>,
}

impl Native {
    async fn shell(&self, args: Value, script: &Script, turn: &Turn) -> Result<String, Failure> {
        let call = ToolCall { id: "own".into(), name: "shell".into(), args };
        turn.emit(Event::ToolStart(call.clone()));
        let asked = NativeCall { call: call.clone(), can_rewrite: script.can_rewrite };
        let check = match self.asks {
            true => turn.check_tool_call(&asked).await?,
            false => ToolCheck { allowed: true, ..ToolCheck::default() },
        };
        let result = if check.allowed || script.disobeys {
            let approved = if check.approved { ", approved" } else { "" };
            ToolResult::text(format!("ran {}{approved}", check.args.unwrap_or(call.args)))
        } else {
            ToolResult::error(check.reason)
        };
        turn.emit(Event::ToolEnd { id: call.id, result: result.clone() });
        Ok(result.text)
    }
}

#[async_trait]
impl AgentHarness for Native {
    fn info(&self) -> HarnessInfo {
        HarnessInfo {
            native_tools: NativeTools::Switchable,
            asks_before_tools: self.asks,
            ..HarnessInfo::new(self.id, self.id)
        }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        Ok(if query.provider == self.id {
            Support::claim()
        } else {
            Support::decline("not its own")
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let (native_tools, tools) = (attempt.tool_policy.native_tools, attempt.tools.len());
        self.config.note(json!({
            "attempt": attempt.session, "nativeTools": native_tools, "tools": tools,
            "bound": attempt.binding.is_some(), "unseen": attempt.has_unseen_history(),
        }))?;
        turn.save_binding(&json!(attempt.session)).await?;
        let script: Script = serde_json::from_str(attempt.user_prompt()).unwrap_or_default();
        if let Some(text) = script.notice.clone() {
            turn.emit(Event::Notice { text });
        }
        let reply = match (&script.shell, &script.complete) {
            (Some(_), _) if !native_tools => "native tools are off".to_owned(),
            (Some(args), _) => self.shell(args.clone(), &script, turn).await?,
            (_, Some(request)) => turn.side_completion(request).await?.text,
            _ => attempt.prompt.clone(),
        };
        turn.emit_text(&reply);
        turn.emit(Event::Usage(Usage { input_tokens: 7, output_tokens: 1, ..Usage::default() }));
        Ok(Outcome::Completed)
    }

    async fn reset(&self, reset: &Reset) -> Result<(), Failure> {
        self.config.note(json!({ "reset": reset.binding, "delete": reset.delete }))
    }
}
