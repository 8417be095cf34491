//! The gateway as a turn uses it, on real files.

mod approvals;
mod arguments;
mod calls;
mod files;
mod masks;
mod names;
mod results;
mod rules;
mod searches;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tackroom_plugin_api::*;

use super::{Gateway, GatewaySetup, SessionGrants, ToolSources, Toolbox};
use crate::config::{SandboxSettings, ToolsConfig};
use crate::secrets::Secrets;
use crate::system::home::Home;
use crate::types::ask::Asker;
use crate::types::grant::Grant;
use crate::types::registry::{Registry, ToolEntry};

const KEY: &str = "made-up-key-0001";

/// A scratch folder with a workspace, and the settings of a gateway.
struct Rig {
    scratch: tempfile::TempDir,
    workspace: PathBuf,
    home: PathBuf,
    protected: Vec<PathBuf>,
    registry: Registry,
    config: ToolsConfig,
    sandbox: SandboxMode,
    asker: Option<Arc<dyn Asker>>,
    pre_approved: bool,
    grants: Arc<Grants>,
}

#[derive(Default)]
struct Grants(Mutex<Vec<Grant>>);

#[async_trait]
impl SessionGrants for Grants {
    async fn all(&self) -> Vec<Grant> {
        self.0.lock().clone()
    }

    fn add(&self, grant: Grant) {
        self.0.lock().push(grant);
    }
}

impl Rig {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let workspace = scratch.path().join("workspace");
        fs::create_dir(&workspace).unwrap();
        Self {
            home: scratch.path().join("home"),
            scratch,
            workspace,
            protected: Vec::new(),
            registry: Registry::default(),
            config: ToolsConfig::default(),
            sandbox: SandboxMode::default(),
            asker: None,
            pre_approved: true,
            grants: Arc::default(),
        }
    }

    fn restriction(&self) -> Option<String> {
        super::restriction(&self.registry, "script", &self.config)
    }

    fn gateway(&self) -> Arc<Gateway> {
        let Self { registry, config, .. } = self;
        let sandbox = &SandboxSettings { mode: self.sandbox, ..SandboxSettings::default() };
        Gateway::new(GatewaySetup {
            registry,
            toolbox: Toolbox::new(ToolSources { registry, mcp: &[], client: &[], config, sandbox }),
            grants: Arc::clone(&self.grants) as _,
            runtime: "script",
            session: "session-1",
            run: "run-1",
            workspace: self.workspace.clone(),
            sandbox,
            home: &Home::new(&self.home).unwrap(),
            protected: self.protected.clone(),
            asker: self.asker.clone(),
            pre_approval: match self.pre_approved {
                true => super::PreApproval::Everything,
                false => super::PreApproval::Nothing,
            },
            secrets: Secrets::new([KEY]),
            context_window: 128_000,
            agent: "main",
            limits: &"middleware=60,guard=60".parse().unwrap(),
            turn: Default::default(),
            record_rewrite: Box::new(drop),
        })
    }

    /// Writes a file, given by its path from the workspace.
    fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn get(&self, path: &str) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    fn add_tool<F>(
        &mut self,
        name: &str,
        read_only: bool,
        run: impl Fn(Value) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<ToolResult, Failure>> + Send + 'static,
    {
        let input_schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
        let spec = ToolSpec { name: name.into(), input_schema, read_only, ..ToolSpec::default() };
        let tool = Arc::new(FnTool(spec.clone(), move |args| run(args).boxed()));
        self.registry.tools.push(ToolEntry { plugin: "test".into(), spec, tool });
    }

    async fn call(&self, name: &str, args: Value) -> ToolResult {
        start(&self.gateway(), name, args).await
    }

    async fn read(&self, path: impl AsRef<Path>) -> ToolResult {
        self.call("read", json!({"path": path.as_ref()})).await
    }

    async fn write(&self, path: impl AsRef<Path>, content: &str) -> ToolResult {
        self.call("write", json!({"path": path.as_ref(), "content": content})).await
    }

    async fn edit(&self, path: impl AsRef<Path>, old: &str, new: &str) -> ToolResult {
        self.call("edit", json!({"path": path.as_ref(), "oldText": old, "newText": new})).await
    }
}

struct FnTool<F>(ToolSpec, F);

#[async_trait]
impl<F> Tool for FnTool<F>
where
    F: Fn(Value) -> BoxFuture<'static, Result<ToolResult, Failure>> + Send + Sync + 'static,
{
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        self.1(call.args.clone()).await
    }
}

fn start(gateway: &Arc<Gateway>, name: &str, args: Value) -> BoxFuture<'static, ToolResult> {
    let call = ToolCall { id: "call-1".into(), name: name.into(), args };
    start_recorded(gateway, call, async { Ok(()) }.boxed())
}

fn start_recorded(
    gateway: &Arc<Gateway>,
    call: ToolCall,
    recorded: BoxFuture<'static, Result<(), String>>,
) -> BoxFuture<'static, ToolResult> {
    gateway.call(call, recorded).map(|answer| answer.into_shortened()).boxed()
}

#[track_caller]
fn assert_error(result: &ToolResult, words: &str) {
    assert!(result.is_error && result.text.contains(words), "expected {words:?} in {result:?}");
}

pub(super) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
