//! The kinds of tools: how each reads its arguments, describes a call and runs it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt as _;
use serde_json::Value;
use tackroom_plugin_api::{
    EquivalentCall, Failure, SandboxMode, Tool, ToolInvocation, ToolResult, ToolSpec,
};

use super::approval::Unconfined;
use super::arguments::{self, Schema};
use super::exec::{self, ExecCall};
use super::files::{
    ApprovedChange, CallContext, FileCall, FileTool, Output, PathFilter, SearchCall, SearchTool,
};
use super::message::{self, MessageCall};
use crate::config::SandboxSettings;

/// The implementation behind a tool's name.
pub(super) enum ToolKind {
    File(FileTool),
    Search(SearchTool),
    Exec(SandboxMode),
    Message,
    Plugin(Arc<dyn Tool>, Schema),
}

/// A call whose arguments are valid.
pub(super) enum ParsedCall {
    File(FileCall),
    Search(SearchCall),
    Exec(Arc<ExecCall>),
    Message(MessageCall),
    Plugin(Arc<dyn Tool>),
}

/// What a call would do, for the person who approves it.
#[derive(Default)]
pub(super) struct DryRun {
    /// `None` if the arguments alone describe the call.
    pub(super) summary: Option<String>,
    pub(super) change: Option<ApprovedChange>,
}

impl ToolKind {
    /// The host's own tools.
    pub(super) fn own(sandbox: &SandboxSettings) -> Vec<(ToolSpec, Self)> {
        let files = FileTool::ALL.map(|tool| (tool.spec(), Self::File(tool)));
        let others =
            [(exec::spec(sandbox), Self::Exec(sandbox.mode)), (message::spec(), Self::Message)];
        let searches = SearchTool::ALL.map(|tool| (tool.spec(), Self::Search(tool)));
        files.into_iter().chain(searches).chain(others).collect()
    }

    /// Checks the arguments; the error is for the model.
    pub(super) fn parse(&self, spec: &ToolSpec, args: &Value) -> Result<ParsedCall, String> {
        let parsed = match self {
            Self::File(tool) => tool.parse(args).map(ParsedCall::File),
            Self::Search(tool) => tool.parse(args).map(ParsedCall::Search),
            Self::Exec(sandbox) => {
                ExecCall::parse(args, *sandbox).map(Arc::new).map(ParsedCall::Exec)
            }
            Self::Message => MessageCall::parse(args).map(ParsedCall::Message),
            Self::Plugin(tool, schema) => {
                return schema.check(spec, args).map(|()| ParsedCall::Plugin(Arc::clone(tool)));
            }
        };
        parsed.map_err(|problem| arguments::invalid(spec, &problem))
    }
}

impl ParsedCall {
    /// Why the call would run outside the configured sandbox.
    pub(super) fn unconfined(&self) -> Option<Unconfined> {
        if let Self::Exec(call) = self { call.unconfined } else { None }
    }

    /// What a call of the tool `name` does, in the terms of the rules. The call itself comes first.
    /// It is followed by a `read` of each file whose content it can show.
    pub(super) fn effects(&self, name: &str, args: &Value) -> Vec<EquivalentCall> {
        let text = |key: &str| args[key].as_str().map(str::to_owned);
        let mut own =
            EquivalentCall { tool: name.to_owned(), command: text("command"), path: text("path") };
        let shown = match self {
            Self::File(_) if name == "edit" => Vec::from_iter(own.path.clone()),
            Self::Search(call) => vec![own.path.insert(call.path().to_owned()).clone()],
            Self::Message(call) => call.paths.clone(),
            Self::File(_) | Self::Exec(_) | Self::Plugin(_) => Vec::new(),
        };
        let sent = shown.iter().filter(|_| matches!(self, Self::Message(_)));
        let sent = sent.map(|path| EquivalentCall::on_file(name, path));
        let reads = shown.iter().map(|path| EquivalentCall::on_file("read", path));
        [own].into_iter().chain(sent).chain(reads).collect()
    }

    /// Describes what the call would do without doing it, or says why it would be refused.
    pub(super) async fn dry_run(&self, context: &CallContext<'_>) -> Result<DryRun, String> {
        Ok(match self {
            Self::File(file) => {
                let (summary, change) = file.dry_run(context).await?.unzip();
                DryRun { summary, change }
            }
            Self::Exec(call) => DryRun { summary: Some(call.summary()), change: None },
            Self::Search(_) | Self::Message(_) | Self::Plugin(_) => DryRun::default(),
        })
    }

    /// `approved` comes from the dry run that the user approved.
    pub(super) async fn run(
        &self,
        invocation: &ToolInvocation,
        context: &CallContext<'_>,
        approved: Option<ApprovedChange>,
        is_searchable: PathFilter,
    ) -> Output {
        let ended = match self {
            Self::File(file) => file.run(context, approved).await,
            Self::Search(call) => call.run(context, is_searchable).await.map(Output::from),
            Self::Exec(call) => {
                let CallContext { workspace, secrets, .. } = *context;
                let (call, inputs) = (Arc::clone(call), Arc::clone(&workspace.inputs));
                workspace.commands().run(call, inputs, secrets.clone()).await.map(Output::from)
            }
            Self::Message(call) => call.run(context).await,
            Self::Plugin(tool) => AssertUnwindSafe(async { tool.execute(invocation).await })
                .catch_unwind()
                .await
                .unwrap_or_else(|panic| Err(Failure::from_panic(&*panic)))
                .map(Output::from)
                .map_err(|failure| format!("The tool failed: {failure}")),
        };
        ended.unwrap_or_else(|error| ToolResult::error(error).into())
    }
}
