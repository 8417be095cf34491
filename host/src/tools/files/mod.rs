//! The tools `read`, `write` and `edit`, and the searches `grep` and `glob`.

mod align;
mod change;
mod context;
mod edit;
mod error;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod hard_links;
mod instructions;
mod lock;
mod masked;
mod memory;
mod names;
mod preview;
mod read;
mod search;
mod target;
mod walk;
mod workspace;
mod write;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tackroom_plugin_api::{ToolResult, ToolSpec};

pub(super) use self::change::ApprovedChange;
use self::change::Change;
pub(super) use self::context::CallContext;
use self::error::FileError;
pub(super) use self::instructions::workspace_instructions;
pub(super) use self::memory::Reservation;
pub use self::read::image_type;
pub(super) use self::read::load;
pub(super) use self::search::{PathFilter, SearchCall, SearchTool};
pub(super) use self::walk::path_matcher;
pub use self::workspace::Workspace;

/// One of the file tools.
#[derive(Clone, Copy)]
pub(super) enum FileTool {
    Read,
    Write,
    Edit,
}

/// A call of a file tool.
pub(super) struct FileCall {
    tool: FileTool,
    path: String,
    action: Action,
}

enum Action {
    Read { offset: Option<usize>, limit: Option<usize> },
    Change(Arc<Change>),
}

/// A tool's result, before middleware.
#[derive(Default)]
pub(super) struct Output {
    pub(super) result: ToolResult,
    /// The path that was read, as the file system spells it.
    pub(super) path: Option<String>,
    /// The caller keeps this until the result has been shortened.
    pub(super) memory: Reservation,
}

impl From<ToolResult> for Output {
    fn from(result: ToolResult) -> Self {
        Self { result, ..Self::default() }
    }
}

impl FileTool {
    pub(super) const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Edit];

    fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Edit => "edit",
        }
    }

    pub(super) fn spec(self) -> ToolSpec {
        let text = |about: &str| json!({"type": "string", "description": about});
        let count = |about: &str| json!({"type": "integer", "minimum": 1, "description": about});
        let path = text("Relative to the workspace, or absolute within it");
        let (description, properties, required): (_, _, &[&str]) = match self {
            Self::Read => (
                "Read a text file or an image (PNG, JPEG, GIF, WebP), or list a folder. Long text \
                 is cut in the middle; use offset and limit to read the rest.",
                json!({
                    "path": path,
                    "offset": count("The first line to return, counted from 1"),
                    "limit": count("The most lines to return"),
                }),
                &["path"],
            ),
            Self::Write => (
                "Create a file or replace all of its content. Missing folders are created.",
                json!({"path": path, "content": text("The file's whole content")}),
                &["path", "content"],
            ),
            Self::Edit => (
                "Replace one passage of a text file.",
                json!({
                    "path": path,
                    "oldText": text("The exact text to replace, which must occur exactly once"),
                    "newText": text("The text to put in its place"),
                }),
                &["path", "oldText", "newText"],
            ),
        };
        ToolSpec {
            name: self.name().to_owned(),
            description: description.to_owned(),
            input_schema: json!({
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": false,
            }),
            read_only: matches!(self, Self::Read),
        }
    }

    /// Checks the arguments by deserializing them, so that a short run need not compile a schema.
    pub(super) fn parse(self, args: &Value) -> Result<FileCall, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase", rename_all_fields = "camelCase", deny_unknown_fields)]
        enum Arguments {
            Read { path: String, offset: Option<usize>, limit: Option<usize> },
            Write { path: String, content: String },
            Edit { path: String, old_text: String, new_text: String },
        }

        let change = |change| Action::Change(Arc::new(change));
        let arguments = serde_json::from_value(json!({self.name(): args}));
        let (path, action) = match arguments.map_err(|error| error.to_string())? {
            Arguments::Read { path, offset, limit } => (path, Action::Read { offset, limit }),
            Arguments::Write { path, content } => (path, change(Change::Write { content })),
            Arguments::Edit { path, old_text: old, new_text: new } => {
                (path, change(Change::Edit { old, new }))
            }
        };
        Ok(FileCall { tool: self, path, action })
    }
}

impl FileCall {
    /// Describes a change and what it would replace, or says why it would be refused. A read gives
    /// `None`.
    pub(super) async fn dry_run(
        &self,
        context: &CallContext<'_>,
    ) -> Result<Option<(String, ApprovedChange)>, String> {
        let Action::Change(change) = &self.action else { return Ok(None) };
        let planned = change::dry_run(context, &self.path, change).await;
        planned.map(Some).map_err(|error| self.refusal(&error))
    }

    /// `approved` is what the user was shown, if the user was asked.
    pub(super) async fn run(
        &self,
        context: &CallContext<'_>,
        approved: Option<ApprovedChange>,
    ) -> Result<Output, String> {
        let ran = match &self.action {
            Action::Read { .. } => read::read(context, &self.path).await,
            Action::Change(change) => (change::run(context, &self.path, change, approved).await)
                .map(|done| ToolResult::text(done).into()),
        };
        ran.map_err(|error| self.refusal(&error))
    }

    /// Applies a read's `offset` and `limit` to its result after middleware.
    pub(super) fn select_lines(&self, result: ToolResult) -> ToolResult {
        match self.action {
            Action::Read { offset, limit } => read::select_lines(result, offset, limit),
            Action::Change(_) => result,
        }
    }

    fn refusal(&self, error: &FileError) -> String {
        let end = if matches!(error, FileError::NearMatch(_)) { '?' } else { '.' };
        format!("Cannot {} `{}`: {error}{end}", self.tool.name(), self.path)
    }
}
