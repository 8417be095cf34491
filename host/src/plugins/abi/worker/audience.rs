//! Who may read what a worker has printed.
//!
//! A plugin can print anything that it has been given, and the masker knows only credentials. The
//! error of a crash goes to a client, and one worker serves the sessions of all clients.

use serde::Deserialize;

use crate::plugins::abi::functions::{Arguments, Function};

/// Who may read some text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Audience {
    #[default]
    Anyone,
    /// The caller of a turn in the session with this key.
    Session(String),
    /// Only the operator, who reads the host's standard error.
    Operator,
}

impl Audience {
    /// Who may read the arguments of a call.
    pub(super) fn of(function: Function, arguments: &dyn Arguments) -> Self {
        #[derive(Deserialize)]
        struct InSession {
            session: String,
        }

        let named_in = |json| {
            let parsed = serde_json::from_str(json);
            parsed.map_or(Self::Operator, |InSession { session }| Self::Session(session))
        };
        match (function, arguments.texts()) {
            (Function::Supports | Function::Diagnose | Function::ListModels, _) => Self::Anyone,
            (Function::RunAttempt | Function::Compact, [_, _, _, _, session, ..]) => {
                Self::Session(session.to_owned())
            }
            (Function::Reset | Function::AgentEnd, [json, ..])
            | (Function::BeforePrompt, [_, json, ..]) => named_in(json),
            // The call does not say whose text it is.
            (Function::Steer, _) => Self::Operator,
            // No error may hold a tool's output before middleware, or a call that a guard may deny.
            (Function::Execute | Function::Transform | Function::BeforeToolCall, _) => {
                Self::Operator
            }
        }
    }

    /// Keeps only the readers who are in `other` too.
    pub(super) fn narrow(&mut self, other: &Self) {
        if *self == Self::Anyone {
            self.clone_from(other);
        } else if *other != Self::Anyone && other != self {
            *self = Self::Operator;
        }
    }

    /// Whether the error of a call whose arguments are for `caller` may quote the text.
    pub(super) fn admits(&self, caller: &Self) -> bool {
        match self {
            Self::Anyone => true,
            Self::Session(_) => self == caller,
            Self::Operator => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use tackroom_plugin_api::Attempt;

    use super::*;
    use crate::plugins::abi::functions::OwnedArguments;

    #[test]
    fn the_calls_of_one_session_keep_the_output_quotable_for_that_session_alone() {
        let attempt = Attempt { session: "a".into(), ..Attempt::default() };
        let caller =
            Audience::of(Function::RunAttempt, &OwnedArguments::attempt(&attempt, String::new()));
        let of = |function, texts: [&str; 2]| {
            Audience::of(function, &OwnedArguments::texts_only(texts.map(str::to_owned)))
        };
        let mut output = Audience::default();
        output.narrow(&of(Function::BeforePrompt, ["Hi", r#"{"session": "a"}"#]));
        output.narrow(&of(Function::Supports, ["p", "m"]));
        output.narrow(&of(Function::AgentEnd, [r#"{"session": "a"}"#, ""]));
        assert!(output.admits(&caller) && !output.admits(&Audience::Anyone));

        output.narrow(&of(Function::Reset, [r#"{"session": "b"}"#, ""]));
        assert!(!output.admits(&caller) && !output.admits(&Audience::Operator));
    }
}
