//! Follows the tool calls that an agent reports, and tells its own tools from the host's.
//!
//! An agent reports a call of a host tool like any other. The host has recorded that call already,
//! when it came over MCP, so only the agent's own calls become events.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tackroom_plugin_api::agent::{McpServer, parse};
use tackroom_plugin_api::process::{IdleTimer, Pending};
use tackroom_plugin_api::{Event, NativeTools, ToolCall, ToolResult, Turn};

use crate::acp::{self, ToolCallStatus as Status};
use crate::attempt::Context;
use crate::error::{Error, quote};
use crate::exchange::MAX_OPEN;
use crate::profile::Tools;
use crate::{stream, template};

/// How agents without a profile are known to name the host's tool `*`.
const HOST_NAMES: [&str; 8] = [
    "mcp__tackroom__*",
    "mcp_tackroom_*",
    "mcp.tackroom.*",
    "tackroom_*",
    "tackroom__*",
    "tackroom.*",
    "tackroom: *",
    "* (tackroom MCP Server)",
];

pub struct Calls<'a> {
    turn: &'a Turn,
    rules: Option<&'a Tools>,
    allows_native: bool,
    is_guarded: bool,
    /// The host's tools, under the names that the agent knows.
    host_tools: Vec<String>,
    idle: IdleTimer,
    open: HashMap<acp::ToolCallId, Call>,
    ended: HashSet<acp::ToolCallId>,
    /// The host tools that were called over MCP, less those that a report has been matched with.
    unmatched: Vec<String>,
}

struct Call {
    report: acp::ToolCall,
    /// The tool's name, or the title of the first report.
    name: String,
    owner: Owner,
    /// It is present once the host has been told of the call, and pauses the idle timer.
    announced: Option<Pending>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Host,
    Planning,
    /// Its title mentions a host tool. It is the host's if that tool is called before it ends.
    Unsure,
    Agent,
}

/// What a permission request is about.
pub enum Asked {
    /// The host checks the call itself, or the call touches nothing.
    Harmless,
    /// A call of the agent's own tool, with all that it has reported of the call.
    Native(String, Box<acp::ToolCall>),
}

impl<'a> Calls<'a> {
    pub fn new(Context { agent, attempt, turn, .. }: &Context<'a>, idle: IdleTimer) -> Self {
        let names = McpServer::tool_names(&attempt.tools);
        Self {
            turn,
            rules: agent.profile.tools.as_ref(),
            allows_native: agent.native_tools == NativeTools::Always,
            is_guarded: attempt.tool_policy.guarded,
            host_tools: attempt.tools.iter().map(|it| names.for_agent(&it.name).into()).collect(),
            idle,
            open: HashMap::new(),
            ended: HashSet::new(),
            unmatched: Vec::new(),
        }
    }

    /// Whether the agent is known to report its calls, and has yet to report this one.
    pub fn awaits_report(&self, tool: &str) -> bool {
        let reports =
            self.open.values().filter(|it| it.owner == Owner::Host && mentions(&it.name, tool));
        self.rules.is_some()
            && reports.count() <= self.unmatched.iter().filter(|it| *it == tool).count()
    }

    pub fn note_host_call(&mut self, tool: &str) {
        self.unmatched.push(tool.to_owned());
    }

    /// Takes a `tool_call` or a `tool_call_update`, and says whether the host has recorded a result.
    pub fn report(&mut self, update: &Value) -> Result<bool, Error> {
        let starts = update["sessionUpdate"] == "tool_call";
        let Some(mut call) = self.merge(update, starts)? else { return Ok(false) };
        let is_native = call.owner == Owner::Agent;
        match call.report.status {
            Status::Completed | Status::Failed => return self.end(call),
            // Some agents also report a call that they go on to refuse.
            _ if is_native && !self.allows_native && self.refusals().is_empty() => {
                return Err(call.forbidden());
            }
            Status::InProgress if is_native && self.allows_native => self.announce(&mut call),
            _ => {}
        }
        self.keep(call).map(|()| false)
    }

    /// Takes the call in a permission request, which may have nothing but its id.
    pub fn ask(&mut self, update: &Value) -> Result<Asked, Error> {
        let Some(mut call) = self.merge(update, true)? else { unreachable!("it starts a call") };
        // The first report may have lacked the kind, which now shows that a model chose the title.
        let has_own_kind = self.allows_native && call.report.kind != acp::ToolKind::Other;
        if self.is_guarded && has_own_kind && call.owner == Owner::Host {
            call.owner = Owner::Unsure;
        }
        let asked = match call.owner {
            Owner::Host | Owner::Planning => Asked::Harmless,
            _ if !self.allows_native => return Err(call.forbidden()),
            owner => {
                if owner == Owner::Agent {
                    self.announce(&mut call);
                }
                Asked::Native(call.tool(), Box::new(call.report.clone()))
            }
        };
        self.keep(call).map(|()| asked)
    }

    /// Judges the calls that the agent has left open at the end of its turn.
    pub fn finish(&mut self) -> Result<(), Error> {
        for (_, mut call) in std::mem::take(&mut self.open) {
            match self.is_native(&call) {
                true if self.allows_native => self.announce(&mut call),
                true => return Err(call.forbidden()),
                false => {}
            }
        }
        Ok(())
    }

    /// Removes the call from the open ones, with the update applied. There is none if the update
    /// is about a call that has ended.
    fn merge(&mut self, update: &Value, may_start: bool) -> Result<Option<Call>, Error> {
        let acp::ToolCallUpdate { tool_call_id: id, fields, .. } = parse("tool_call", update)?;
        let mut call = match self.open.remove(&id) {
            Some(call) => call,
            None if may_start || !self.ended.contains(&id) => {
                let named = self.rules.and_then(|rules| update.pointer(&rules.name_at)?.as_str());
                let name = named.or(fields.name.as_deref()).or(fields.title.as_deref());
                if name.is_none() && !may_start {
                    return Ok(None);
                }
                let name = name.unwrap_or(&id.0).to_owned();
                let owner = self.owner(&name, fields.kind.unwrap_or_default());
                Call { report: acp::ToolCall::new(id, ""), name, owner, announced: None }
            }
            None => return Ok(None),
        };
        call.report.update(fields);
        Ok(Some(call))
    }

    fn keep(&mut self, call: Call) -> Result<(), Error> {
        self.open.insert(call.report.tool_call_id.clone(), call);
        if self.open.len() > MAX_OPEN {
            return Err(Error::Flood(MAX_OPEN, "tool calls at once"));
        }
        Ok(())
    }

    fn refusals(&self) -> &[String] {
        self.rules.map_or(&[], |rules| &rules.refusals)
    }

    fn owner(&self, name: &str, kind: acp::ToolKind) -> Owner {
        // The title of a command or an edit is its command line or its file, which a model chooses.
        let is_trusted = !self.allows_native || kind == acp::ToolKind::Other;
        let is_host_name = |format: &&str| {
            let (before, after) = format.split_once('*').unwrap_or_default();
            let tool = name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
            tool.is_some_and(|tool| self.host_tools.iter().any(|known| known == tool))
        };
        match self.rules {
            Some(rules) if name.starts_with(&rules.host_prefix) => Owner::Host,
            Some(rules) if rules.planning.as_deref() == name.split("__").next() => Owner::Planning,
            None if is_trusted && HOST_NAMES.iter().any(is_host_name) => Owner::Host,
            None if self.host_tools.iter().any(|tool| mentions(name, tool)) => Owner::Unsure,
            _ => Owner::Agent,
        }
    }

    /// Whether a call that is over was the agent's own. If not, it uses up its MCP call.
    fn is_native(&mut self, call: &Call) -> bool {
        let mentioned =
            self.unmatched.iter().enumerate().filter(|(_, it)| mentions(&call.name, it));
        let matched = mentioned.max_by_key(|(_, tool)| tool.len()).map(|(index, _)| index);
        match (call.owner, matched) {
            (Owner::Host | Owner::Unsure, Some(index)) => {
                self.unmatched.remove(index);
                false
            }
            (Owner::Host, None) => self.allows_native && call.report.status == Status::Completed,
            (owner, _) => matches!(owner, Owner::Agent | Owner::Unsure),
        }
    }

    fn end(&mut self, mut call: Call) -> Result<bool, Error> {
        let id = call.report.tool_call_id.clone();
        self.ended.insert(id.clone());
        let is_error = call.report.status == Status::Failed;
        if !self.is_native(&call) {
            let pointer = self.rules.and_then(|rules| rules.plan_at.as_ref());
            let entries = pointer.and_then(|at| call.report.raw_input.as_ref()?.pointer(at));
            if let (Owner::Planning, false, Some(entries)) = (call.owner, is_error, entries) {
                self.turn.emit(stream::plan(entries)?);
            }
            return Ok(false);
        }
        let text = output(&call.report);
        if self.allows_native {
            self.announce(&mut call);
            let result = ToolResult { is_error, ..ToolResult::text(text) };
            self.turn.emit(Event::ToolEnd { id: id.to_string(), result });
            return Ok(true);
        }
        let is_refusal = |start: &String| text.starts_with(&start.replace('*', &call.name));
        let never_ran = is_error && self.refusals().iter().any(is_refusal);
        if never_ran { Ok(false) } else { Err(call.forbidden()) }
    }

    fn announce(&self, call: &mut Call) {
        if call.announced.is_none() {
            let acp::ToolCall { tool_call_id, title, raw_input, .. } = &call.report;
            let input = raw_input.clone().filter(Value::is_object);
            let args = input.unwrap_or_else(|| json!({ "title": title }));
            let id = tool_call_id.to_string();
            self.turn.emit(Event::ToolStart(ToolCall { id, name: call.tool(), args }));
            call.announced = Some(self.idle.pending());
        }
    }
}

impl Call {
    /// A name for the transcript. A title is a sentence or a command line, so the kind stands in.
    fn tool(&self) -> String {
        let is_name = |text: &str| {
            (1..=64).contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        };
        if is_name(&self.name) {
            self.name.clone()
        } else {
            template::text_of(&json!(self.report.kind))
        }
    }

    fn forbidden(&self) -> Error {
        Error::ForbiddenTool(quote(&self.name))
    }
}

/// Whether a title has the tool's name, with no letter or digit next to it.
fn mentions(title: &str, tool: &str) -> bool {
    let (title, tool) = (title.to_lowercase(), tool.to_lowercase());
    title.match_indices(&tool).any(|(at, _)| {
        !title[..at].ends_with(char::is_alphanumeric)
            && !title[at + tool.len()..].starts_with(char::is_alphanumeric)
    })
}

/// What a call shows of itself: its text and its diffs, or else its raw output.
pub fn output(call: &acp::ToolCall) -> String {
    let parts = call.content.iter().filter_map(|part| match part {
        acp::ToolCallContent::Content(part) => Some(stream::text_of(&part.content).to_owned()),
        acp::ToolCallContent::Diff(acp::Diff { path, old_text, new_text, .. }) => {
            let old = old_text.as_deref().unwrap_or_default();
            let hunks = tackroom_plugin_api::diff::unified(old, new_text);
            Some(format!("change {}\n{hunks}", path.display()))
        }
        _ => None,
    });
    match Vec::from_iter(parts).join("\n") {
        text if text.is_empty() => {
            call.raw_output.as_ref().map(template::text_of).unwrap_or_default()
        }
        text => text,
    }
}
