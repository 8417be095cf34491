//! Decides whether a tool call may run: by the guards, the plugin's own rules and the user.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tackroom_plugin_api::agent::McpServer;
use tackroom_plugin_api::files::FileRules;
use tackroom_plugin_api::{Attempt, Failure, NativeCall, Question, ToolCall, Turn};

use crate::native_tools::{self, Verdict};

/// The arguments in which native tools take a path.
const PATH_ARGUMENTS: [&str; 3] = ["file_path", "notebook_path", "path"];

pub struct Permissions {
    pub rules: FileRules,
    turn: Turn,
    workspace: PathBuf,
    native_tools: Vec<&'static str>,
    has_guards: bool,
}

impl Permissions {
    pub fn new(attempt: &Attempt, turn: &Turn, native_tools: Vec<&'static str>) -> Self {
        Self {
            rules: FileRules::of(attempt),
            turn: turn.clone(),
            workspace: attempt.workspace.clone(),
            native_tools,
            has_guards: attempt.tool_policy.guarded,
        }
    }

    /// Answers the hook `PreToolUse`, which has a time limit and so must not wait for anyone.
    ///
    /// The answer `ask` leads to `can_use_tool`, even for a call that Claude Code would run unasked.
    /// That request has no time limit, so the guards and the user are asked there.
    pub fn before_tool(&self, tool: &str, input: &Value) -> Value {
        let verdict = (!self.is_guarded(tool)).then(|| self.judge(tool, input));
        let (decision, reason) = match verdict {
            Some(Verdict::Allow) => ("allow", String::new()),
            Some(Verdict::Approve(_) | Verdict::Ask(_)) | None => ("ask", String::new()),
            Some(Verdict::Deny(reason)) => ("deny", reason),
        };
        json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": decision,
            "permissionDecisionReason": reason,
        } })
    }

    /// Answers the request `can_use_tool`.
    pub async fn decide(&self, call: ToolCall) -> Result<Value, Failure> {
        let (tool, mut input, mut is_approved) = (call.name.clone(), call.args.clone(), false);
        if self.is_guarded(&tool) {
            // The checklist is made from the model's arguments, so it would not show a rewrite.
            let can_rewrite = !native_tools::PLANNING.contains(&tool.as_str());
            let check = self.turn.check_tool_call(&NativeCall { call, can_rewrite }).await?;
            is_approved = check.approved;
            match check.args {
                _ if !check.allowed => return Ok(deny(&check.reason)),
                // Claude Code takes an empty object to mean the model's own arguments.
                Some(args) if args == json!({}) => {
                    return Ok(deny(&format!("`{tool}` was denied: a guard left no arguments.")));
                }
                Some(args) => input = self.with_absolute_paths(args),
                None => {}
            }
        }
        Ok(match self.judge(&tool, &input) {
            Verdict::Allow => allow(input),
            Verdict::Deny(reason) => deny(&reason),
            Verdict::Approve(_) if is_approved => allow(input),
            Verdict::Approve(request) => {
                let equivalent = native_tools::equivalent(&tool, &input);
                let approval = self.turn.request_approval_as(&request, &[equivalent]).await?;
                // The path is checked again, because a link may have changed meanwhile.
                match self.judge(&tool, &input) {
                    Verdict::Deny(reason) => deny(&reason),
                    _ if approval.approved => allow(input),
                    _ => deny(&approval.reason),
                }
            }
            Verdict::Ask(questions) => self.ask(questions, input).await?,
        })
    }

    /// A host tool is not guarded here, because the host does that when the call arrives.
    fn is_guarded(&self, tool: &str) -> bool {
        self.has_guards && self.native_tools.contains(&tool)
    }

    fn judge(&self, tool: &str, input: &Value) -> Verdict {
        if tool.starts_with(McpServer::TOOL_PREFIX) {
            // The host applies its own policy when the call arrives.
            Verdict::Allow
        } else if self.native_tools.contains(&tool) {
            native_tools::judge(&self.rules, tool, input)
        } else {
            Verdict::Deny(format!("`{tool}` is off in this turn."))
        }
    }

    /// The rules start a relative path in the workspace, but Claude Code would start it wherever
    /// its shell last was.
    fn with_absolute_paths(&self, mut args: Value) -> Value {
        for name in PATH_ARGUMENTS {
            if let Some(Value::String(path)) = args.get_mut(name) {
                *path = self.workspace.join(&*path).to_string_lossy().into_owned();
            }
        }
        args
    }

    async fn ask(&self, questions: Vec<Question>, mut input: Value) -> Result<Value, Failure> {
        let mut answers = self.turn.ask_user(&questions).await?;
        let given = questions
            .into_iter()
            .filter_map(|asked| Some((asked.question, Value::from(answers.remove(&asked.id)??))));
        let given: Map<_, _> = given.collect();
        if given.is_empty() {
            return Ok(deny("Nobody answered. Go on by your own judgement."));
        }
        input["answers"] = given.into();
        Ok(allow(input))
    }
}

fn allow(input: Value) -> Value {
    json!({ "behavior": "allow", "updatedInput": input })
}

fn deny(reason: &str) -> Value {
    json!({ "behavior": "deny", "message": reason })
}
