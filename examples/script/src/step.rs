//! The steps of a script.

use std::io::Write as _;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{Event, Failure, FailureKind, Question, ToolCall, Turn};

/// One step. Its keys are played in the order of these fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Step {
    reasoning: Option<String>,
    plan: Option<String>,
    text: Option<String>,
    /// Any event in the ABI's JSON form, for drills that the other steps cannot express.
    event: Option<Event>,
    tool: Option<String>,
    args: Option<Value>,
    quiet: bool,
    ask: Vec<Asked>,
    sleep_ms: Option<u64>,
    print: Option<String>,
    error: Option<FailureKind>,
    panic: bool,
    abort: bool,
    spin: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Asked {
    /// The text is its id too.
    Plain(String),
    Full(Question),
}

impl Asked {
    fn question(&self) -> Question {
        match self {
            Self::Plain(text) => {
                Question { id: text.clone(), question: text.clone(), ..Question::default() }
            }
            Self::Full(question) => question.clone(),
        }
    }
}

impl Step {
    pub fn text(text: &str) -> Self {
        Self { text: Some(text.to_owned()), ..Self::default() }
    }

    pub async fn play(&self, turn: &Turn) -> Result<(), Failure> {
        if let Some(text) = self.reasoning.clone() {
            turn.emit(Event::Reasoning { text });
        }
        if let Some(text) = self.plan.clone() {
            turn.emit(Event::Plan { text });
        }
        if let Some(text) = &self.text {
            turn.emit_text(text);
        }
        if let Some(event) = self.event.clone() {
            turn.emit(event);
        }
        if let Some(name) = &self.tool {
            let args = self.args.clone().unwrap_or_else(|| json!({}));
            let result = turn.call_tool(&ToolCall::new(name, args)).await?;
            if !self.quiet {
                turn.emit_text(&result.text);
            }
        }
        if !self.ask.is_empty() {
            let questions: Vec<_> = self.ask.iter().map(Asked::question).collect();
            turn.emit_text(&json!(turn.ask_user(&questions).await?).to_string());
        }
        if let Some(ms) = self.sleep_ms {
            tokio::time::sleep(Duration::from_millis(ms)).await;
        }
        if let Some(text) = &self.print {
            let mut stdout = std::io::stdout().lock();
            stdout.write_all(text.as_bytes())?;
            stdout.flush()?;
        }
        if let Some(kind) = self.error {
            return Err(Failure::new(kind, format_args!("the script ends with {}", kind.as_str())));
        }
        self.misbehave();
        Ok(())
    }

    fn misbehave(&self) {
        assert!(!self.panic, "the script says to panic");
        if self.abort {
            std::process::abort();
        }
        if self.spin {
            loop {
                std::hint::spin_loop();
            }
        }
    }
}
