//! What real clients need: their own tools, the Responses API and safe retries.

mod agents;
mod open_webui;
mod packages;
mod responses;
mod retries;
mod tools;

use crate::builtin::Rig;
use crate::support::http::Response;
use crate::support::model::{Api, ModelServer, Reply, Request};
use crate::support::server::{Client, completion, with};
use crate::support::{Value, json};

const RESPONSES: &str = "/v1/responses";

/// A client's tool that takes a city, in the shape of the Responses API.
fn function(name: &str) -> Value {
    let city = json!({ "city": { "type": "string" } });
    let parameters = json!({ "type": "object", "properties": city, "required": ["city"] });
    json!({ "type": "function", "name": name, "description": "Looks it up.", "parameters": parameters })
}

/// A script's step that calls the client's `weather`, and says its result.
fn weather(city: &str) -> Value {
    json!({ "tool": "weather", "args": { "city": city } })
}

/// A chat completion's request with the tool `weather`, as a client keeps it between rounds.
#[derive(Clone)]
struct Chat(Value);

impl Chat {
    fn new(model: &str, prompt: impl ToString) -> Self {
        let tools = json!([{ "type": "function", "function": function("weather") }]);
        Self(with(completion(model, prompt), json!({ "tools": tools })))
    }

    fn with(self, more: Value) -> Self {
        Self(with(self.0, more))
    }

    fn send(&self, client: &Client) -> Response {
        client.complete(self.0.clone())
    }

    fn send_with(&self, client: &Client, header: &str) -> Response {
        client.connect().call("POST /v1/chat/completions", &[header], &self.0.to_string())
    }

    /// The next request, which has the response's message and a result for each of its calls.
    #[track_caller]
    fn answering(&self, response: &Response, results: &[&str]) -> Self {
        let choice = &response.is(200)["choices"][0];
        assert_eq!(choice["finish_reason"], "tool_calls", "{choice}");
        let calls = choice["message"]["tool_calls"].as_array().unwrap();
        assert_eq!(calls.len(), results.len(), "{choice}");
        let result = |(call, text): (&Value, _)| json!({ "role": "tool", "tool_call_id": call["id"], "content": text });
        let mut next = self.clone();
        let messages = next.0["messages"].as_array_mut().unwrap();
        messages.push(choice["message"].clone());
        messages.extend(calls.iter().zip(results).map(result));
        next
    }
}

fn turn_of(response: &Response) -> String {
    format!("/api/turns/{}", response.header("x-request-id").unwrap())
}

fn session_of(response: &Response) -> String {
    response.header("x-tackroom-session").unwrap().to_owned()
}

/// The names of the tools that a model was offered.
fn offered(request: &Request) -> Vec<String> {
    let name = |it: &Value| it.get("function").unwrap_or(it)["name"].as_str().map(str::to_owned);
    request.body["tools"].as_array().into_iter().flatten().filter_map(name).collect()
}

/// The built-in runtime on a model that answers `Weather in A and B` with a call for each city,
/// results with a report of them, and anything else with all that was said.
fn forecaster() -> Rig {
    let respond = |request: &Request| {
        let said = request.conversation();
        let results = said.iter().rev().map_while(|line| line.strip_prefix("result: "));
        let results: Vec<_> = results.collect();
        let reply = match said.last().unwrap().strip_prefix("user: Weather in ") {
            Some(cities) if offered(request).contains(&"weather".to_owned()) => {
                let call = |reply: Reply, city| reply.and_call("weather", json!({ "city": city }));
                cities.split(" and ").fold(Reply::text("Looking.").reasoning("Hm."), call)
            }
            _ if results.is_empty() => Reply::text(&said.join("|")),
            _ => Reply::text(&Vec::from_iter(results.into_iter().rev()).join(", ")),
        };
        reply.usage(10, 0, 2)
    };
    Rig::on(Api::Chat, ModelServer::answering(respond))
}
