//! Advice for unknown keys and wrong keywords.

use super::errors;

#[test]
fn keys_of_other_programs_get_advice_that_keeps_their_meaning() {
    let tools = |body| format!("{{tools: {{{body}}}}}");
    let server = |body| format!("{{mcp: {{servers: {{s: {{command: 'x', {body}}}}}}}}}");
    let agent = |body| format!("{{agents: {{defaults: {{{body}}}}}}}");
    let provider = |body| format!("{{models: {{providers: {{p: {{{body}}}}}}}}}");
    for (text, expected) in [
        (tools("alsoAllow: ['web_fetch']"), "Remove it. Every tool that `deny` does not name"),
        (tools("allow: ['read'], alsoAllow: ['a']"), "Add its entries to the others in `allow`"),
        (tools("profile: 'minimal'"), "Write `allow: []` in its place"),
        (tools("profile: 'messaging'"), r#"Write `allow: ["group:messaging", "bundle-mcp"]`"#),
        (tools("profile: 'coding', allow: ['*']"), "Narrow `allow`"),
        (tools("profile: 'full'"), "it restricts nothing"),
        (tools("disallow: ['exec']"), "Move its entries to `deny`"),
        (tools("byProvider: {}"), "Add what this key denies to `tools.deny`"),
        (tools("exec: {security: 'deny'}"), r#"add "exec" to `deny`"#),
        (tools("deny: [], denny: ['exec']"), "Merge it into `deny`"),
        (server("disabled: true"), "Write `enabled: false` in its place"),
        (server("disabled: false"), "Write `enabled: true` in its place"),
        (server("timeout: 60000"), "Write `timeoutSeconds: 60` in its place if it counts milli"),
        (server("timeout: 60"), "Rename it to `timeoutSeconds`"),
        (server("requestTimeoutMs: 500"), "Write `timeoutSeconds: 1` in its place"),
        (server("connectionTimeoutMs: 30000"), "Write `startTimeoutSeconds: 30` in its place"),
        (server("startup_timeout_sec: 20"), "Rename it to `startTimeoutSeconds`"),
        (server("type: 'stdio'"), "`command` or `url` tells the kind"),
        (server("transport: 'sse'"), "not SSE"),
        (server("trust: true"), "need approval"),
        (server("alwaysAllow: ['a']"), "need approval"),
        (server("disabledTools: ['a']"), r#"to `tools.deny`, as "s__<tool>""#),
        (server("envFile: '.env'"), "Name each variable in `env`"),
        (agent("tools: {profile: 'minimal'}"), "Write `allow: []` in its place"),
        (agent("timeoutMs: 90000"), "Write `timeoutSeconds: 90` in its place"),
        (agent("sandbox: {mode: 'all'}"), "holds for every session"),
        (agent("sandbox: {mode: 'non-main'}"), "holds for every session"),
        (agent("sandbox: {workspaceAccess: 'ro'}"), r#"Write `mode: "read-only"`"#),
        (agent("sandbox: {workspaceAccess: 'none'}"), "To hide the workspace too"),
        (agent("sandbox: {docker: {network: 'none'}}"), "can read most files"),
        (agent("sandbox: {scope: 'session'}"), "a `workspace` each"),
        (provider("apiKeyEnv: 'KEY'"), r#"Write `apiKey: "${NAME}"`"#),
        ("{plugins: {entries: {a: {disabled: true}}}}".into(), "Write `enabled: false`"),
        ("{mcpServers: {}}".into(), "Move its entries to `mcp.servers`"),
    ] {
        let found = errors(&text);
        assert!(found.len() == 1 && found[0].contains(expected), "{text}: {found:#?}");
    }
}

#[test]
fn a_name_with_another_word_in_it_is_not_taken_for_a_slip() {
    for text in [
        "{tools: {neverAllow: ['exec']}}",
        "{tools: {approval: 'disallow'}}",
        "{tools: {approval: 'allowlist'}}",
        "{agents: {defaults: {sandbox: {unreadable: ['~/notes']}}}}",
        "{agents: {defaults: {sandbox: {noNetwork: true}}}}",
        "{agents: {defaults: {sandbox: {mode: 'offline'}}}}",
        "{plugins: {entries: {a: {isolation: 'process'}}}}",
        "{mcp: {servers: {s: {command: 'x', trusted: true}}}}",
    ] {
        let found = errors(text).concat();
        assert!(!found.contains("Rename") && !found.contains("perhaps"), "{text}: {found}");
    }
}

#[test]
fn a_slip_of_the_keyboard_gets_the_name_that_was_meant() {
    for (written, meant) in [("writeable", "writable"), ("NETWORK", "network"), ("envs", "env")] {
        let found = errors(&format!("{{agents: {{defaults: {{sandbox: {{{written}: []}}}}}}}}"));
        assert!(found[0].contains(&format!("Rename it to `{meant}`")), "{found:?}");
    }
}
