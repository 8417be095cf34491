//! The tools `grep` and `glob`.
//!
//! A pattern is matched only against what `read` would show. If it were matched against the real
//! text, even only to choose files, the model could test its guesses at a masked value.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, sinks};
use serde::Deserialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{ToolResult, ToolSpec};

use super::read::{find, is_text};
use super::target::{MAX_FILE_BYTES, Target};
use super::walk::{self, Listed, Listing, MAX_VISITED, path_matcher};
use super::{CallContext, FileError, Workspace, memory};
use crate::tools::shorten::excerpt;

/// The most lines of a result.
const MAX_FOUND: usize = 500;
const MAX_LINE_BYTES: usize = 500;
const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// Small files are read in batches of about this size.
const BATCH_BYTES: u64 = 1 << 20;
const MAX_BATCH_FILES: usize = 256;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Says whether a search may look at the file or folder with this absolute path.
pub(in crate::tools) type PathFilter = Box<dyn Fn(&Path) -> bool + Send>;

#[derive(Clone, Copy)]
pub(in crate::tools) enum SearchTool {
    Grep,
    Glob,
}

/// A call of `grep` or `glob`.
pub(in crate::tools) struct SearchCall {
    path: String,
    pattern: Pattern,
}

enum Pattern {
    Lines(Arc<RegexMatcher>),
    Paths(String),
}

impl SearchTool {
    pub(in crate::tools) const ALL: [Self; 2] = [Self::Grep, Self::Glob];

    pub(in crate::tools) fn spec(self) -> ToolSpec {
        let (name, description, pattern) = match self {
            Self::Grep => (
                "grep",
                "Find lines in the workspace's text files. Gives path:line:text. Skips what \
                 .gitignore lists.",
                "A regular expression as in ripgrep; begin with (?i) to ignore case",
            ),
            Self::Glob => (
                "glob",
                "Find the workspace's files by name. Skips what .gitignore lists.",
                "Such as src/**/*.{js,ts}. One without a slash matches at any depth",
            ),
        };
        let text = |about: &str| json!({"type": "string", "description": about});
        let path = text("The folder or file to search; the whole workspace by default");
        ToolSpec {
            name: name.to_owned(),
            description: description.to_owned(),
            input_schema: json!({
                "type": "object",
                "properties": {"pattern": text(pattern), "path": path},
                "required": ["pattern"],
                "additionalProperties": false,
            }),
            read_only: true,
        }
    }

    pub(in crate::tools) fn parse(self, args: &Value) -> Result<SearchCall, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            pattern: String,
            path: Option<String>,
        }

        let Arguments { pattern, path } =
            Arguments::deserialize(args).map_err(|it| it.to_string())?;
        if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("`pattern` must have 1 to {MAX_PATTERN_BYTES} bytes"));
        }
        let pattern = match self {
            Self::Grep => {
                let mut builder = RegexMatcherBuilder::new();
                builder.multi_line(true).crlf(true).line_terminator(Some(b'\n'));
                builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES);
                Pattern::Lines(builder.build(&pattern).map_err(|it| it.to_string())?.into())
            }
            Self::Glob => Pattern::Paths(pattern),
        };
        Ok(SearchCall {
            path: path.filter(|it| !it.is_empty()).unwrap_or_else(|| ".".to_owned()),
            pattern,
        })
    }
}

impl SearchCall {
    pub(in crate::tools) fn path(&self) -> &str {
        &self.path
    }

    pub(in crate::tools) async fn run(
        &self,
        context: &CallContext<'_>,
        is_wanted: PathFilter,
    ) -> Result<ToolResult, String> {
        let path = self.path.clone();
        let list = move |workspace: &Workspace| {
            let start = find(workspace, &path)?.target;
            Ok::<_, FileError>((walk::list(workspace, &start, &is_wanted)?, Arc::new(start)))
        };
        let searched = async {
            let (Listing { files, is_partial }, start) = context.blocking((), list).await?;
            let mut found = match &self.pattern {
                Pattern::Lines(matcher) => grep(context, &start, &files, matcher).await?,
                Pattern::Paths(pattern) => glob(context, &start, &files, pattern).await?,
            };
            found.stop_reason = found.stop_reason.or_else(|| {
                is_partial
                    .then(|| format!("the folder is too deep, or has over {MAX_VISITED} entries"))
            });
            Ok(ToolResult::text(found.describe()))
        };
        searched
            .await
            .map_err(|error: FileError| format!("Cannot search `{}`: {error}.", self.path))
    }
}

#[derive(Default)]
struct Found {
    lines: Vec<String>,
    /// How many files middleware has kept from the search.
    withheld: usize,
    too_large: usize,
    stop_reason: Option<String>,
}

impl Found {
    fn is_full(&self) -> bool {
        self.lines.len() > MAX_FOUND
    }

    fn describe(mut self) -> String {
        if self.is_full() {
            self.lines.truncate(MAX_FOUND);
            self.stop_reason = Some(format!("there are more than {MAX_FOUND} matches"));
        }
        let mut text = if self.lines.is_empty() {
            "Nothing matches. An ignored file or folder is searched only if `path` names it."
                .to_owned()
        } else {
            self.lines.join("\n")
        };
        let too_large = format!("are larger than {} MiB", MAX_FILE_BYTES >> 20);
        for (count, why) in [(self.withheld, "middleware withholds"), (self.too_large, &too_large)]
        {
            if count > 0 {
                let _ = write!(text, "\n[Files that {why} were not searched: {count}.]");
            }
        }
        if let Some(why) = self.stop_reason {
            let _ = write!(text, "\n[The search stopped early, because {why}. Narrow it.]");
        }
        text
    }
}

async fn glob(
    context: &CallContext<'_>,
    start: &Target,
    files: &[Listed],
    pattern: &str,
) -> Result<Found, FileError> {
    // Models also write a pattern as an absolute path.
    let root = context.workspace.root().to_string_lossy().replace('\\', "/");
    let (base, pattern) = match pattern.strip_prefix(&root).filter(|rest| rest.starts_with('/')) {
        Some(rest) => (Path::new(""), rest),
        None if start.is_folder()? => (start.path(), pattern),
        None => (start.folder(), pattern),
    };
    let matcher = path_matcher(pattern, false).map_err(std::io::Error::other)?;
    let names = String::from_iter(files.iter().flat_map(|file| [&file.path, "\n"]));
    let shown = (context.filter)(&start.path().to_string_lossy(), names).await;
    let shown: HashSet<_> = shown.text.lines().filter(|_| !shown.is_error).collect();
    let (visible, withheld): (Vec<_>, Vec<_>) =
        files.iter().map(|file| &file.path).partition(|path| shown.contains(path.as_str()));
    let matches = |path: &&String| {
        let path = Path::new(path);
        matcher.matched(path.strip_prefix(base).unwrap_or(path), false).is_ignore()
    };
    let lines = visible.into_iter().filter(matches).take(MAX_FOUND + 1).cloned().collect();
    Ok(Found { lines, withheld: withheld.len(), ..Found::default() })
}

async fn grep(
    context: &CallContext<'_>,
    start: &Arc<Target>,
    files: &[Listed],
    matcher: &Arc<RegexMatcher>,
) -> Result<Found, FileError> {
    let (fitting, large): (Vec<_>, Vec<_>) = files.iter().partition(|it| it.size <= MAX_FILE_BYTES);
    let (mut found, started) =
        (Found { too_large: large.len(), ..Found::default() }, Instant::now());
    let mut rest = fitting.into_iter().peekable();
    while rest.peek().is_some() && !found.is_full() && found.stop_reason.is_none() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(file) =
            rest.next_if(|_| bytes < BATCH_BYTES && batch.len() < MAX_BATCH_FILES)
        {
            bytes += file.size;
            batch.push((file.path.clone(), file.size));
        }
        let (memory, start) = (memory::reserve(bytes).await, Arc::clone(start));
        let read = move |_: &Workspace| {
            // A file that has gone or cannot be read is skipped, as a binary one is.
            let read = |(path, size): (String, u64)| {
                let content =
                    start.at(Path::new(&path)).ok()?.read(memory::allowance(size)).ok()?;
                is_text(&content).then(|| (path, String::from_utf8_lossy(&content).into_owned()))
            };
            Ok::<_, FileError>(Vec::from_iter(batch.into_iter().filter_map(read)))
        };
        let mut shown = Vec::new();
        for (path, text) in context.blocking(memory.clone(), read).await? {
            if started.elapsed() > TIME_LIMIT {
                found.stop_reason = Some(format!("it has taken {TIME_LIMIT:?}"));
                break;
            }
            match (context.filter)(&path, text).await {
                ToolResult { is_error: true, .. } => found.withheld += 1,
                ToolResult { text, .. } => shown.push((path, text)),
            }
        }
        let matcher = Arc::clone(matcher);
        let search = move |_: &Workspace| {
            let mut searcher = Searcher::new();
            for (path, text) in shown {
                let add = sinks::Lossy(|number, line| {
                    let line = excerpt(line.trim_end_matches(['\r', '\n']), MAX_LINE_BYTES);
                    found.lines.push(format!("{path}:{number}:{line}"));
                    Ok(!found.is_full())
                });
                searcher.search_slice(&*matcher, text.as_bytes(), add)?;
            }
            Ok::<_, FileError>(found)
        };
        found = context.blocking(memory, search).await?;
    }
    Ok(found)
}
