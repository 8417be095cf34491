//! Tool calls, their permission requests, and questions.

use super::Editor;
use crate::support::codex::{self, CodexRoom};
use crate::support::model::Reply;
use crate::support::*;

const PERMISSION: &str = "session/request_permission";

fn selected(option: &Value) -> Value {
    json!({ "result": { "outcome": { "outcome": "selected", "optionId": option } } })
}

/// Answers the next permission request with its option of this kind, and gives its call.
fn choose(editor: &mut Editor, kind: &str) -> Value {
    let request = editor.expect(PERMISSION);
    let options = request["params"]["options"].as_array().unwrap();
    let option = options.iter().find(|option| option["kind"] == kind).unwrap();
    editor.respond(&request, selected(&option["optionId"]));
    request["params"]["toolCall"].clone()
}

fn write(content: &str) -> Value {
    json!([{ "tool": "write", "args": { "path": "a.txt", "content": content } }])
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_call_has_its_kind_its_location_and_its_diff() {
    let room = Room::scripted();
    let mut editor = Editor::start(&room, &["--model", "script/any", "--yes"], json!({}));
    let (session, path) = (editor.new_session(json!([])), room.workspace.join("a.txt"));
    editor.play(
        &session,
        json!([
            { "tool": "write", "args": { "path": "a.txt", "content": "one\ntwo\n" } },
            { "tool": "edit", "args": { "path": "a.txt", "oldText": "two", "newText": "# 2" } },
            { "tool": "read", "args": { "path": "a.txt", "offset": 2 } },
            { "tool": "edit", "args": { "path": "a.txt", "oldText": "absent", "newText": "" } },
        ]),
    );
    let (calls, ends) = (editor.updates("tool_call"), editor.updates("tool_call_update"));
    let each = |all: &[Value], name| Vec::from_iter(all.iter().map(|it| it[name].clone()));
    assert_eq!(each(&calls, "kind"), ["edit", "edit", "read", "edit"]);
    assert_eq!(each(&ends, "status"), ["completed", "completed", "completed", "failed"]);
    assert_eq!(each(&calls, "toolCallId"), each(&ends, "toolCallId"));
    assert_eq!(
        calls[0]["content"],
        json!([{ "type": "content", "content": { "type": "text", "text": "```\none\ntwo\n```" } }]),
        "nobody was asked, so it is unknown whether the file is new"
    );
    let diff = json!({ "type": "diff", "path": path, "oldText": "two", "newText": "# 2" });
    assert_eq!([&calls[1]["content"][0], &ends[1]["content"][0]], [&diff; 2]);
    assert_eq!(calls[2]["locations"], json!([{ "path": path, "line": 2 }]));
    assert!(ends[2]["content"][0]["content"]["text"].as_str().unwrap().starts_with("```\n# 2\n"));
    assert_eq!(ends[3]["content"][0]["type"], "content", "a failed edit shows no diff");
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn the_user_can_reject_with_a_reason_or_allow_for_the_session() {
    let room = Room::scripted();
    let forms = json!({ "elicitation": { "form": {} } });
    let mut editor = Editor::start(&room, &["--model", "script/any"], forms);
    let session = editor.new_session(json!([]));
    let prompt =
        editor.start_playing(&session, json!([write("1")[0], write("2")[0], write("3")[0]]));
    let request = editor.expect(PERMISSION);
    editor.respond(&request, selected(&request["params"]["options"][3]["optionId"]));
    let form = editor.expect("elicitation/create");
    editor.respond(
        &form,
        json!({ "result": { "action": "accept", "content": { "question1": "Not 1." } } }),
    );
    choose(&mut editor, "allow_always");
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "end_turn");
    assert!(room.stores("and said: Not 1.") && room.read("a.txt").unwrap() == "3");
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_change_waits_for_permission_and_shows_what_it_would_replace() {
    let room = Room::scripted();
    room.write("a.txt", "old\n");
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    for (kind, status, content) in
        [("reject_once", "failed", "old\n"), ("allow_once", "completed", "new\n")]
    {
        let prompt = editor.start_playing(&session, write("new\n"));
        let asked = choose(&mut editor, kind);
        assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "end_turn");
        assert_eq!(asked["toolCallId"], editor.updates("tool_call")[0]["toolCallId"]);
        assert_eq!(asked["title"], "overwrite a.txt (4 bytes)");
        assert_eq!(
            [&asked["content"][0]["oldText"], &asked["content"][0]["newText"]],
            ["old\n", "new\n"]
        );
        assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], status);
        assert_eq!(room.read("a.txt").unwrap(), content);
    }
    let approval = &room.session(&session)["turns"][1]["approvals"][0];
    assert_eq!([&approval["outcome"], &approval["by"]], ["approved", "(editor)"]);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn no_other_answer_grants_permission() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let mut with_error = selected(&json!("allow"));
    with_error["error"] = json!({ "code": -32603, "message": "broken" });
    for answer in [
        selected(&json!("allow_always")),
        selected(&json!(true)),
        json!({ "result": { "outcome": { "outcome": "cancelled" } } }),
        json!({ "result": { "outcome": { "outcome": "newer", "optionId": "allow" } } }),
        json!({ "result": null }),
        json!({ "error": { "code": -32601, "message": "unknown" } }),
        with_error,
    ] {
        let prompt = editor.start_playing(&session, write("new"));
        let request = editor.expect(PERMISSION);
        editor.respond(&request, answer);
        editor.answer_to(prompt);
        assert!(editor.reply().contains("was denied"), "{}", editor.reply());
    }
    assert_eq!(room.read("a.txt"), None);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_cancel_withdraws_the_request_and_a_late_yes_does_nothing() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let prompt = editor.start_playing(&session, write("new"));
    let request = editor.expect(PERMISSION);
    editor.notify("session/cancel", json!({ "sessionId": session }));
    assert_eq!(editor.expect("$/cancel_request")["params"]["requestId"], request["id"]);
    editor.respond(&request, selected(&json!("allow")));
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "cancelled");
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "failed");
    editor.finish();
    assert_eq!(room.read("a.txt"), None);
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_command_outside_the_sandbox_asks_despite_yes_and_its_title_hides_nothing() {
    let room = Room::scripted();
    let mut editor = Editor::start(&room, &["--model", "script/any", "--yes"], json!({}));
    let session = editor.new_session(json!([]));
    let args = json!({ "command": "true\ntouch a.txt #\u{202e}\u{200b}\u{e0041}", "outsideSandbox": true });
    let prompt = editor.start_playing(&session, json!([{ "tool": "exec", "args": args }]));
    let asked = choose(&mut editor, "reject_once");
    editor.answer_to(prompt);
    let title = asked["title"].as_str().unwrap();
    assert!(title.starts_with("Run a command outside the sandbox"), "{title}");
    assert!(title.ends_with("true\ntouch a.txt #<U+202E><U+200B><U+E0041>"), "{title}");
    assert_eq!((&asked["kind"], room.read("a.txt")), (&json!("execute"), None));
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn an_approval_that_matches_no_call_for_certain_is_shown_as_a_call_of_its_own() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    // The host turns this text into a number, so the approval's details differ from the call.
    let args = json!({ "command": "touch a.txt", "timeoutSeconds": "5" });
    let prompt = editor.start_playing(&session, json!([{ "tool": "exec", "args": args }]));
    let asked = choose(&mut editor, "reject_once");
    editor.answer_to(prompt);
    let (calls, ends) = (editor.updates("tool_call"), editor.updates("tool_call_update"));
    assert_eq!([&calls[1]["toolCallId"], &ends[0]["toolCallId"]], [&asked["toolCallId"]; 2]);
    assert_eq!([&ends[0]["status"], &ends[1]["status"]], ["failed"; 2]);
    assert_eq!(room.read("a.txt"), None);
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp and scripts/install-agents"]
fn a_patch_of_the_real_codex_has_its_diff_and_its_permission_request() {
    let patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch";
    let room = CodexRoom::new(
        codex::NEWEST,
        [codex::freeform("apply_patch", patch), Reply::text("Done.")],
    );
    room.write("a.txt", "old\n");
    let mut editor = Editor::start(&room, &["--model", "local/gpt-5.5"], json!({}));
    let session = editor.new_session(json!([]));
    let prompt = editor.prompt(&session, json!([{ "type": "text", "text": "Change it" }]));
    let asked = choose(&mut editor, "allow_once");
    assert_eq!(editor.answer_to(prompt)["result"]["stopReason"], "end_turn");
    let path = room.workspace.join("a.txt");
    let diff = json!({ "type": "diff", "path": path, "oldText": "old\n", "newText": "new\n" });
    assert_eq!((&asked["content"][0], editor.updates("tool_call").len()), (&diff, 1));
    assert_eq!(room.read("a.txt").unwrap(), "new\n");
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn questions_become_a_form_without_secrets_or_else_stay_unanswered() {
    let room = Room::scripted();
    let choices = json!([{ "label": "2" }, { "label": "1", "description": "Fewer" }]);
    let steps = json!([{ "ask": [
        { "id": "count", "question": "How many?", "options": choices },
        { "id": "colour", "question": "Which?", "options": [{ "label": "Red" }], "isOther": true },
        { "id": "size", "question": "How big?", "options": [{ "label": "Small" }] },
        { "id": "name", "question": "Who?" },
        { "id": "pin", "question": "Your PIN?", "isSecret": true },
    ] }]);
    let answers = |editor: &Editor| serde_json::from_str::<Value>(&editor.reply()).unwrap();

    let forms = json!({ "elicitation": { "form": {} } });
    let mut editor = Editor::start(&room, &["--model", "script/any"], forms);
    let session = editor.new_session(json!([]));
    let prompt = editor.start_playing(&session, steps.clone());
    let request = editor.expect("elicitation/create");
    let fields = &request["params"]["requestedSchema"]["properties"];
    assert_eq!(fields["question1"]["oneOf"][1]["const"], "1");
    assert!(!request.to_string().contains("PIN"));
    let content = json!({
        "question1": "1", "question2_other": "Teal", "question3": "Huge", "question4": "Ada", "question5": "1234",
    });
    editor.respond(&request, json!({ "result": { "action": "accept", "content": content } }));
    editor.answer_to(prompt);
    let expected =
        json!({ "count": "1", "colour": "Teal", "size": null, "name": "Ada", "pin": null });
    assert_eq!(answers(&editor), expected);
    editor.finish();

    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    editor.play(&session, steps);
    assert!(answers(&editor).as_object().unwrap().values().all(Value::is_null));
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp"]
fn a_write_has_a_diff_only_if_that_is_whole_and_its_title_has_every_warning() {
    let room = Room::scripted();
    let mut editor = Editor::scripted(&room);
    let session = editor.new_session(json!([]));
    let mut ask = |content: &str| {
        let prompt = editor.start_playing(&session, write(content));
        let asked = choose(&mut editor, "reject_once");
        editor.answer_to(prompt);
        asked
    };
    let created = json!({ "type": "diff", "path": room.workspace.join("a.txt"), "newText": "new" });
    assert_eq!(ask("new")["content"][0], created);

    let lines = |word| String::from_iter((0..300).map(|number| format!("{word} {number}\n")));
    let long = "x".repeat(2000);
    for (old, new, warning) in [
        (
            lines("old").into_bytes(),
            lines("new"),
            "\n[101 removed and 300 added lines are not shown.]",
        ),
        (b"\xff\0\0".repeat(1000), "new".to_owned(), "\n[All of its 3000 bytes will be lost."),
        (format!("{long}\nold\n").into_bytes(), format!("{long}\nnew\n"), "overwrite a.txt"),
    ] {
        room.write("a.txt", old);
        let asked = ask(&new);
        let (title, content) =
            (asked["title"].as_str().unwrap(), asked["content"].as_array().unwrap());
        assert!(title.contains(warning) && title.lines().count() <= 2, "{title}");
        assert!(content.iter().all(|part| part["type"] == "content"), "{asked}");
    }
    editor.finish();
}

#[test]
#[ignore = "needs scripts/install-acp and scripts/install-agents"]
fn a_patch_that_moves_a_file_onto_another_names_both() {
    let patch = "*** Begin Patch\n*** Update File: a.txt\n*** Move to: b.txt\n@@\n-old\n+new\n*** End Patch";
    let room = CodexRoom::new(
        codex::NEWEST,
        [codex::freeform("apply_patch", patch), Reply::text("Done.")],
    );
    room.write("a.txt", "old\n");
    room.write("b.txt", "precious\n");
    let mut editor = Editor::start(&room, &["--model", "local/gpt-5.5"], json!({}));
    let session = editor.new_session(json!([]));
    let prompt = editor.prompt(&session, json!([{ "type": "text", "text": "Move it" }]));
    let asked = choose(&mut editor, "reject_once");
    editor.answer_to(prompt);
    let [a, b] = ["a.txt", "b.txt"].map(|name| room.workspace.join(name));
    assert_eq!(asked["locations"], json!([{ "path": a }, { "path": b }]));
    let title = asked["title"].as_str().unwrap();
    assert!(title.ends_with(&format!("\noverwrite {}", b.display())), "{title}");
    editor.finish();
}
