//! The library's methods for operators, used without the command.

use tackroom::admin::{PluginSnapshot, PluginState, Severity, ToolState, ToolsRequest};

use crate::support::*;

/// `allow` keeps the bundled harnesses from looking for their programs.
fn configure(room: &Room, mut config: Value) {
    config["plugins"]["allow"] = json!(["echo"]);
    room.configure(config);
}

#[tokio::test]
async fn a_plugin_is_installed_enabled_and_removed_and_each_reload_takes_the_change_up() {
    let room = Room::new();
    configure(&room, json!({}));
    let host = room.embedded().isolate_installed(true).build().unwrap();
    let state = async || host.plugin("echo").await.map(|details| details.status.state);

    room.write("notes.txt", "not a library");
    let refusal = PluginSnapshot::take(&room.workspace.join("notes.txt")).err().unwrap();
    assert_eq!(refusal.code(), "not_a_library");

    let snapshot = PluginSnapshot::take(&built("echo")).unwrap();
    let installation = host.install_plugin(&snapshot).unwrap();
    assert_eq!((&*installation.plugin.id, installation.replaced.len()), ("echo", 0));
    assert_eq!(state().await, None);
    host.reload().await;
    assert_eq!(state().await, Some(PluginState::Loaded));
    assert_eq!(host.plugin("echo").await.unwrap().sha256.unwrap(), snapshot.sha256());
    assert_eq!(host.health().worker_restarts, [("echo".to_owned(), 0)]);

    assert_eq!(host.set_plugin_enabled(" Echo", false).unwrap().id, "echo");
    host.reload().await;
    assert_eq!(state().await, Some(PluginState::Disabled));

    assert_eq!(host.remove_plugin("echo").unwrap().removed[0].file, installation.plugin.file);
    host.reload().await;
    assert!(host.plugins().await.iter().all(|status| status.id != "echo"));
    assert_eq!(host.health().reloads, 3);
    host.shutdown().await;
}

#[tokio::test]
async fn a_host_describes_its_agents_models_tools_and_problems() {
    let room = Room::new();
    room.install(&built("echo"));
    let policies = json!({ "gone/*": { "agentRuntime": { "id": "echo" } }, "echo/a": {} });
    let agents = json!({
        "defaults": { "model": "echo/a", "models": policies },
        "list": [{ "id": "first" }, { "id": "Second", "workspace": room.workspace }],
    });
    // This host reads the environment of the tests, where Ollama has its default address.
    let models = json!({ "providers": { "ollama": { "baseUrl": local::no_server() } } });
    configure(&room, json!({ "agents": agents, "models": models, "tools": { "deny": ["exec"] } }));
    let host = room.embedded().build().unwrap();

    assert_eq!(Vec::from_iter(host.agents().into_iter().map(|it| it.id)), ["first", "Second"]);
    assert_eq!(host.agent(Some("second")).unwrap().workspace, Some(room.workspace.clone()));
    assert_eq!(host.agent(Some("third")).unwrap_err().code(), "unknown_agent");
    assert!(host.check_server_workspace(&room.workspace).is_ok());
    assert_eq!(host.check_server_workspace(&room.home).unwrap_err().code(), "unsafe_workspace");

    // A server calls these from tasks, so their futures must be `Send`.
    tokio::spawn(async move {
        let models = host.models(None).await.unwrap();
        let listed = models.models.iter().find(|it| it.listing.model.to_string() == "echo/a");
        assert_eq!(listed.unwrap().harness.as_deref(), Some("echo"));
        assert_eq!(host.model("Echo/unlisted").await.unwrap().to_string(), "echo/unlisted");
        assert_eq!(host.model("gone/a").await.unwrap_err().code(), "unknown_provider");

        let listing = host.tools(&ToolsRequest::default()).await.unwrap();
        let state = |name: &str| listing.tools.iter().find(|it| it.name == name).unwrap().state;
        assert_eq!((state("read"), state("exec")), (ToolState::Visible, ToolState::Denied));

        let ineffective = host.ineffective_policies().await;
        assert_eq!(ineffective.len(), 1);
        assert!(ineffective[0].message.contains(r#"there is no provider "gone""#));
        let findings = host.doctor().await.findings;
        let findings = Vec::from_iter(findings.iter().map(|it| (it.severity, &*it.code)));
        assert_eq!(findings, [(Severity::Warning, "policy_ineffective")]);
        host.shutdown().await;
    })
    .await
    .unwrap();
}
