//! Which of Claude Code's own tools a turn has, and what each call of one may do.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use tackroom_plugin_api::{ApprovalRequest, Attempt, SandboxMode};

pub const QUESTION: &str = "AskUserQuestion";
pub const PLANNING: [&str; 3] = ["TaskCreate", "TaskUpdate", "TodoWrite"];
const READING: [&str; 3] = ["Read", "Glob", "Grep"];
const WRITING: [&str; 3] = ["Write", "Edit", "NotebookEdit"];
const WEB: [&str; 2] = ["WebFetch", "WebSearch"];
const SHELL: &str = "Bash";

/// The tools that can be held to the attempt's rules. Sub-agents, skills, schedules and worktrees
/// never can, and the host's tools stand in for the rest.
pub fn offered(attempt: &Attempt, has_secret: bool) -> Vec<&'static str> {
    let Attempt { tool_policy, workspace, sandbox, .. } = attempt;
    if !tool_policy.native_tools {
        return Vec::new();
    }
    let mut tools = [&[QUESTION][..], &PLANNING, &WEB].concat();
    // A search cannot be told to leave a part of the workspace out. `/proc` holds environments.
    let mut protected =
        tool_policy.protected_paths.iter().map(PathBuf::as_path).chain([Path::new("/proc")]);
    if !protected.any(|path| path.starts_with(workspace) || workspace.starts_with(path)) {
        tools.extend(READING);
        tools.extend(WRITING.iter().filter(|_| *sandbox != SandboxMode::ReadOnly));
    }
    // Its shell is confined by nothing of the host's, and inherits all its variables.
    if *sandbox == SandboxMode::Off && !has_secret {
        tools.push(SHELL);
    }
    tools
}

/// Claude Code's permission rules against reading Tackroom's files and processes' environments.
pub fn deny_rules(attempt: &Attempt) -> Vec<String> {
    if !attempt.tool_policy.native_tools {
        return Vec::new();
    }
    let protected = attempt.tool_policy.protected_paths.iter().map(|path| path.to_string_lossy());
    let rules = protected.chain(["/proc".into()]).flat_map(|path| {
        // A rule takes `//` and then a path as Git Bash writes it, in the syntax of `.gitignore`.
        let path =
            if cfg!(windows) { path.replace('\\', "/").replace(':', "") } else { path.into() };
        let mut pattern = String::new();
        for c in path.trim_start_matches('/').chars() {
            pattern.extend("\\*?[]()".contains(c).then_some('\\').into_iter().chain([c]));
        }
        [format!("Read(//{pattern})"), format!("Read(//{pattern}/**)")]
    });
    rules.collect()
}

/// What one call needs before it runs.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Approve(ApprovalRequest),
    /// It is itself a question for the user.
    Ask,
    Deny(String),
}

pub fn judge(workspace: &Path, offered: &[&str], tool: &str, input: &Value) -> Verdict {
    if !offered.contains(&tool) {
        return Verdict::Deny(format!("`{tool}` is off in this turn."));
    }
    let field = |names: &[&str]| names.iter().find_map(|name| input[name].as_str());
    let path = match tool {
        "Glob" | "Grep" => Some(field(&["path"]).filter(|it| !it.is_empty()).unwrap_or(".")),
        "NotebookEdit" => Some(field(&["notebook_path"]).unwrap_or_default()),
        "Read" | "Write" | "Edit" => Some(field(&["file_path"]).unwrap_or_default()),
        _ => None,
    };
    let leaves = |pattern: &str| pattern.contains("..") || !is_inside(workspace, pattern);
    if path.is_some_and(|path| !is_inside(workspace, path))
        || (tool == "Glob" && field(&["pattern"]).is_some_and(leaves))
    {
        return Verdict::Deny(format!(
            "`{tool}` was denied: it takes only files inside the workspace, with one name each."
        ));
    }
    match tool {
        QUESTION => Verdict::Ask,
        _ if READING.contains(&tool) || PLANNING.contains(&tool) => Verdict::Allow,
        _ => Verdict::Approve(ApprovalRequest {
            tool: tool.to_owned(),
            summary: path.or(field(&["command", "url", "query"])).unwrap_or(tool).to_owned(),
            details: input.clone(),
        }),
    }
}

/// Whether `path` leads into the workspace, once links are followed. A spelling that Claude Code
/// might read differently from the system does not.
fn is_inside(workspace: &Path, path: &str) -> bool {
    if path.is_empty() || path.starts_with('~') || path.trim() != path {
        return false;
    }
    // Claude Code drops `..` from the text, before it looks at any link.
    let mut plain = PathBuf::new();
    for part in workspace.join(path).components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    [plain, workspace.join(path)].iter().all(|path| leads_into(workspace, path))
}

fn leads_into(workspace: &Path, path: &Path) -> bool {
    let is_missing =
        |it: &&Path| it.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let existing = path.ancestors().find(|it| !is_missing(it));
    let real = existing.and_then(|it| dunce::canonicalize(it).ok());
    real.is_some_and(|real| real.starts_with(workspace) && !has_other_names(&real))
}

/// Another name of the file may be a protected one, which only the host's tools can tell.
#[cfg(unix)]
fn has_other_names(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt as _;
    path.metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1)
}

#[cfg(not(unix))]
fn has_other_names(_: &Path) -> bool {
    false
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    fn scene() -> (tempfile::TempDir, PathBuf) {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let workspace = root.join("work");
        fs::create_dir_all(workspace.join("sub")).unwrap();
        fs::write(root.join("secret"), "outside").unwrap();
        fs::write(workspace.join("file"), "inside").unwrap();
        fs::hard_link(root.join("secret"), workspace.join("twin")).unwrap();
        for (name, target) in [("up", ".."), ("near", "sub"), ("dangling", "../new")] {
            symlink(target, workspace.join(name)).unwrap();
        }
        (scratch, workspace)
    }

    #[test]
    fn a_path_is_inside_only_if_it_really_leads_there() {
        let (_scratch, workspace) = scene();
        for path in [".", "file", "new/deep/file", "near/new", "sub/../file", "up/work/file"] {
            assert!(is_inside(&workspace, path), "{path}");
        }
        for path in ["", "..", "up/secret", "dangling", "twin", "~/x", " /x", "no/../../secret"] {
            assert!(!is_inside(&workspace, path), "{path}");
        }
    }

    #[test]
    fn no_path_that_is_let_in_reads_the_file_outside() {
        let (_scratch, workspace) = scene();
        let names = vec!["..", ".", "up", "near", "sub", "work", "secret", "twin", "file"];
        let paths = prop::collection::vec(prop::sample::select(names), 1..5);
        let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
        let config = ProptestConfig { rng_seed, failure_persistence, ..Default::default() };
        let holds = TestRunner::new(config).run(&paths, |parts| {
            let path = parts.join("/");
            let read = fs::read_to_string(workspace.join(&path)).unwrap_or_default();
            prop_assert!(read != "outside" || !is_inside(&workspace, &path));
            Ok(())
        });
        holds.unwrap();
    }
}
