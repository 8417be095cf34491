//! The requests of one chat in Open WebUI.

use tackroom::api::Media;

use super::*;
use crate::builtin::images::png;
use crate::support::checkout;

fn fixture(call: &str) -> Value {
    let text = std::fs::read_to_string(checkout().join("tests/clients/open_webui.json")).unwrap();
    let image = Media::new("image/png", png(4, 4)).to_data_url();
    serde_json::from_str(&text.replace("CALL", call).replace("IMAGE", &image)).unwrap()
}

#[test]
fn a_chat_with_native_tools_an_image_and_its_background_tasks_works() {
    let rig = forecaster();
    let server = rig.room.serve(&[]);
    let user = server.client(rig.room.token("webui", "user", &[]));
    let model = user.get("/v1/models").is(200)["data"][0]["id"].clone();
    let chat = |messages: &[Value]| {
        let request =
            json!({ "model": model, "messages": messages, "tools": fixture("")["tools"] });
        let choices = user.stream(request).events().into_iter().map(|it| it["choices"][0].clone());
        let choices: Vec<_> = choices.collect();
        let text: String =
            choices.iter().filter_map(|it| it["delta"]["content"].as_str()).collect();
        (text, choices.iter().find_map(|it| it["delta"]["tool_calls"].get(0).cloned()))
    };

    let mut messages = vec![fixture("")["question"].clone()];
    let call = chat(&messages).1.unwrap();
    assert_eq!((&call["index"], &call["function"]["name"]), (&json!(0), &json!("weather")));
    let fixture = fixture(call["id"].as_str().unwrap());
    let list = |name: &str| fixture[name].as_array().unwrap().clone();
    messages.extend(list("afterCalls"));
    assert_eq!(chat(&messages), ("dry".to_owned(), None));
    server.counts(r#"tackroom_turns_total{harness="builtin",outcome="ok"} 1"#);

    for task in list("tasks") {
        assert!(user.complete(with(task, json!({ "model": model }))).text().contains("### Task:"));
    }
    messages.extend(list("nextMessage"));
    let heard = chat(&messages).0;
    assert!(heard.contains("result: dry|assistant: dry|") && heard.contains("image: "), "{heard}");

    // A connection can be set to the Responses API, also in the middle of a chat.
    user.post(RESPONSES, json!({ "model": model, "input": list("asResponses") })).is(200);
    assert!(rig.last().conversation().contains(&"result: dry".to_owned()));
}
