//! OpenClaw's groups and aliases.
//!
//! Most of the tools in the groups are not Tackroom's. They are listed because a plugin that is
//! ported from OpenClaw brings its tool under the same name.

/// The group of every tool that is not the host's own.
pub(super) const PLUGINS: &str = "group:plugins";

/// The group of all OpenClaw's own tools except the file tools and the shell.
const OPENCLAW: &str = "group:openclaw";
const NOT_IN_OPENCLAW: [&str; 10] =
    ["read", "write", "edit", "grep", "glob", "apply_patch", "exec", "bash", "process", "canvas"];

const GROUPS: [(&str, &str); 11] = [
    ("group:fs", "read write edit grep glob apply_patch"),
    ("group:runtime", "exec bash process code_execution"),
    ("group:messaging", "message"),
    ("group:web", "web_search web_fetch x_search"),
    ("group:memory", "memory_search memory_get"),
    ("group:ui", "browser canvas screen theme dashboard terminal portal show_widget"),
    ("group:automation", "automations cron gateway plugins openclaw"),
    ("group:nodes", "nodes computer"),
    ("group:media", "view_image image image_generate music_generate video_generate tts pdf"),
    (
        "group:agents",
        "agents_list get_goal create_goal update_goal progress_card ask_user skill_workshop \
         skill_library",
    ),
    (
        "group:sessions",
        "sessions sessions_list sessions_history sessions_search sessions_send sessions_spawn \
         sessions_yield session_status subagents conversations_list conversations_send \
         conversations_turn suggest_task dismiss_task",
    ),
];

/// An alias also matches a tool that really has that name.
const ALIASES: [(&str, &str); 4] = [
    ("bash", "exec bash"),
    ("apply-patch", "apply_patch apply-patch"),
    ("cron", "automations cron"),
    ("bundle-mcp", "*__*"),
];

/// The globs that an entry of `tools.allow` or `tools.deny` stands for. [`PLUGINS`] is returned
/// unchanged, because no glob can express it.
pub(super) fn globs(entry: &str) -> Vec<&str> {
    let entry = entry.trim();
    if entry.eq_ignore_ascii_case(OPENCLAW) {
        return members().filter(|name| !NOT_IN_OPENCLAW.contains(name)).collect();
    }
    match GROUPS.iter().chain(&ALIASES).find(|(name, _)| name.eq_ignore_ascii_case(entry)) {
        Some((_, members)) => members.split(' ').collect(),
        None => vec![entry],
    }
}

pub(in crate::tools) fn names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().map(|(name, _)| *name).chain([OPENCLAW, PLUGINS])
}

/// The tools of all groups.
pub(in crate::tools) fn members<'a>() -> impl Iterator<Item = &'a str> {
    GROUPS.iter().flat_map(|(_, members)| members.split(' '))
}
