//! A client's own tools on real agents.

use super::*;
use crate::acp::rig::{Agent, CLAUDE, CODEX, OPENCODE, Rig, on_every_agent};

on_every_agent!(story, on_codex: CODEX, on_claude_code: CLAUDE, on_opencode: OPENCODE);

fn story(agent: Agent) {
    let rig = Rig::new(agent);
    let server = rig.serve(&[]);
    let name = format!("{}weather", agent.prefix);
    let call = |city| rig.host_call("weather", json!({ "city": city }));
    let ask = |input: Value, previous: &Value| {
        let tools = [function("weather")];
        let request = json!({ "model": "tackroom/main", "input": input, "tools": tools, "previous_response_id": previous["id"] });
        server.post(RESPONSES, request).is(200)
    };

    // An agent decides by itself whether it makes two calls together.
    rig.model.add([call("Oslo").and_call(&name, json!({ "city": "Rome" })), Reply::text("Mixed.")]);
    let mut response = ask(json!("Weather?"), &Value::Null);
    while response["output"][0]["type"] == "function_call" {
        let result = |call: &Value| {
            let output = if call["arguments"] == r#"{"city":"Oslo"}"# { "frosty" } else { "balmy" };
            json!({ "type": "function_call_output", "call_id": call["call_id"], "output": output })
        };
        response =
            ask(response["output"].as_array().unwrap().iter().map(result).collect(), &response);
    }
    assert_eq!(response["output"][0]["content"][0]["text"], "Mixed.");
    assert!(rig.last_request().mentions("frosty") && rig.last_request().mentions("balmy"));
    let session = response["tackroom"]["session"].clone();
    assert_eq!(rig.session(session.as_str().unwrap())["turns"].as_array().unwrap().len(), 1);

    rig.model.add([Reply::text("Still mixed.")]);
    assert_eq!(ask(json!("And now?"), &response)["tackroom"]["session"], session);
    assert!(rig.last_request().mentions("frosty"));

    // Results that come after their turn has ended reach the model too, here without any tools.
    rig.model.add([call("Bern"), Reply::text("Misty.")]);
    let chat = Chat::new("tackroom/main", "Weather?");
    let last =
        chat.answering(&chat.send(&server), &["foggy"]).with(json!({ "tool_choice": "none" }));
    assert_eq!(last.send(&server).text(), "Misty.");
    assert!(rig.last_request().mentions("foggy"));
    assert_eq!(rig.offered_tools(), [""; 0]);
    server.stop();
}
