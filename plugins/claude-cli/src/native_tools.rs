//! Decides which native tools a turn has, and what each call of one may do.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use tackroom_plugin_api::agent::parse;
use tackroom_plugin_api::files::{FileRules, Refusal};
use tackroom_plugin_api::{
    ApprovalRequest, Attempt, EquivalentCall, Question, QuestionOption, SandboxMode, diff,
};

use crate::messages::{Choice, NativeCall, UserQuestion};

const QUESTION: &str = "AskUserQuestion";
pub const SEARCH: &str = "Grep";
pub const PLANNING: [&str; 3] = ["TaskCreate", "TaskUpdate", "TodoWrite"];
const READING: [&str; 3] = ["Read", "Glob", SEARCH];
const WRITING: [&str; 3] = ["Write", "Edit", "NotebookEdit"];
const WEB: [&str; 2] = ["WebFetch", "WebSearch"];
const SHELL: &str = "Bash";

/// The native tools that can be made to follow the attempt's rules. Sub-agents, skills, schedules
/// and worktrees never can. The model uses the host's tools in place of those that are off.
pub fn offered(attempt: &Attempt, has_secret: bool) -> Vec<&'static str> {
    let Attempt { tool_policy, sandbox, .. } = attempt;
    if !tool_policy.native_tools {
        return Vec::new();
    }
    let mut tools = [&[QUESTION][..], &PLANNING].concat();
    if tool_policy.network || *sandbox == SandboxMode::Off {
        tools.extend(WEB);
    }
    // A search cannot be told to leave a part of the workspace out.
    if FileRules::of(attempt).is_workspace_open() {
        tools.extend(READING);
        tools.extend(WRITING.iter().filter(|_| *sandbox != SandboxMode::ReadOnly));
    }
    // Claude Code's shell runs outside the host's sandbox, and inherits the whole environment.
    if *sandbox == SandboxMode::Off && !has_secret {
        tools.push(SHELL);
    }
    tools
}

/// Claude Code's permission rules against reading the protected paths and processes' environments.
pub fn deny_rules(attempt: &Attempt) -> Vec<String> {
    if !attempt.tool_policy.native_tools {
        return Vec::new();
    }
    // The rules must fit one argument, so one rule for a hidden folder replaces those for the paths
    // in it. This denies nothing more, because native tools cannot read outside the workspace.
    let is_hidden =
        |path: &&Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    let widened = attempt.tool_policy.protected_paths.iter().map(|path| {
        let outside = path.ancestors().take_while(|it| !attempt.workspace.starts_with(it));
        outside
            .filter(is_hidden)
            .last()
            .filter(|it| !it.starts_with(&attempt.workspace))
            .unwrap_or(path)
    });
    let protected = widened.collect::<BTreeSet<_>>().into_iter().map(|path| path.to_string_lossy());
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
    /// The call puts these questions to the user.
    Ask(Vec<Question>),
    Deny(String),
}

/// Judges a call of a native tool that is on. A call whose arguments cannot be read is denied.
pub fn judge(rules: &FileRules, tool: &str, input: &Value) -> Verdict {
    if PLANNING.contains(&tool) {
        return Verdict::Allow;
    }
    let denied =
        |why: &dyn std::fmt::Display| Verdict::Deny(format!("`{tool}` was denied: {why}."));
    let approve = |summary: String| {
        Verdict::Approve(ApprovalRequest { tool: tool.to_owned(), summary, details: input.clone() })
    };
    // `make_diff` gets the file's present text.
    let change = |path: &str, verb: &str, make_diff: &dyn Fn(&str) -> String| {
        let old = rules.check_rewrite(path)?;
        let verb = if old.is_some() { verb } else { "create" };
        // Claude Code matches lines whatever their endings.
        let diff = make_diff(&old.unwrap_or_default().replace("\r\n", "\n"));
        Ok(approve(format!("{verb} {path}\n{diff}").trim_end().to_owned()))
    };
    let call = match parse(tool, &json!({ "tool": tool, "input": input })) {
        Ok(call) => call,
        Err(malformed) => return denied(&malformed.problem),
    };
    let verdict = match call {
        NativeCall::Read { file_path } => rules.check_read(&file_path).map(|()| Verdict::Allow),
        NativeCall::Grep { path } => check_search(rules, path, None),
        NativeCall::Glob { path, pattern } => check_search(rules, path, Some(pattern)),
        NativeCall::Write { file_path, content } => {
            change(&file_path, "overwrite", &|old| diff::unified(old, &content))
        }
        NativeCall::Edit { file_path, old_string, new_string, replace_all } => {
            let count = if replace_all == Some(true) { usize::MAX } else { 1 };
            change(&file_path, "edit", &|old| edit_diff(old, &old_string, &new_string, count))
        }
        NativeCall::NotebookEdit { notebook_path, new_source, cell_id, edit_mode } => {
            change(&notebook_path, "edit", &|old| {
                let before =
                    cell_id.as_ref().and_then(|id| cell_source(old, id)).unwrap_or_default();
                match edit_mode.as_deref() {
                    Some("insert") => diff::unified("", &new_source),
                    Some("delete") => diff::unified(&before, ""),
                    _ => diff::unified(&before, &new_source),
                }
            })
        }
        NativeCall::Bash { command: summary }
        | NativeCall::WebFetch { url: summary }
        | NativeCall::WebSearch { query: summary } => Ok(approve(summary)),
        NativeCall::AskUserQuestion { questions } => {
            Ok(Verdict::Ask(questions.into_iter().zip(1..).map(question).collect()))
        }
    };
    verdict.unwrap_or_else(|refusal| denied(&refusal))
}

/// The call of a host tool that would do the same as one that [`judge`] wants approved.
pub fn equivalent(tool: &str, input: &Value) -> EquivalentCall {
    match parse(tool, &json!({ "tool": tool, "input": input })) {
        Ok(NativeCall::Bash { command }) => EquivalentCall::exec(command),
        Ok(NativeCall::Write { file_path, .. }) => EquivalentCall::on_file("write", file_path),
        Ok(
            NativeCall::Edit { file_path: path, .. }
            | NativeCall::NotebookEdit { notebook_path: path, .. },
        ) => EquivalentCall::on_file("edit", path),
        _ => EquivalentCall::of(tool),
    }
}

fn check_search(
    rules: &FileRules,
    path: Option<String>,
    glob: Option<String>,
) -> Result<Verdict, Refusal> {
    rules.locate(path.as_deref().filter(|path| !path.is_empty()).unwrap_or("."))?;
    match glob {
        Some(glob) if glob.contains("..") => Err(Refusal::Outside),
        Some(glob) => rules.locate(&glob).map(|_| Verdict::Allow),
        None => Ok(Verdict::Allow),
    }
}

/// The diff of replacing `from` with `to`, at most `count` times.
fn edit_diff(old: &str, from: &str, to: &str, count: usize) -> String {
    // Claude Code also matches text that differs in its quotation marks.
    if from.is_empty() || !old.contains(from) {
        return diff::unified(from, to);
    }
    diff::unified(old, &old.replacen(from, to, count))
}

/// The text of a notebook's cell, which is named by its id or as `cell-N`.
fn cell_source(notebook: &str, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Notebook {
        cells: Vec<Cell>,
    }
    #[derive(Deserialize)]
    struct Cell {
        id: Option<String>,
        source: Option<Source>,
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Source {
        Text(String),
        Lines(Vec<String>),
    }

    let Notebook { cells } = serde_json::from_str(notebook).ok()?;
    let numbered = || cells.get(id.strip_prefix("cell-")?.parse::<usize>().ok()?);
    let cell = cells.iter().find(|cell| cell.id.as_deref() == Some(id)).or_else(numbered)?;
    Some(match cell.source.as_ref()? {
        Source::Text(text) => text.clone(),
        Source::Lines(lines) => lines.concat(),
    })
}

fn question((asked, number): (UserQuestion, u32)) -> Question {
    let UserQuestion { header, question, options } = asked;
    let option = |Choice { label, description }| QuestionOption { label, description };
    let (id, options) = (format!("q{number}"), options.into_iter().map(option).collect());
    Question { id, header, question, options, is_other: true, is_secret: false }
}

/// A search's result without the lines that hold a key; `None` if it has no such line.
///
/// The result stays JSON, because Claude Code ignores a replacement of any other shape. A search
/// that lists only file names has no `content`.
pub fn without_keys(rules: &FileRules, mut result: Value) -> Option<Value> {
    let content = result.get_mut("content")?;
    let text = content.as_str().filter(|text| rules.holds_key(text.as_bytes()))?;
    let shown = text.lines().map(|line| match rules.holds_key(line.as_bytes()) {
        true => "[A line that holds a key is left out.]",
        false => line,
    });
    *content = shown.collect::<Vec<_>>().join("\n").into();
    Some(result)
}
