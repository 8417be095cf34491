//! The console, in Chromium. Each test runs a scenario from `tests/console` in a room of its own.

use crate::support::{Room, checkout};

/// The scenario starts the server itself, because some of them stop it and start it again.
fn play(scenario: &str) {
    let mut room = Room::scripted();
    let tackroom = std::mem::replace(&mut room.program, "node".into());
    room.set_env("TACKROOM", tackroom.to_str().unwrap());
    room.set_env("PATH", &std::env::var("PATH").unwrap());
    if let Ok(folder) = std::env::var("CONSOLE_SCREENSHOTS") {
        room.set_env("CONSOLE_SCREENSHOTS", checkout().join(folder).to_str().unwrap());
    }
    let script = checkout().join(format!("tests/console/{scenario}.mjs"));
    let output = room.command(&[script.to_str().unwrap()]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

macro_rules! scenarios {
    ($($promise:ident: $scenario:literal,)*) => {$(
        #[test]
        #[ignore = "needs chromium and scripts/install-browser"]
        fn $promise() {
            play($scenario);
        }
    )*};
}

scenarios! {
    a_login_is_a_cookie_that_ends_with_signing_out_or_with_its_token: "login",
    requests_can_be_answered_by_keyboard_while_polling_disturbs_nothing: "requests",
    twenty_turns_are_live_and_leave_a_connection_for_an_answer: "turns",
    sessions_can_be_paged_searched_and_deleted: "sessions",
    markup_stays_text_and_delivered_files_do_not_run: "hostile",
    a_user_is_offered_only_what_her_role_allows: "roles",
    behind_a_proxy_it_reports_a_stopped_server_and_recovers: "outage",
    every_view_fits_a_desktop_and_a_phone_in_both_schemes: "layout",
}

#[test]
fn the_page_and_its_files_need_no_token_and_are_never_stored_or_framed() {
    let room = Room::new();
    let server = room.serve(&[]);
    let stranger = server.client("wrong".to_owned());
    for path in ["/", "/console/main.js", "/console/console.css", "/console/icon.svg"] {
        let response = stranger.get(path);
        let header = |name| response.header(name).unwrap();
        assert_eq!(response.status, 200);
        assert_eq!(
            ["cache-control", "x-content-type-options", "referrer-policy"].map(header),
            ["no-store", "nosniff", "same-origin"]
        );
        let policy = header("content-security-policy");
        assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"));
    }
    stranger.get("/console/..%2Fmod.rs").fails(404, "not_found");
}
