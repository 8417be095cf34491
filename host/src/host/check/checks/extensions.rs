//! Checks of middleware, tools and hooks.

use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::{Value, json};
use tackroom_abi::TACKROOM_UNCHANGED;
use tackroom_plugin_api::{
    AgentEnd, Failure, Media, Message, Role, ToolInvocation, TurnError, TurnStatus,
};

use crate::host::check::Job;
use crate::host::check::mock_turn::{MockTurn, Scenario};
use crate::host::check::subject::{
    CALL_LIMIT, Pending, Step, Subject, cannot_run, check_not_mixed, check_status, each, fail,
    large, marker, no_evidence, non_ascii, to_json,
};
use crate::plugins::abi::{Function, OwnedArguments};
use crate::tools::Definition;
use crate::types::registry::BUILTIN;

/// A tool result with the data that filters commonly mask, so that their replacing code runs too.
const SAMPLE: &str =
    "total 8\nuser=ann@example.com card=4111111111111111\npassword=hunter2hunter2\n";

/// One middleware, with a tool and a runtime that it is for.
struct Filter {
    subject: Subject,
    index: usize,
    tool: String,
    runtime: String,
}

impl Filter {
    fn begin(&self, text: &str, json: &str, media: Vec<Media>) -> Pending {
        let texts = [&self.tool, &self.runtime, "check", "run", "call", "{}", text, json];
        let arguments = OwnedArguments { texts: texts.map(str::to_owned).into(), media };
        self.subject.call_with(Function::Transform, self.index, arguments, None).1
    }

    fn run(&self, text: &str, json: &str) -> Step<Result<String, Failure>> {
        replacement(self.begin(text, json, Vec::new()))
    }
}

/// The new text, which is empty if the result stays as it is.
fn replacement(call: Pending) -> Step<Result<String, Failure>> {
    let reply = call.wait("`transform`", CALL_LIMIT)?;
    if reply.status == TACKROOM_UNCHANGED {
        return Ok(Ok(String::new()));
    }
    match check_status("`transform`", reply)? {
        Ok(reply) => Ok(Ok(reply.into_tool_result()?.text)),
        Err(failure) => Ok(Err(failure)),
    }
}

fn on_filters(subject: Subject, check: impl Fn(&Filter) -> Step) -> Step {
    let runtimes = subject.job.manifest()?.contracts.middleware;
    let runtime = runtimes.iter().find(|id| *id != "*").map_or(BUILTIN, String::as_str);
    let all = subject.plugin.registrations.middleware.iter().enumerate();
    each(all, "it registers no middleware", |(index, info)| {
        let tool =
            info.tools.first().map_or("read".to_owned(), |glob| glob.replace(['*', '?'], "x"));
        check(&Filter { subject, index, tool, runtime: runtime.to_owned() })
    })
}

pub fn filter_once(subject: Subject) -> Step {
    on_filters(subject, |filter| match filter.run(SAMPLE, "")? {
        Ok(_) => Ok(()),
        Err(failure) => cannot_run(format_args!("it fails on an ordinary result: {failure}")),
    })
}

pub fn verdict(job: &'static Job) -> Step {
    filter_once(job.start()?)
}

/// Middleware may fail on these inputs without breaking a rule. The model then gets an error
/// result.
pub fn input(job: &'static Job) -> Step {
    on_filters(job.start()?, |filter| {
        let failed = json!({ "isError": true, "details": { "exitCode": 1, "text": SAMPLE } });
        let files = [super::attempts::pixel(), vec![Media::new("text/plain", Vec::new())]].concat();
        for text in [String::new(), large(), non_ascii(0), non_ascii(1), format!("a\0{SAMPLE}")] {
            drop(filter.run(&text, "")?);
        }
        replacement(filter.begin(SAMPLE, &failed.to_string(), files)).map(drop)
    })
}

pub fn unknown_fields(job: &'static Job) -> Step {
    on_filters(job.start()?, |filter| {
        let fields = json!({ "isError": false, "details": { "lines": 3 } });
        let [old, new] =
            [false, true].map(|it| filter.run(SAMPLE, &to_json(&fields, it).to_string()));
        match (old?, new?) {
            (Err(failure), _) => {
                no_evidence(format_args!("it fails on a result with details: {failure}"))
            }
            (_, Err(failure)) => fail(format_args!("unknown fields made it fail: {failure}")),
            _ => Ok(()),
        }
    })
}

pub fn concurrent(job: &'static Job) -> Step {
    const COUNT: usize = 8;
    on_filters(job.start()?, |filter| {
        let begin = |index| filter.begin(&format!("{}\n{SAMPLE}", marker(index)), "", Vec::new());
        let all: [_; COUNT] = std::array::from_fn(begin);
        all.into_iter().enumerate().try_for_each(|(index, call)| match replacement(call)? {
            Ok(text) => check_not_mixed("a result", &text, index, COUNT),
            Err(failure) => fail(format_args!("it failed beside other calls: {failure}")),
        })
    })
}

pub fn validator(schema: &Value) -> Result<Validator, ValidationError<'static>> {
    jsonschema::options().offline().build(schema)
}

/// Checks a tool's schema as the host does. A `pattern` that the host cannot compile is allowed.
fn check_tool_schema(schema: &Value) -> Result<(), String> {
    Definition::check_schema(schema)?;
    match validator(schema) {
        Err(error) if matches!(error.kind(), ValidationErrorKind::Referencing(_)) => {
            Err(format!("its schema is invalid: {error}"))
        }
        _ => Ok(()),
    }
}

pub fn tool_schemas(job: &'static Job) -> Step {
    each(job.start()?.plugin.registry()?.tools, "it registers no tool", |tool| {
        check_tool_schema(&tool.spec.input_schema).or_else(|problem| {
            fail(format_args!("the tool {:?} cannot be used: {problem}", tool.spec.name))
        })
    })
}

/// The first of a schema's `examples` that fits it, or else `{}` if that does.
fn example_arguments(schema: &Value) -> Option<Value> {
    let mut examples = schema["examples"].as_array().into_iter().flatten().cloned();
    match validator(schema) {
        Ok(validator) => examples.chain([json!({})]).find(|it| validator.is_valid(it)),
        // The schema has a pattern that only the tool can read, so trust its author's example.
        Err(_) => examples.next().or_else(|| schema["required"][0].is_null().then(|| json!({}))),
    }
}

pub fn tool_calls(job: &'static Job) -> Step {
    call_tools(job.start()?, &MockTurn::new(Scenario::Ordinary, None))
}

/// Calls read-only tools alone, because another tool could make changes outside the scratch folder.
pub fn call_tools(subject: Subject, turn: &Arc<MockTurn>) -> Step {
    let job = subject.job;
    let tools = subject.plugin.registry()?.tools.into_iter().map(|tool| tool.spec).enumerate();
    each(tools.filter(|(_, spec)| spec.read_only), "it has no read-only tool", |(index, spec)| {
        if check_tool_schema(&spec.input_schema).is_err() {
            return cannot_run("the check `tool-schemas` failed");
        }
        let Some(args) = example_arguments(&spec.input_schema) else {
            return no_evidence(format_args!(
                "the schema of {:?} has no `examples` to call it with",
                spec.name
            ));
        };
        let call = ToolInvocation {
            call_id: "call".to_owned(),
            session: "check".to_owned(),
            run: "run".to_owned(),
            workspace: job.workspace(),
            args,
            ..ToolInvocation::default()
        };
        let (what, json) = (format!("the tool {:?}", spec.name), to_json(&call, true).to_string());
        let arguments = OwnedArguments::texts_only([call.args.to_string(), json]);
        let (_, call) = subject.call_with(Function::Execute, index, arguments, Some(turn));
        if let Ok(reply) = check_status(&what, call.wait(&what, job.patience)?)? {
            reply.into_tool_result()?;
        }
        Ok(())
    })
}

pub fn end_turns(subject: Subject, turn: &Arc<MockTurn>) -> Step {
    let text = non_ascii(0);
    let answered = AgentEnd {
        session: "check".to_owned(),
        run: "run".to_owned(),
        agent: "check".to_owned(),
        model: "check/check".to_owned(),
        harness: BUILTIN.to_owned(),
        status: TurnStatus::Ok,
        messages: vec![Message::new(Role::User, "Hello"), Message::new(Role::Assistant, &text)],
        text,
        ..AgentEnd::default()
    };
    let failed = AgentEnd {
        status: TurnStatus::Failed,
        error: Some(TurnError {
            code: "auth".to_owned(),
            message: "no key".to_owned(),
            retry_after_ms: None,
        }),
        text: String::new(),
        messages: answered.messages[..1].to_vec(),
        ..answered.clone()
    };
    each(0..subject.plugin.registrations.end_hooks, "it has no `agent_end` hook", |index| {
        [to_json(&answered, false), to_json(&failed, true)].iter().try_for_each(|end| {
            let arguments = OwnedArguments::texts_only([end.to_string()]);
            let (_, call) = subject.call_with(Function::AgentEnd, index, arguments, Some(turn));
            check_status("`agent_end`", call.wait("`agent_end`", CALL_LIMIT)?).map(drop)
        })
    })
}

pub fn agent_end(job: &'static Job) -> Step {
    end_turns(job.start()?, &MockTurn::new(Scenario::Ordinary, None))
}
