//! A server's list of tools, read once and shared by every turn.

use std::sync::{Arc, Weak};

use serde_json::{Value, json};
use tackroom_plugin_api::{Failure, Tool, ToolInvocation, ToolResult, ToolSpec, async_trait};

use super::connection::Connection;
use super::instructions::Instructions;
use super::server::Server;
use super::{Launch, Lost, MAX_MESSAGE, full_name, source_name};
use crate::tools::Definition;

const MAX_TOOLS: usize = 20_000;
const MAX_PAGES: usize = 2_000;
/// The most bytes of one tool's description and schema.
const MAX_TOOL_BYTES: usize = 256 << 10;
const MAX_NAME: usize = 256;

#[derive(Default)]
pub(super) struct Catalogue {
    pub(super) tools: Vec<Arc<Definition>>,
    pub(super) lost: Vec<Lost>,
    pub(super) instructions: Option<Arc<Instructions>>,
}

/// The entries of all pages.
pub(super) async fn list(connection: &Connection) -> Result<Vec<Value>, String> {
    connection.mark_fresh();
    connection.subscribe().await;
    let (mut listed, mut bytes, mut params) = (Vec::new(), 0, json!({}));
    for _ in 0..MAX_PAGES {
        let mut page = connection.request("tools/list", params).await.map_err(|error| {
            let lead = if error.refused { "it refused to list them: " } else { "" };
            format!("{lead}{}", error.why)
        })?;
        bytes += page.to_string().len();
        let Some(Value::Array(tools)) = page.get_mut("tools") else {
            return Err("its answer to `tools/list` has no list of tools".to_owned());
        };
        listed.append(tools);
        if listed.len() > MAX_TOOLS || bytes > MAX_MESSAGE {
            return Err(format!(
                "its list has over {MAX_TOOLS} tools or {} MiB",
                MAX_MESSAGE >> 20
            ));
        }
        match page["nextCursor"].as_str() {
            None | Some("") => return Ok(listed),
            Some(cursor) => params = json!({ "cursor": cursor }),
        }
    }
    Err(format!("its list has over {MAX_PAGES} pages"))
}

impl Catalogue {
    /// Checks each entry. It compiles no schema.
    pub(super) fn new(
        launch: &Launch,
        server: &Weak<Server>,
        listed: Vec<Value>,
        instructions: Option<String>,
    ) -> Self {
        let (mut catalogue, source) = (Self::default(), source_name(&launch.name));
        catalogue.instructions = instructions.and_then(|text| Instructions::new(launch, &text));
        for entry in listed {
            let name = entry["name"].as_str().unwrap_or_default().to_owned();
            match spec(launch, &name, entry) {
                Ok(spec) => {
                    let tool = Arc::new(RemoteTool { server: server.clone(), name });
                    catalogue.tools.push(Definition::foreign(source.clone(), spec, tool));
                }
                Err(reason) => {
                    catalogue
                        .lost
                        .push(launch.lost(Some(&full_name(&launch.name, &name)), &reason));
                }
            }
        }
        catalogue
    }
}

fn spec(launch: &Launch, name: &str, mut entry: Value) -> Result<ToolSpec, String> {
    if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
        return Err(format!("its name is not 1 to {MAX_NAME} bytes of plain text"));
    }
    launch.secrets.scrub_json(&mut entry);
    let schema = match entry["inputSchema"].take() {
        Value::Null => json!({ "type": "object" }),
        schema @ Value::Object(_) => schema,
        _ => return Err("its schema is not a JSON object".to_owned()),
    };
    let description = entry["description"].as_str().or(entry["title"].as_str()).unwrap_or_default();
    if description.len() + schema.to_string().len() > MAX_TOOL_BYTES {
        return Err(format!("its description and schema take over {} KiB", MAX_TOOL_BYTES >> 10));
    }
    // A provider refuses a whole request for one invalid schema.
    Definition::check_schema(&schema)?;
    Ok(ToolSpec {
        name: full_name(&launch.name, entry["name"].as_str().unwrap_or_default()),
        description: description.to_owned(),
        input_schema: schema,
        read_only: launch.config.trust_read_only_hints
            && entry["annotations"]["readOnlyHint"] == true,
    })
}

/// One of a server's tools. The reference is weak, because the turn's configuration owns the
/// server.
struct RemoteTool {
    server: Weak<Server>,
    name: String,
}

#[async_trait]
impl Tool for RemoteTool {
    /// Gives only the name. The [`Definition`] holds the description and the schema, which are
    /// large.
    fn spec(&self) -> ToolSpec {
        ToolSpec { name: self.name.clone(), ..ToolSpec::default() }
    }

    async fn execute(&self, call: &ToolInvocation) -> Result<ToolResult, Failure> {
        let server = self.server.upgrade();
        let server =
            server.ok_or_else(|| Failure::harness("its server is no longer configured"))?;
        Ok(server.call(&self.name, &call.args).await)
    }
}
