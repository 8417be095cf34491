//! What `chat` shows, and what becomes of text that is typed during a turn.

use super::*;

/// A command that runs until the file `go` exists.
const WAIT: &str = "until [ -e go ]; do sleep 0.05; done; seq 100";

#[test]
fn typed_text_steers_the_turn_whose_command_output_and_cost_are_shown() {
    let call = Reply::call("exec", json!({ "command": WAIT })).usage(1000, 0, 100);
    let model = ModelServer::start([call, Reply::text("It is blue.").usage(2000, 500, 100)]);
    let room = with_model(&model, json!({}));
    let mut chat = room.at_terminal(&["chat", "--session", "s", "--yes"]);
    chat.enter("Paint it")
        .expect("[exec ")
        .press("Use red\x17blue\r")
        .expect("[steering: Use blue]");
    chat.press("/status\r").expect("waits for the end of the turn");
    room.write("go", "");
    chat.expect("[earlier lines: 95]")
        .expect("| 100")
        .expect("| [exit status 0]")
        .expect("It is blue.");
    chat.expect("[3,000 tokens in (500 cached), 200 out, $0.00");
    chat.expect(room.workspace.to_str().unwrap())
        .expect("workspace-write, without the network")
        .expect("allow, so");
    chat.prompt().press("\x04").wait().ok();
    assert!(model.requests()[1].mentions("Use blue"));

    let mut resumed = room.at_terminal(&["chat", "--continue"]);
    resumed.expect("| Use blue").expect("| It is blue.").prompt().press("\x04").wait().ok();
    let listed = room.tackroom(&["sessions", "list"]).stdout;
    assert!(listed.ends_with(&format!("{}  Paint it\n", room.workspace.display())), "{listed}");
}

#[test]
fn the_end_of_a_half_typed_line_answers_no_approval_and_lines_keep_their_order() {
    let room = Room::scripted();
    room.configure(json!({ "tools": { "rules": [{ "tool": "exec", "command": "sh wait", "action": "allow" }] } }));
    room.write("wait", WAIT);
    let mut chat = room.at_terminal(&["chat", "-m", "script/any", "--session", "s"]);
    chat.enter(&json!([exec("sh wait"), exec("touch a")]).to_string()).expect("[exec ");
    chat.press("keep the dat").expect("> keep the dat");
    room.write("go", "");
    chat.expect("a request waits").press("a\r/exit\r").expect("[y/N] ").press("n\r").wait().ok();
    assert_eq!(
        (room.read("a"), room.transcript("s").pop()),
        (None, Some("assistant: keep the data".into()))
    );
}

#[test]
fn text_that_cannot_steer_is_the_next_message_and_half_a_line_is_kept() {
    let room = Room::scripted();
    let mut chat = room.at_terminal(&["chat", "-m", "script/any", "--session", "s", "--yes"]);
    chat.enter(&json!([exec(WAIT)]).to_string()).expect("[exec ");
    chat.press("second\r").expect("this will be the next message").press("thi").expect("> thi");
    room.write("go", "");
    chat.expect("> second").expect("second").expect("> thi");
    chat.press("rd\r").expect("third").prompt().press("\x04").wait().ok();
    let said = room.transcript("s");
    assert!(
        said.ends_with(
            &["user: second", "assistant: second", "user: third", "assistant: third"]
                .map(String::from)
        ),
        "{said:?}"
    );
}
