//! Step 3: what a harness is given for one attempt.

use std::sync::Arc;

use tackroom_plugin_api::{
    Attempt, HistoryQuery, NativeTools, Role, ToolDiagnostic, ToolPolicy, TurnHandle,
};

use super::client_calls::ClientCalls;
use super::context::TurnContext;
use super::grants::JournalGrants;
use super::handle::Handle;
use super::journal::{AttemptStart, Journal};
use super::requests::JournalingAsker;
use super::resolve::create_workspace;
use super::services::{ServiceInputs, Services};
use super::setup::Route;
use super::token_limits;
use crate::config::{ToolSearchMode, ToolsConfig};
use crate::models::plan::Plan;
use crate::tools::mcp::McpTools;
use crate::tools::search::{OfferedTools, SearchSettings};
use crate::tools::{Definition, Gateway, GatewaySetup, ToolSources, Toolbox};
use crate::types::ask::Asker;
use crate::types::registry::HarnessEntry;
use crate::types::{Entry, Error, Task};

/// What differs between the attempts of a turn, with the journal and the MCP tools that they share.
pub(super) struct AttemptInputs<'a> {
    pub journal: &'a Arc<dyn Journal>,
    pub mcp: &'a McpTools,
    pub route: &'a Route,
    pub harness: &'a HarnessEntry,
    /// The hooks' context, the user's prompt, and any steering that earlier attempts were given.
    pub prompt: &'a str,
    /// How many bytes of the prompt are that context.
    pub context_bytes: usize,
    /// How many models may be tried after this one.
    pub fallbacks: usize,
}

impl TurnContext {
    /// Starts the attempt in the journal, and gives its description and its services.
    pub(super) async fn prepare(
        self: &Arc<Self>,
        inputs: &AttemptInputs<'_>,
    ) -> Result<(Attempt, Arc<Services>), Error> {
        let AttemptInputs { journal, route, harness, .. } = *inputs;
        let model = route.model.reference.to_string();
        let start = Arc::clone(journal).start_attempt(&model, harness).await?;
        if self.has_own_workspace && !harness.info.ignores_workspace {
            create_workspace(&self.workspace)?;
        }

        let asker = JournalingAsker::for_turn(self, journal, &route.secrets);
        let handle = Arc::new(self.handle(Arc::clone(journal) as _, &model, route.secrets.clone()));
        let client_calls = ClientCalls::for_turn(self, journal, &route.secrets);
        let client_tools = client_calls.as_ref().map(ClientCalls::definitions).unwrap_or_default();
        let gateway = self.gateway(inputs, asker.clone(), &handle, &client_tools);
        let plan = Plan::new(&route.model, &harness.info.id);
        let mut attempt = self.describe(inputs, start, &gateway);
        if let Some(instructions) = self.workspace_instructions(inputs, &gateway).await {
            add_instructions(&mut attempt, &instructions);
        }
        let offered = self.offer_tools(&mut attempt, inputs, gateway.toolbox(), &plan).await;
        let is_clients =
            |it: &&ToolDiagnostic| client_tools.iter().any(|own| own.spec.name == it.tool);
        if let Some(ToolDiagnostic { tool, reason }) =
            offered.fitted.left_out.iter().find(is_clients)
        {
            return Err(Error::usage(format_args!(
                "{model} cannot take the tool {tool:?}: {reason}"
            )));
        }
        if attempt.tool_policy.native_tools && harness.info.native_tools != NativeTools::None {
            self.limit_native_tools(&mut attempt.tool_policy, inputs, &gateway).await;
        }
        let services = Services::new(ServiceInputs {
            control: Arc::clone(&self.control),
            journal: Arc::clone(journal),
            gateway,
            asker,
            client_calls,
            handle,
            secrets: route.secrets.clone(),
            run: self.run.clone(),
            model,
            harness: harness.clone(),
            plan,
            prices: route.model.prices_on(&harness.info.id).cloned(),
            offered,
            native_tools: attempt.tool_policy.native_tools,
            is_guarded: attempt.tool_policy.guarded,
            own_workspace: self.has_own_workspace.then(|| self.workspace.clone()),
            media_folder: self.setup.home.session_media(&self.session),
        });
        Ok((attempt, services))
    }

    fn gateway(
        &self,
        inputs: &AttemptInputs,
        asker: Option<Arc<dyn Asker>>,
        handle: &Arc<Handle>,
        client: &[Arc<Definition>],
    ) -> Arc<Gateway> {
        let (route, journal) = (inputs.route, Arc::clone(inputs.journal));
        let no_tools = (!self.has_tools())
            .then(|| ToolsConfig { allow: Some(Vec::new()), ..ToolsConfig::default() });
        let toolbox = self.setup.toolboxes.get(ToolSources {
            registry: &route.registry,
            mcp: &inputs.mcp.tools,
            client,
            config: no_tools.as_ref().unwrap_or(&self.agent.tools),
            sandbox: &self.agent.sandbox,
        });
        Gateway::new(GatewaySetup {
            registry: &route.registry,
            toolbox,
            runtime: &route.selection.harness,
            session: self.session.as_str(),
            agent: &self.agent.id,
            run: &self.run,
            workspace: self.workspace.clone(),
            sandbox: &self.agent.sandbox,
            home: &self.setup.home,
            protected: self.setup.protected_paths(),
            asker,
            pre_approval: token_limits::pre_approval(&self.request),
            grants: Arc::new(JournalGrants(Arc::clone(&journal))),
            secrets: route.secrets.clone(),
            context_window: route.model.context_window,
            limits: &self.setup.limits,
            turn: TurnHandle::new(Arc::clone(handle) as _),
            record_rewrite: Box::new(move |rewrite| journal.append(Entry::ToolRewritten(rewrite))),
        })
    }

    pub(super) fn has_tools(&self) -> bool {
        self.task != Task::SideCompletion && !self.request.without_tools
    }

    fn describe(&self, inputs: &AttemptInputs, start: AttemptStart, gateway: &Gateway) -> Attempt {
        let (Self { request, agent, .. }, model) = (self, &inputs.route.model);
        let instructions =
            [agent.instructions.as_str(), request.instructions.as_deref().unwrap_or_default()];
        let instructions: Vec<_> = instructions.into_iter().filter(|it| !it.is_empty()).collect();
        Attempt {
            prompt: inputs.prompt.to_owned(),
            images: request.images.clone(),
            instructions: instructions.join("\n\n"),
            provider: model.reference.provider.clone(),
            model: model.reference.model.clone(),
            session: self.session.to_string(),
            run: self.run.clone(),
            workspace: self.workspace.clone(),
            agent: agent.id.clone(),
            endpoint: model.endpoint.clone(),
            api_key: model.api_key.clone(),
            api_key_is_ambient: model.api_key_is_ambient,
            thinking: request.thinking.or(agent.thinking).and_then(|it| model.fit_thinking(it)),
            can_think: model.reasoning == Some(true),
            context_window: model.context_window,
            // A caller's limit is sent in any case, and must then stay within the model's.
            max_tokens: model.max_tokens.filter(|_| {
                model.sends_max_tokens_on(&inputs.route.selection.harness)
                    || request.sampling.max_tokens.is_some()
            }),
            sampling: request.sampling.clone(),
            sandbox: agent.sandbox.mode,
            tools: Vec::new(),
            tool_policy: ToolPolicy {
                native_tools: inputs.route.restriction.is_none(),
                pre_approved: gateway.is_pre_approved(),
                guarded: !inputs.route.registry.guards.is_empty(),
                ..ToolPolicy::default()
            },
            deadline_ms: self.started_ms + (self.timeout + self.wait_timeout()).as_millis() as u64,
            wait_ms: self.wait_timeout().saturating_sub(self.control.clock.waited()).as_millis()
                as u64,
            fallbacks: inputs.fallbacks as u32,
            binding: start.binding,
            history_cursor: start.history_cursor,
            context_bytes: inputs.context_bytes,
            is_side_completion: self.task == Task::SideCompletion,
        }
    }

    /// The workspace's `AGENTS.md` or `CLAUDE.md`, unless the harness reads that itself.
    async fn workspace_instructions(
        &self,
        inputs: &AttemptInputs<'_>,
        gateway: &Gateway,
    ) -> Option<String> {
        let is_wanted = self.agent.workspace_instructions
            && self.task != Task::SideCompletion
            && !inputs.harness.info.reads_workspace_instructions
            && (!self.has_own_workspace || self.workspace.exists());
        let reading = is_wanted.then(|| gateway.workspace_instructions())?;
        let read = self.control.unless_stopped(reading).await.ok()?;
        read.map_err(|text| inputs.journal.append(Entry::Notice { text })).ok()?
    }

    /// Gives the attempt the tools that its model is shown, with the instructions on them. It logs
    /// the tools that are left out.
    async fn offer_tools(
        &self,
        attempt: &mut Attempt,
        AttemptInputs { journal, mcp, .. }: &AttemptInputs<'_>,
        toolbox: &Toolbox,
        plan: &Plan,
    ) -> OfferedTools {
        let mut search = SearchSettings::new(&self.agent);
        search.mode.take_if(|_| !self.has_tools());
        // In directory mode the prompt decides which tools are shown. A native thread is seeded
        // again whenever its tools change, so it keeps the tools of the session's first prompt.
        let keeps_tools =
            search.mode == Some(ToolSearchMode::Directory) && attempt.binding.is_some();
        let first = if keeps_tools { first_prompt(journal).await } else { None };
        let prompt = first.as_ref().unwrap_or(&attempt.prompt);
        let worker = self.setup.plugins.worker_program();
        let (offered, visible) = OfferedTools::new(toolbox, plan, search, prompt, worker);
        for left_out in &offered.fitted.left_out {
            log_left_out(left_out, toolbox.source(&left_out.tool));
        }
        attempt.tools = visible.tools;
        let of_servers = mcp.instructions(attempt.context_window, |source| {
            toolbox.tools().any(|(tool, denied)| {
                tool.source.as_deref() == Some(source)
                    && denied.is_none()
                    && offered.fitted.left_out.iter().all(|it| it.tool != tool.spec.name)
            })
        });
        [of_servers, visible.directory].iter().for_each(|part| add_instructions(attempt, part));
        offered
    }

    /// Tells a harness what its own tools may read, change and reach.
    async fn limit_native_tools(
        &self,
        policy: &mut ToolPolicy,
        inputs: &AttemptInputs<'_>,
        gateway: &Gateway,
    ) {
        let (workspace, mut limited) = (Arc::clone(gateway.workspace()), std::mem::take(policy));
        let has_own_sandbox = inputs.harness.info.has_own_sandbox;
        let limit = move |_: &_| {
            workspace.limit_native_tools(&mut limited, has_own_sandbox);
            limited
        };
        *policy = self.setup.blocking(limit).await;
        policy.key_digests = inputs.route.secrets.digests();
        policy.keys_on_disk |= self.setup.has_keys_on_disk();
    }
}

fn add_instructions(Attempt { instructions, .. }: &mut Attempt, part: &str) {
    if !instructions.is_empty() && !part.is_empty() {
        instructions.push_str("\n\n");
    }
    instructions.push_str(part);
}

/// If the store cannot be read, the turn fails later, where the history itself is needed.
async fn first_prompt(journal: &Arc<dyn Journal>) -> Option<String> {
    let query = HistoryQuery { raw: true, ..HistoryQuery::default() };
    let messages = Arc::clone(journal).history(query, String::new()).await.ok()?.messages;
    messages.into_iter().find(|message| message.role == Role::User).map(|first| first.text)
}

pub(super) fn log_left_out(ToolDiagnostic { tool, reason }: &ToolDiagnostic, plugin: Option<&str>) {
    tracing::warn!(target: "tools", tool, plugin, "a tool is left out: {reason}");
}
