//! `tools.rules`: which calls run unasked, always need a person's approval, or are denied.

mod command;
mod command_line;
#[cfg(feature = "fuzzing")]
mod fuzzing;
#[cfg(test)]
mod tests;

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::Gitignore;
use tackroom_plugin_api::EquivalentCall;

use self::command::{Command, Reading};
use self::command_line::CommandLine;
use super::files::{Workspace, path_matcher};
use super::policy::{Matcher, Origin, WILDCARDS};
use crate::config::{RuleAction, ToolRule};
use crate::types::grant::ActionKind;

/// One thing that a call does, in the terms of the rules.
pub(super) struct Effect {
    tool: String,
    origin: Origin,
    /// What the command line would run, and the line as it was written.
    command: Option<(CommandLine, String)>,
    /// The real path, and the path as the call spells it. Both are absolute.
    path: Option<[PathBuf; 2]>,
}

impl Effect {
    /// It blocks.
    pub(super) fn of(call: EquivalentCall, origin: Origin, workspace: &Workspace) -> Self {
        let EquivalentCall { tool, command, path } = call;
        let path =
            path.map(|it| [workspace.real_path(&it), without_dots(&workspace.root().join(it))]);
        let command = command.map(|written| (CommandLine::parse(&written), written));
        Self { tool, origin, command, path }
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}

/// What the strictest rule that matches a call demands. Each variant has a clause that says why.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Restriction {
    Ask(String),
    Deny(String),
}

pub(super) struct ToolRules(Vec<Rule>);

struct Rule {
    /// The rule in words, for messages.
    label: String,
    action: RuleAction,
    tool: Matcher,
    command: Option<CommandGlob>,
    path: Option<PathGlob>,
}

struct CommandGlob {
    glob: GlobMatcher,
    /// Its text up to the first wildcard.
    start: String,
}

struct PathGlob {
    glob: Gitignore,
    written: PathBuf,
    /// Whether it began with `//`.
    is_absolute: bool,
    is_strict: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    No,
    /// That depends on something that only the shell will know.
    Possibly,
    Yes,
}

impl ToolRules {
    /// The configuration has been checked, so every glob is valid. If one were not, everything
    /// would be denied.
    pub(super) fn new(rules: &[ToolRule]) -> Self {
        let deny_all = || {
            let (tool, action) = ("*".to_owned(), RuleAction::Deny);
            Rule::new(&ToolRule { tool, command: None, path: None, action })
        };
        Self(rules.iter().filter_map(|rule| Rule::new(rule).or_else(deny_all)).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn about<'a>(&'a self, tool: &'a str, origin: Origin) -> impl Iterator<Item = &'a Rule> {
        self.0.iter().filter(move |rule| rule.tool.matches(tool, origin))
    }

    /// A rule that only may match asks, because a person can tell what the host cannot.
    pub(super) fn restriction(&self, effect: &Effect, workspace: &Path) -> Option<Restriction> {
        let strict =
            self.about(&effect.tool, effect.origin).filter(|it| it.action != RuleAction::Allow);
        let restriction = |Rule { label, action, command, path, .. }: &Rule| {
            let mut spellings = effect.path.iter().flatten();
            if path.as_ref().is_some_and(|glob| !spellings.any(|it| glob.matches(it, workspace))) {
                return None;
            }
            let line = effect.command.as_ref().map(|(line, _)| line);
            match (command.as_ref().map_or(Match::Yes, |glob| glob.find_in(line)), action) {
                (Match::No, _) => None,
                (Match::Yes, RuleAction::Deny) => {
                    Some(Restriction::Deny(format!("the rule for {label} denies it")))
                }
                (Match::Yes, _) => {
                    Some(Restriction::Ask(format!("the rule for {label} asks for approval")))
                }
                (Match::Possibly, _) => Some(Restriction::Ask(format!(
                    "the rule for {label} may apply, because the line does not show all that it runs"
                ))),
            }
        };
        strict.filter_map(restriction).max()
    }

    /// Whether a search by `tool` must leave out the file at the absolute `path`. A rule that matches
    /// the search's `start` as well has been dealt with before the search.
    pub(super) fn hides(&self, tool: &str, path: &Path, start: &Path, workspace: &Path) -> bool {
        let rules = self.about(tool, Origin::Host).chain(self.about("read", Origin::Host));
        let strict =
            rules.filter(|rule| rule.action != RuleAction::Allow && rule.command.is_none());
        let mut globs = strict.filter_map(|rule| rule.path.as_ref());
        globs.any(|glob| glob.matches(path, workspace) && !glob.matches(start, workspace))
    }

    /// The kinds of action in an effect that no rule allows.
    pub(super) fn unallowed(&self, effect: &Effect, workspace: &Path) -> Vec<ActionKind> {
        let is_in_place = |glob: &PathGlob| {
            effect.path.as_ref().is_some_and(|[real, _]| glob.matches(real, workspace))
        };
        let allowing = self.about(&effect.tool, effect.origin).filter(|rule| {
            rule.action == RuleAction::Allow && rule.path.as_ref().is_none_or(is_in_place)
        });
        let Some(globs) = allowing.map(|rule| rule.command.as_ref()).collect::<Option<Vec<_>>>()
        else {
            return Vec::new();
        };
        let tool = || effect.tool.clone();
        let is_allowed =
            |command: &Command| globs.iter().any(|it| it.glob.is_match(command.text()));
        match &effect.command {
            Some((line, written)) => {
                let missing = line.commands.iter().filter(|command| !is_allowed(command));
                let kind = |it: &Command| {
                    Some(ActionKind::Commands { tool: tool(), prefix: it.prefix()? })
                };
                let kinds = missing.map(kind).collect::<Option<_>>().filter(|_| line.is_plain());
                kinds.unwrap_or_else(|| {
                    vec![ActionKind::CommandLine { tool: tool(), line: written.clone() }]
                })
            }
            None if effect.origin == Origin::Host && matches!(&*effect.tool, "write" | "edit") => {
                vec![ActionKind::FileChanges]
            }
            None => vec![ActionKind::Tool(tool())],
        }
    }
}

impl Rule {
    fn new(ToolRule { tool, command, path, action }: &ToolRule) -> Option<Self> {
        // Some file systems ignore letter case, so a rule that restricts must ignore it too.
        let is_strict = *action != RuleAction::Allow;
        let parts = [Some(tool), command.as_ref(), path.as_ref()].into_iter().flatten();
        let label = Vec::from_iter(parts.map(|part| format!("`{}`", part.trim()))).join(" ");
        let command =
            command.as_ref().map(|glob| Vec::from_iter(glob.split_whitespace()).join(" "));
        let command = command.filter(|glob| glob != "*").map(|text| {
            let glob =
                GlobBuilder::new(&text).backslash_escape(true).case_insensitive(is_strict).build();
            let start = text.split(WILDCARDS).next().unwrap_or_default().to_lowercase();
            glob.map(|glob| CommandGlob { glob: glob.compile_matcher(), start })
        });
        let path = path.as_ref().map(|text| {
            let (text, is_absolute) = text
                .strip_prefix('/')
                .filter(|it| it.starts_with('/'))
                .map_or((&**text, false), |it| (it, true));
            let written = PathBuf::from(text);
            path_matcher(text, is_strict).map(|glob| PathGlob {
                glob,
                written,
                is_absolute,
                is_strict,
            })
        });
        Some(Self {
            label,
            action: *action,
            tool: Matcher::new(std::slice::from_ref(tool)).ok()?,
            command: command.transpose().ok()?,
            path: path.transpose().ok()?,
        })
    }
}

impl CommandGlob {
    fn find_in(&self, line: Option<&CommandLine>) -> Match {
        let Some(line) = line else { return Match::No };
        let judge = |Reading { text, certain, is_guess }| match certain.map(|it| it.to_lowercase())
        {
            // `rm *` is meant to cover `xargs rm` too.
            _ if self.glob.is_match(&text) || self.glob.is_match(text + " ") => {
                if is_guess {
                    Match::Possibly
                } else {
                    Match::Yes
                }
            }
            Some(certain)
                if self.start.starts_with(&certain) || certain.starts_with(&self.start) =>
            {
                Match::Possibly
            }
            _ => Match::No,
        };
        let least = if line.is_unclear { Match::Possibly } else { Match::No };
        line.commands.iter().flat_map(Command::readings).map(judge).fold(least, Ord::max)
    }
}

impl PathGlob {
    /// Whether the glob matches the absolute `path`, or a folder above it. A rule that restricts is
    /// also read as an absolute path wherever its author may have meant one.
    fn matches(&self, path: &Path, workspace: &Path) -> bool {
        let within = path.strip_prefix(workspace).ok().filter(|_| !self.is_absolute);
        let may_be_absolute =
            self.is_strict && (within.is_none() || self.written.starts_with(workspace));
        let rootless = || {
            PathBuf::from_iter(path.components().filter(|it| matches!(it, Component::Normal(_))))
        };
        let whole = (self.is_absolute || may_be_absolute).then(rootless);
        let mut paths =
            within.into_iter().chain(whole.as_deref()).filter(|it| !it.as_os_str().is_empty());
        paths.any(|path| self.glob.matched_path_or_any_parents(path, self.is_strict).is_ignore())
    }
}
