//! Embeds the host as a library and gives it a harness of this program's own.
//!
//! The harness reads a file through the host's `read` tool and counts its words:
//! `cargo run -p tackroom-embed -- README.md`.

use std::process::ExitCode;

use tackroom::api::serde_json::json;
use tackroom::api::*;
use tackroom::{Host, TurnEvent, TurnRequest};

struct WordCount;

#[async_trait]
impl AgentHarness for WordCount {
    fn info(&self) -> HarnessInfo {
        HarnessInfo::new("word-count", "Word count")
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        Ok(if query.provider == "local" {
            Support::claim()
        } else {
            Support::decline("not local/*")
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let file =
            turn.call_tool(&ToolCall::new("read", json!({ "path": attempt.prompt }))).await?;
        if file.is_error {
            return Err(Failure::harness(file.text));
        }
        turn.emit_text(&format!(
            "{} has {} words.",
            attempt.prompt,
            file.text.split_whitespace().count()
        ));
        Ok(Outcome::Completed)
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode, tackroom::Error> {
    let host =
        Host::builder().provider(Provider::new("local", "Local")).harness(WordCount).build()?;

    let path = std::env::args().nth(1).unwrap_or_else(|| "README.md".to_owned());
    let mut turn = host.start(TurnRequest::new(path).model("local/counter"));
    while let Some(event) = turn.next_event().await {
        if let TurnEvent::Text { text } = event {
            print!("{text}");
        }
    }
    let result = turn.result().await;
    host.shutdown().await;

    let Some(error) = result.error else {
        println!();
        return Ok(ExitCode::SUCCESS);
    };
    eprintln!("{}: {}", error.code, error.message);
    Ok(ExitCode::FAILURE)
}
