//! How the decisions of guards and prompt hooks cross the ABI, and the order of guards.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tackroom_abi::TACKROOM_UNCHANGED;

use super::Reply;
use crate::{Failure, PromptDecision, ToolDecision};

/// The part of a [`ToolCallEvent`](crate::ToolCallEvent) that crosses the ABI as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "documented on `ToolCallEvent`")]
pub struct CallFacts {
    pub workspace: PathBuf,
    pub native: bool,
    pub can_rewrite: bool,
}

/// An unknown decision does not parse, so it never lets anything through.
#[derive(Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
enum OnToolCall {
    Pass,
    Deny,
    Ask,
    Rewrite { args: Value },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
enum OnPrompt {
    Pass,
    Add,
    Refuse,
}

impl From<ToolDecision> for Reply {
    fn from(decision: ToolDecision) -> Self {
        match decision {
            ToolDecision::Pass => Self::status(TACKROOM_UNCHANGED),
            ToolDecision::Deny(text) => Self { text, ..Self::json(&OnToolCall::Deny) },
            ToolDecision::Ask(text) => Self { text, ..Self::json(&OnToolCall::Ask) },
            ToolDecision::Rewrite(args) => Self::json(&OnToolCall::Rewrite { args }),
        }
    }
}

impl From<PromptDecision> for Reply {
    fn from(decision: PromptDecision) -> Self {
        match decision {
            PromptDecision::Pass => Self::status(TACKROOM_UNCHANGED),
            PromptDecision::AddContext(text) => Self { text, ..Self::json(&OnPrompt::Add) },
            PromptDecision::Refuse(text) => Self { text, ..Self::json(&OnPrompt::Refuse) },
        }
    }
}

impl Reply {
    /// The decision that a guard answered with.
    pub fn into_tool_decision(self) -> Result<ToolDecision, Failure> {
        if self.status == TACKROOM_UNCHANGED {
            return Ok(ToolDecision::Pass);
        }
        let reply = self.ok()?;
        Ok(match reply.fields()? {
            OnToolCall::Pass => ToolDecision::Pass,
            OnToolCall::Deny => ToolDecision::Deny(reply.text),
            OnToolCall::Ask => ToolDecision::Ask(reply.text),
            OnToolCall::Rewrite { args } => ToolDecision::Rewrite(args),
        })
    }

    /// The decision that a prompt hook answered with.
    pub fn into_prompt_decision(self) -> Result<PromptDecision, Failure> {
        if self.status == TACKROOM_UNCHANGED {
            return Ok(PromptDecision::Pass);
        }
        let reply = self.ok()?;
        Ok(match reply.fields()? {
            OnPrompt::Pass => PromptDecision::Pass,
            OnPrompt::Add => PromptDecision::AddContext(reply.text),
            OnPrompt::Refuse => PromptDecision::Refuse(reply.text),
        })
    }
}

/// The order in which guards are asked about one call, so that each sees the final arguments.
///
/// Every guard is asked once, and may rewrite. Then the guards before the last one that rewrote are
/// asked again, and may not.
#[derive(Debug, Clone)]
pub struct GuardOrder {
    guards: usize,
    /// How many answers there have been.
    answers: usize,
    last_rewriter: usize,
}

impl GuardOrder {
    /// The order for this many guards.
    pub fn new(guards: usize) -> Self {
        Self { guards, answers: 0, last_rewriter: 0 }
    }

    /// The index of the guard to ask now, unless all have been asked.
    pub fn current(&self) -> Option<usize> {
        (self.answers < self.guards + self.last_rewriter).then(|| self.answers % self.guards)
    }

    /// Whether that guard may rewrite the arguments.
    pub fn can_rewrite(&self) -> bool {
        self.answers < self.guards
    }

    /// Moves on, once that guard has answered.
    pub fn advance(&mut self, rewrote: bool) {
        if rewrote {
            self.last_rewriter = self.answers;
        }
        self.answers += 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_guard_sees_or_writes_the_final_arguments(rewrites in vec(any::<bool>(), 0..8)) {
            let mut order = GuardOrder::new(rewrites.len());
            let (mut version, mut seen) = (0, vec![Vec::new(); rewrites.len()]);
            while let Some(guard) = order.current() {
                let rewrote = rewrites[guard] && order.can_rewrite();
                version += usize::from(rewrote);
                seen[guard].push(version);
                order.advance(rewrote);
            }
            for versions in seen {
                prop_assert_eq!(versions.iter().filter(|it| **it == version).count(), 1);
            }
        }
    }

    #[test]
    fn an_answer_that_is_not_understood_is_a_failure() {
        for json in ["", "{}", r#"{"decision": "allow"}"#, r#"{"decision": "rewrite"}"#] {
            let reply = Reply { json: json.to_owned(), ..Reply::default() };
            assert!(reply.clone().into_tool_decision().is_err(), "{json}");
            assert!(reply.into_prompt_decision().is_err(), "{json}");
        }
    }
}
