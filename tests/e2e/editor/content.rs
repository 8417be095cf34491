//! Images, files and instructions on their way to the model, and files on their way back.

use tackroom::api::Media;

use super::{Editor, error_code, with_model};
use crate::builtin::images::png;
use crate::support::model::Reply;
use crate::support::*;

fn base64(bytes: impl AsRef<[u8]>) -> String {
    Media::new("", bytes.as_ref()).to_base64()
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn images_files_links_and_instructions_reach_the_model() {
    let (room, model) = with_model([Reply::text("Seen.")]);
    let mut editor = Editor::start(&room, &["--model", "acme/m"], json!({}));
    let instructions =
        json!({ "mode": "append", "content": [{ "type": "text", "text": "Rhyme." }] });
    let params = json!({ "cwd": room.workspace, "mcpServers": [], "systemPrompt": instructions });
    let session = editor.ok("session/new", params)["sessionId"].as_str().unwrap().to_owned();
    let image = base64(png(2, 2));
    let prompt = editor.prompt(&session, json!([
        { "type": "text", "text": "/compare " },
        { "type": "resource", "resource": { "uri": "file:///p/my%20a.md#L1:2", "text": "```\nx" } },
        { "type": "text", "text": "with" },
        { "type": "resource_link", "name": "b", "uri": "file:///p/b.rs" },
        { "type": "resource", "resource": { "uri": "editor:c", "blob": base64("plain") } },
        { "type": "image", "mimeType": "image/jpeg", "data": image },
    ]));
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "end_turn");
    let text = "user: /compare /p/my a.md#L1:2 with /p/b.rs editor:c\n\n\
                The content of /p/my a.md#L1:2:\n````\n```\nx\n````\n\n\
                The content of editor:c:\n```\nplain\n```";
    let request = model.requests().remove(0);
    let mut sent = request.conversation();
    sent.sort();
    assert_eq!(sent, [&format!("image: {image}"), text]);
    assert!(request.body["messages"][0]["content"].as_str().unwrap().contains("Rhyme."));

    editor.reopen("session/load", &session);
    let replayed = &editor.updates("user_message_chunk")[1]["content"];
    assert_eq!(*replayed, json!({ "type": "image", "mimeType": "image/png", "data": image }));
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn content_that_no_model_takes_is_refused_by_its_place() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let image = |data| json!({ "type": "image", "mimeType": "image/png", "data": data });
    let binary = json!({ "uri": "file:///a.bin", "blob": base64([0, 159]) });
    for (block, problem) in [
        (image("%%".to_owned()), "`prompt[0]` has data that is not base64"),
        (image(base64("text")), "`prompt[0]` is not a PNG"),
        (
            json!({ "type": "audio", "mimeType": "audio/wav", "data": "" }),
            "`prompt[0]` is of a kind",
        ),
        (json!({ "type": "resource", "resource": binary }), "`prompt[0]` is neither text nor"),
        (json!({ "type": "text", "text": " " }), "the message is empty"),
    ] {
        let prompt = editor.prompt(&session, json!([block]));
        let refused = editor.answer_to(prompt);
        assert_eq!(error_code(&refused), (-32602, "invalid_request"));
        assert!(refused["error"]["message"].as_str().unwrap().starts_with(problem), "{refused}");
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_delivered_image_is_shown_and_another_file_is_linked() {
    let room = Room::scripted();
    room.write("a.png", png(2, 2));
    room.write("b.txt", "notes");
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let args = json!({ "media": ["a.png", "b.txt"] });
    editor.play(&session, json!([{ "tool": "message", "args": args, "quiet": true }]));
    let chunks = editor.updates("agent_message_chunk");
    let (image, link) = (&chunks[0]["content"], &chunks[1]["content"]);
    assert_eq!([&image["type"], &image["data"]], ["image", &base64(png(2, 2))]);
    assert_eq!([&link["type"], &link["mimeType"]], ["resource_link", "text/plain"]);
    let path = link["uri"].as_str().unwrap().strip_prefix("file://").unwrap();
    assert_eq!(std::fs::read_to_string(path).unwrap(), "notes");
    editor.finish();
}
