//! Runs the handlers of an agent's messages without the program.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;
use tackroom_plugin_api::agent::{McpOptions, McpServer};
use tackroom_plugin_api::process::IdleTimer;
use tackroom_plugin_api::{Attempt, Failure, PluginApi, Turn};

use crate::agent::Agent;
use crate::attempt::Context;
use crate::log::Log;
use crate::session::NativeSession;
use crate::stream::Stream;
use crate::template::{self, Variables};

static AGENTS: OnceLock<Vec<Agent>> = OnceLock::new();

/// Takes the place of the plugin's `register`, and must run before [`feed`].
pub fn register(api: &mut PluginApi) -> Result<(), Failure> {
    crate::config::agents(api).map(|agents| drop(AGENTS.set(agents)))
}

/// Handles `messages` as the updates of one turn, under each profile.
pub fn feed(attempt: &Attempt, turn: &Turn, messages: &[Value]) {
    for agent in AGENTS.get().expect("`register` has run") {
        let mcp = McpServer::new(attempt, turn, McpOptions::default());
        let context = Context { agent, attempt, turn, mcp };
        let mut stream = Stream::new(&context, IdleTimer::new(Duration::from_secs(60)));
        let mut session = NativeSession::new(attempt);
        for message in messages {
            let _ = stream.handle(message, &mut session);
            let _ = stream.calls.ask(&message["toolCall"]);
        }
        let _ = stream.calls.finish();
    }
}

/// Fills each message as a profile's template, with the first message's members as the values.
pub fn fill_templates(messages: &[Value]) {
    let variables = Variables::new(messages.first().cloned().unwrap_or_default(), [].into());
    let mut merged = Value::Null;
    for message in messages {
        template::merge(&mut merged, template::fill(message, &variables));
    }
}

/// Reads each line as one of an agent's log, under each profile.
pub fn read_log(input: &[u8]) {
    thread_local!(static LOGS: RefCell<Vec<Log>> = {
        let formats = AGENTS.get().into_iter().flatten().flat_map(|agent| &agent.profile.log);
        RefCell::new(formats.flat_map(|it| Log::new(it, "/nowhere".as_ref())).collect())
    });
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        LOGS.with_borrow_mut(|logs| logs.iter_mut().for_each(|log| drop(log.entry(line))));
        crate::error::quote(&String::from_utf8_lossy(line));
    }
}
