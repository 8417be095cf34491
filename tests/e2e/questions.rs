//! Questions and approvals at a terminal.

use crate::support::*;

fn play(room: &Room, steps: Value, options: &[&str]) -> Terminal {
    let run = ["run", &steps.to_string(), "-m", "script/any", "--session", "s", "--json"];
    room.at_terminal(&[&run, options].concat())
}

fn colour() -> Value {
    let options = ["Red", "Green\x1b[2J", "Blue"].map(|label| json!({ "label": label }));
    json!({ "id": "c", "header": "Colour", "question": "Which?", "options": options, "isOther": true })
}

fn write_step() -> Value {
    json!({ "tool": "write", "args": { "path": "a", "content": "new\x1b[2J" } })
}

#[test]
fn a_question_is_shown_while_replies_are_not_and_takes_a_number_a_label_or_text() {
    let room = Room::scripted();
    for (typed, answer) in [("2", "Green\x1b[2J"), ("blue", "Blue"), ("dark red", "dark red")] {
        let mut terminal = play(&room, json!([{ "ask": [colour()] }]), &[]);
        terminal.expect("Colour: Which?").expect("2. Green␛[2J").expect("Answer: ");
        let ran = terminal.press(typed).press("\r").wait();
        assert!(!ran.stderr.contains('\x1b'));
        assert_eq!(ran.text(), json!({ "c": answer }).to_string());
    }
}

#[test]
fn several_questions_take_their_lines_at_once_and_the_end_of_input_leaves_the_rest_open() {
    let room = Room::scripted();
    let steps = json!([{ "ask": [colour(), { "id": "n" }, { "id": "z" }] }]);
    let mut terminal = play(&room, steps, &[]);
    terminal.expect("Answer 1: ").press("n: Ada\r1\r").expect("Answer 3: ").press("\x04");
    assert_eq!(terminal.wait().text(), r#"{"c":"Red","n":"Ada","z":null}"#);
}

#[test]
fn without_a_terminal_nobody_is_asked_and_input_is_no_answer() {
    let room = Room::scripted();
    let steps = json!([{ "ask": [colour()] }, write_step()]);
    let ran = room.start(steps, &["--json", "--no-stdin"]).feed("1\ny\n").wait().exits(3);
    let text = ran.json()["text"].as_str().unwrap().to_owned();
    assert!(text.starts_with(r#"{"c":null}"#) && text.contains("nobody to ask"), "{text}");
    assert_eq!(room.read("a"), None);
}

#[test]
fn an_approval_shows_the_action_and_only_a_yes_allows_it() {
    let room = Room::scripted();
    for (typed, allowed) in [("\r", false), ("yep\rn\r", false), ("\x04", false), ("d\rY\r", true)]
    {
        let mut terminal = play(&room, json!([write_step()]), &[]);
        terminal.expect("| create ").expect("new␛[2J").expect("[y/N] ").press(typed);
        assert_eq!(terminal.wait().text().contains("denied"), !allowed);
        assert_eq!(room.read("a").is_some(), allowed);
    }
}

#[test]
fn a_summary_cannot_forge_the_prompt_nor_push_its_start_out_of_sight() {
    let room = Room::scripted();
    let forged = "Approval needed for read:";
    let content = format!("{}{forged}\n{forged}\r\u{202e}{}end", " ".repeat(197), "\n".repeat(60));
    let steps = json!([{ "tool": "write", "args": { "path": "a", "content": content } }]);
    let mut terminal = play(&room, steps, &[]);
    terminal.expect("␍<U+202E>").expect("end").expect("They begin:\r\n| create ").expect("[y/N] ");
    let screen = terminal.screen();
    let unmarked: Vec<_> = screen.lines().filter(|row| !row.starts_with(['|', ':'])).collect();
    assert!(unmarked.len() == 5 && unmarked[0] == "Approval needed for write:", "{screen}");
    assert!(screen.lines().all(|row| row.chars().count() <= 200), "{screen}");
    assert_eq!(terminal.press("n\r").wait().ok().json()["denied"][0]["reason"], "user");
}

#[test]
#[cfg(target_os = "linux")]
fn an_answer_that_the_terminal_cut_short_is_asked_for_again() {
    let room = Room::scripted();
    let mut terminal = play(&room, json!([{ "ask": ["Why?"] }]), &[]);
    terminal.expect("Answer: ").press(&"x".repeat(5000)).press("\r").expect("cut that line short");
    assert_eq!(terminal.expect("Answer: ").press("so\r").wait().text(), r#"{"Why?":"so"}"#);
}

#[test]
fn a_yes_that_was_typed_before_the_request_does_not_count() {
    let room = Room::scripted();
    let holder = room.start(json!([{ "text": "Held.", "sleepMs": 600_000 }]), &["--session", "s"]);
    holder.expect("Held.");
    let mut terminal = play(&room, json!([write_step()]), &[]);
    terminal.press("y\r").expect("y\r\n");
    drop(holder);
    assert!(terminal.expect("[y/N] ").press("\r").wait().text().contains("denied"));
    assert_eq!(room.read("a"), None);
}

#[test]
fn ctrl_c_or_the_time_limit_closes_a_request_once_and_restores_the_terminal() {
    let room = Room::scripted();
    let secret = json!([{ "ask": [{ "id": "p", "isSecret": true }] }]);
    let closed_once = |ran: Ran, code: &str| {
        ran.fails_with(code);
        assert_eq!(ran.stderr.matches("no longer waiting").count(), 1, "{ran:#?}");
    };
    for (steps, prompt) in [(secret.clone(), "(hidden): "), (json!([write_step()]), "[y/N] ")] {
        let ran = play(&room, steps, &[]).expect(prompt).press("\x03").wait();
        closed_once(ran.exits(130), "cancelled");
    }
    assert_eq!(room.read("a"), None);
    room.configure(json!({ "agents": { "defaults": { "waitTimeoutSeconds": 1 } } }));
    closed_once(play(&room, secret, &[]).wait(), "timeout");
}

#[test]
fn a_secret_answer_is_neither_shown_nor_stored_though_the_harness_repeats_it() {
    let room = Room::scripted();
    room.entry("capture", json!({ "enabled": true }));
    let mut chat = room.at_terminal(&["chat", "-m", "script/any"]);
    for secret in ["qz§7", r#"with"quote\xq"#] {
        chat.enter(&json!([{ "ask": [{ "id": "p", "isSecret": true }] }]).to_string());
        chat.expect("(hidden): ").press(secret).press("\r").expect(r#"{"p":"[REDACTED]"}"#);
    }
    let screen = chat.enter("/exit").wait().ok().stderr;
    assert!(room.stores("[REDACTED]"));
    assert!(["qz§7", "quote\\"].iter().all(|part| !screen.contains(part) && !room.stores(part)));
}

#[test]
fn late_text_for_a_withdrawn_question_is_a_message_unless_it_began_a_secret() {
    let room = Room::new().with_probe();
    let mut chat = room.at_terminal(&["chat", "-m", "probe/any", "--session", "s"]);
    chat.enter("ask-until open").expect("Answer: ").press("too ").expect("too ");
    room.write("open", "");
    chat.expect("no longer waiting").expect("never mind").enter("late");

    chat.enter("ask-until secret").expect("(hidden): ").press("hunter");
    room.write("secret", "");
    chat.expect("no longer waiting").enter("next").enter("/exit").wait().ok();
    let mut said = room.transcript("s");
    said.retain(|line| line.starts_with("user: ") && !line.contains("ask-until"));
    assert_eq!(said, ["user: too late", "user: next"]);
}
