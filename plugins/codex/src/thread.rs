//! Starts, resumes, catches up and deletes a session's native thread.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tackroom_plugin_api::agent::unseen_messages;
use tackroom_plugin_api::{Attempt, Failure, Turn, tokio, tracing};

use crate::app_server::{AppServer, AppServers};
use crate::error::Error;
use crate::messages::{ThreadInfo, WithThread};
use crate::native_tools::NativeToolMode;
use crate::{host_tools, seed, settings};

/// How many replaced threads a binding remembers while they cannot be deleted.
const MAX_REPLACED_THREADS: usize = 16;

/// The data of a binding. Stores hold it under these field names, so they must not change.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Thread {
    pub thread_id: String,
    /// The last run that Codex finished on the thread. It is absent while a turn is under way, and
    /// a thread without it is never resumed.
    pub run: Option<String>,
    /// Codex's count of the thread's tokens. A usage report with the same count is a repeat.
    pub tokens: u64,
    /// Whether the thread was ever given a thinking level.
    pub had_effort: bool,
    fingerprint: String,
    /// A digest of the instructions that the thread last got, timestamps included.
    instructions: String,
    /// Earlier threads of the session that have not been deleted yet.
    replaced: Vec<String>,
}

impl Thread {
    pub fn from_binding(data: &Value) -> Option<Self> {
        Self::deserialize(data).ok().filter(|thread| !thread.thread_id.is_empty())
    }

    /// Loads the session's thread into the app-server, or starts a new one, and brings it up to
    /// date.
    pub async fn open(
        servers: &AppServers,
        server: &AppServer,
        attempt: &Attempt,
        tools: &NativeToolMode,
        turn: &Turn,
    ) -> Result<Self, Failure> {
        let bound = attempt.binding.as_ref().and_then(|binding| Self::from_binding(&binding.data));
        let fingerprint = seed::fingerprint(attempt, tools);
        if let Some(mut thread) = bound.clone().filter(|it| it.fingerprint == fingerprint)
            && thread.resume(servers, server, attempt, tools).await?
        {
            thread.delete_replaced(servers).await;
            thread.catch_up(server, attempt, turn, true).await?;
            return Ok(thread);
        }

        let mut params = settings::for_thread(server, &servers.program, attempt, tools).await?;
        params["dynamicTools"] = host_tools::specs(attempt).into();
        if !attempt.instructions.is_empty() {
            params["developerInstructions"] = attempt.instructions.as_str().into();
        }
        if tools.is_off() {
            params["environments"] = json!([]);
        }
        let WithThread { thread: started } = server.connection.call("thread/start", params).await?;
        let mut thread = Self {
            thread_id: started.id.clone(),
            fingerprint,
            instructions: seed::digest(&attempt.instructions),
            replaced: bound.iter().flat_map(Self::ids).cloned().collect(),
            ..Self::default()
        };
        thread.record_load(server, started, attempt, tools);
        // From now on a reset can find the new thread and the old ones, even after a crash.
        thread.save(turn).await?;
        thread.delete_replaced(servers).await;
        thread.catch_up(server, attempt, turn, false).await?;
        Ok(thread)
    }

    /// This thread and those that it replaced.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        [&self.thread_id].into_iter().chain(&self.replaced)
    }

    pub fn save(&self, turn: &Turn) -> impl Future<Output = Result<(), Failure>> + use<> {
        turn.save_binding(&json!(self))
    }

    /// Loads the thread as its last run left it, and returns whether that was possible.
    async fn resume(
        &self,
        servers: &AppServers,
        server: &AppServer,
        attempt: &Attempt,
        tools: &NativeToolMode,
    ) -> Result<bool, Error> {
        let Some(run) = &self.run else { return Ok(false) };
        let connection = &server.connection;
        match connection.loaded_thread(&self.thread_id) {
            // Another process has written to the thread's file, so the copy in memory is stale.
            Some(loaded) if loaded.last_run != *run => return Ok(false),
            Some(loaded)
                if loaded.profile == tools.profile_name()
                    && loaded.context_window == attempt.context_window =>
            {
                return Ok(true);
            }
            // Early versions never load a thread again while they run.
            Some(_) if !server.is_recent() => return Ok(false),
            // Codex takes a new permission profile and new limits only when it loads a thread.
            Some(_) => {
                let params = json!({ "threadId": self.thread_id });
                connection.request("thread/unsubscribe", params).await?;
                connection.forget_thread(&self.thread_id);
            }
            None => {}
        }
        let mut params = settings::for_thread(server, &servers.program, attempt, tools).await?;
        params["threadId"] = self.thread_id.as_str().into();
        params["excludeTurns"] = true.into();
        match connection.call::<WithThread>("thread/resume", params).await {
            // The thread is gone, damaged or locked. Codex gives one error code for all three.
            Err(refusal @ Error::Refused { .. }) => {
                tracing::debug!(thread = self.thread_id, "seeding a new thread: {refusal}");
                Ok(false)
            }
            resumed => {
                self.record_load(server, resumed?.thread, attempt, tools);
                Ok(true)
            }
        }
    }

    fn record_load(
        &self,
        server: &AppServer,
        info: ThreadInfo,
        attempt: &Attempt,
        tools: &NativeToolMode,
    ) {
        server.connection.update_thread(&self.thread_id, |loaded| {
            (loaded.profile, loaded.rollout) = (tools.profile_name(), info.path);
            loaded.context_window = attempt.context_window;
        });
    }

    /// Adds the messages that the thread has not seen, and any new timestamps in the instructions.
    async fn catch_up(
        &mut self,
        server: &AppServer,
        attempt: &Attempt,
        turn: &Turn,
        is_resumed: bool,
    ) -> Result<(), Failure> {
        let unseen = unseen_messages(attempt, turn, is_resumed).await?;
        let mut items = seed::items(&unseen, &host_tools::names(attempt));
        let instructions = seed::digest(&attempt.instructions);
        if instructions != self.instructions {
            self.instructions = instructions;
            items.push(seed::new_timestamps(&attempt.instructions));
        }
        if !items.is_empty() {
            let params = json!({ "threadId": self.thread_id, "items": items });
            server.connection.request("thread/inject_items", params).await?;
        }
        Ok(())
    }

    async fn delete_replaced(&mut self, servers: &AppServers) {
        for old in std::mem::take(&mut self.replaced) {
            if old != self.thread_id
                && let Err(failure) = delete(servers, &old).await
            {
                tracing::debug!(thread = old, "a replaced thread stays for now: {failure}");
                self.replaced.push(old);
            }
        }
        self.replaced.truncate(MAX_REPLACED_THREADS);
    }
}

/// Removes a thread from Codex's files. It succeeds if the thread is already gone.
pub async fn delete(servers: &AppServers, id: &str) -> Result<(), Failure> {
    let server = servers.for_thread(id).await?;
    let connection = &server.connection;
    connection.forget_thread(id);
    let params = json!({ "threadId": id });
    let refusal = match connection.request("thread/delete", params.clone()).await {
        Err(refusal @ Error::Refused { .. }) => refusal,
        deleted => return Ok(deleted.map(drop)?),
    };
    // Early versions can only archive a thread, which closes it and moves its file. No version can
    // delete or archive a thread that another process has open.
    drop(connection.request("thread/archive", params.clone()).await);
    let found: WithThread = match connection.call("thread/read", params).await {
        Err(Error::Refused { .. }) => return Ok(()),
        found => found?,
    };
    // Without its file, Codex could never remove the thread's messages from its databases.
    if server.is_recent() {
        let why = format_args!("another process probably has the thread open ({refusal})");
        return Err(Failure::harness(why));
    }
    match tokio::fs::remove_file(found.thread.path.ok_or(refusal)?).await {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
