//! Serves the host's tools over the Model Context Protocol, on any transport.

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Malformed, ToolNames, parse};
use crate::{Attempt, Failure, Media, ToolCall, ToolResult, ToolSpec, Turn};

const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

/// The extensions of MCP that one agent program understands.
#[derive(Debug, Clone, Default)]
pub struct McpOptions {
    /// The `_meta` that each tool is listed with.
    pub tool_meta: Option<Value>,
    /// The key in a call's `_meta` that holds the model's id for the call. Without one, the host
    /// makes up an id.
    pub call_id_key: Option<String>,
}

/// The host's tools of one attempt, as an MCP server. The plugin carries the JSON-RPC messages.
pub struct McpServer {
    turn: Turn,
    tools: Vec<ToolSpec>,
    names: ToolNames,
    options: McpOptions,
    /// The request id of each running call. Dropping its sender cancels the call.
    calls: Mutex<Vec<(Value, oneshot::Sender<()>)>>,
}

type Response = BoxFuture<'static, Result<Option<Value>, Failure>>;

#[derive(Deserialize)]
struct Request {
    id: Option<Value>,
    method: String,
    #[serde(default)]
    params: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialize {
    protocol_version: String,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Option<Value>,
    #[serde(default, rename = "_meta")]
    meta: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancelled {
    request_id: Value,
}

impl McpServer {
    /// The server's name. Programs put it into the tool names that the model sees.
    pub const NAME: &str = "tackroom";
    /// What most programs put before the name of each of the server's tools.
    pub const TOOL_PREFIX: &str = "mcp__tackroom__";

    /// The names under which a server lists these tools. They leave room for
    /// [`TOOL_PREFIX`](Self::TOOL_PREFIX). Use them for the calls in seeded history too.
    pub fn tool_names(tools: &[ToolSpec]) -> ToolNames {
        ToolNames::new(tools, ToolNames::MAX_LEN - Self::TOOL_PREFIX.len(), |_| false)
    }

    /// A server for the attempt's tools. It lists them by name, so that their order is stable.
    pub fn new(attempt: &Attempt, turn: &Turn, options: McpOptions) -> Self {
        let mut tools = attempt.tools.clone();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        let names = Self::tool_names(&tools);
        Self { turn: turn.clone(), tools, names, options, calls: Mutex::default() }
    }

    /// Handles one message of the client, and returns the response. A notification has none.
    ///
    /// A tool call starts at once, and dropping the future withdraws it. The future fails as
    /// cancelled if the client cancels the call or the turn ends. Send no response in that case,
    /// because the program would pass it to the model and go on.
    pub fn handle(&self, message: &Value) -> BoxFuture<'static, Result<Option<Value>, Failure>> {
        let Request { id, method, params } = match parse("a request", message) {
            Ok(request) => request,
            Err(wrong) => return error(&Value::Null, INVALID_REQUEST, &wrong.problem),
        };
        let Some(id) = id else {
            if let ("notifications/cancelled", Ok(Cancelled { request_id })) =
                (method.as_str(), parse(&method, &params))
            {
                self.calls.lock().retain(|(id, _)| *id != request_id);
            }
            return ready(Ok(None)).boxed();
        };
        let answer = |result| Ok(ready(Ok(Some(success(&id, result)))).boxed());
        let response: Result<Response, Malformed> = match method.as_str() {
            "initialize" => parse(&method, &params).and_then(|hello| answer(greeting(hello))),
            "ping" => answer(json!({})),
            "tools/list" => answer(self.list()),
            "tools/call" => parse(&method, &params).map(|call| self.call(id.clone(), call)),
            _ => return error(&id, METHOD_NOT_FOUND, "Method not found"),
        };
        response.unwrap_or_else(|wrong| error(&id, INVALID_PARAMS, &wrong.problem))
    }

    fn list(&self) -> Value {
        let describe = |tool: &ToolSpec| {
            let mut listed = json!({
                "name": self.names.for_agent(&tool.name),
                "description": tool.description,
                "inputSchema": tool.input_schema,
                "annotations": { "readOnlyHint": tool.read_only },
            });
            if let Some(meta) = &self.options.tool_meta {
                listed["_meta"] = meta.clone();
            }
            listed
        };
        json!({ "tools": self.tools.iter().map(describe).collect::<Value>() })
    }

    fn call(&self, id: Value, Call { name, arguments, meta }: Call) -> Response {
        let call_id = self.options.call_id_key.as_ref().and_then(|key| meta.get(key)?.as_str());
        let result = self.turn.call_tool(&ToolCall {
            id: call_id.unwrap_or_default().to_owned(),
            name: self.names.for_host(&name).to_owned(),
            args: arguments.unwrap_or_else(|| json!({})),
        });
        let (cancel, cancelled) = oneshot::channel();
        let mut calls = self.calls.lock();
        calls.retain(|(_, cancel)| !cancel.is_closed());
        calls.push((id.clone(), cancel));
        Box::pin(async move {
            tokio::select! {
                biased;
                _ = cancelled => Err(Failure::cancelled()),
                result = result => Ok(Some(success(&id, content(&result?)))),
            }
        })
    }
}

/// Whether the file is a PNG, JPEG, GIF or WebP image. Model APIs refuse other types.
pub fn is_common_image(file: &Media) -> bool {
    Media::COMMON_IMAGE_TYPES.contains(&file.mime.as_str())
}

/// The server uses only what all versions of MCP have, so it agrees to the client's version.
fn greeting(Initialize { protocol_version }: Initialize) -> Value {
    json!({
        "protocolVersion": protocol_version,
        "capabilities": { "tools": {} },
        "serverInfo": { "name": McpServer::NAME, "version": env!("CARGO_PKG_VERSION") },
    })
}

/// A result's `details` are left out, because a program may show them in place of the text.
fn content(result: &ToolResult) -> Value {
    let images = result.media.iter().filter(|file| is_common_image(file));
    let images =
        images.map(|it| json!({ "type": "image", "mimeType": it.mime, "data": it.to_base64() }));
    let blocks = [json!({ "type": "text", "text": result.text })].into_iter().chain(images);
    json!({ "content": blocks.collect::<Value>(), "isError": result.is_error })
}

fn success(id: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "result": result })
}

fn error(id: &Value, code: i32, message: &str) -> Response {
    let error = json!({ "code": code, "message": message });
    ready(Ok(Some(json!({ "jsonrpc": "2.0", "id": id, "error": error })))).boxed()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::bridge::{Reply, Service, TurnHost};
    use crate::{CancellationToken, Event};

    /// Answers each tool call with the call itself as text.
    struct Echo;

    impl TurnHost for Echo {
        fn emit(&self, _: Event) {}

        fn emit_text(&self, _: &str) {}

        fn request(&self, _: Service, call: &str) -> BoxFuture<'static, Reply> {
            ready(ToolResult::text(call).into()).boxed()
        }
    }

    fn server() -> McpServer {
        let options = McpOptions { call_id_key: Some("id".into()), ..McpOptions::default() };
        let turn = Turn::new(Arc::new(Echo), CancellationToken::new());
        McpServer::new(&Attempt::default(), &turn, options)
    }

    #[tokio::test]
    async fn a_cancel_ends_only_the_call_that_it_names() {
        let server = server();
        let params = json!({ "name": "read", "_meta": { "id": "c1" } });
        let [first, second] = [1, 2].map(|id| {
            server.handle(&json!({ "id": id, "method": "tools/call", "params": params }))
        });
        let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } });
        assert_eq!(server.handle(&cancel).await, Ok(None));
        assert_eq!(first.await, Err(Failure::cancelled()));
        let text = r#"{"id":"c1","name":"read","args":{}}"#;
        let result = json!({ "content": [{ "type": "text", "text": text }], "isError": false });
        assert_eq!(second.await, Ok(Some(success(&json!(2), result))));
    }

    #[tokio::test]
    async fn a_call_may_have_null_for_its_optional_fields() {
        let params = json!({ "name": "read", "arguments": null, "_meta": null });
        let call = json!({ "id": 1, "method": "tools/call", "params": params });
        let response = server().handle(&call).await.unwrap().unwrap();
        assert_eq!(
            response["result"]["content"][0]["text"],
            r#"{"id":"","name":"read","args":{}}"#
        );
    }

    #[tokio::test]
    async fn a_bad_request_gets_an_error_that_says_what_is_wrong() {
        for (request, code, message) in [
            (json!({ "id": 1 }), -32600, "missing field `method`"),
            (json!({ "id": 1, "method": "server/discover" }), -32601, "Method not found"),
            (
                json!({ "id": 1, "method": "tools/call", "params": {} }),
                -32602,
                "missing field `name`",
            ),
        ] {
            let response = server().handle(&request).await.unwrap().unwrap();
            assert_eq!(response["error"], json!({ "code": code, "message": message }));
        }
    }
}
