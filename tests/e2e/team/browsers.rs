//! The cookie of a browser that has signed in, and pages of other origins.

use crate::support::http::{Response, TOKEN};
use crate::support::server::Server;
use crate::support::{Room, Running, json};

const OWN_PAGE: &str = "origin: http://test";

fn call(server: &Server, request: &str, headers: &[&str], body: &str) -> Response {
    let mut connection = server.connect();
    connection.token = None;
    connection.call(request, headers, body)
}

fn sign_in(server: &Server, token: &str, headers: &[&str]) -> Response {
    call(server, "POST /api/login", headers, &json!({ "token": token }).to_string())
}

/// The header that sends the cookie back.
fn cookie(response: &Response) -> String {
    response.is(204);
    format!(
        "cookie: other=é; {}",
        response.header("set-cookie").unwrap().split(';').next().unwrap()
    )
}

#[test]
fn the_cookie_is_not_the_token_and_works_only_from_the_servers_own_page() {
    let room = Room::scripted();
    let server = room.serve(&["--allow-origin", "http://test:81"]);
    let secret = room.token("ann", "user", &[]);
    let signed_in = sign_in(&server, &secret, &[OWN_PAGE]);
    let (given, cookie) = (signed_in.header("set-cookie").unwrap(), cookie(&signed_in));
    assert!(given.contains("HttpOnly; SameSite=Strict") && !given.contains("Secure"), "{given}");
    assert!(!given.contains(&secret) && !room.stores(cookie.rsplit('=').next().unwrap()));
    let behind_proxy = ["origin: https://public.example", "sec-fetch-site: same-origin"];
    assert!(
        sign_in(&server, &secret, &behind_proxy).header("set-cookie").unwrap().contains("Secure")
    );
    assert_eq!(call(&server, "GET /api/me", &[&cookie], "").is(200)["name"], "ann");
    call(&server, "GET /api/plugins", &[&cookie], "").fails(403, "forbidden");

    let body = json!({ "model": "script/any", "message": "hi" }).to_string();
    for (headers, status) in [
        (&[OWN_PAGE][..], 202),
        (&behind_proxy, 202),
        (&[], 403),
        (&["origin: null"], 403),
        (&["origin: http://test:81"], 403),
        (&["origin: https://test", "sec-fetch-site: cross-site"], 403),
    ] {
        call(&server, "POST /api/turns", &[&[&*cookie], headers].concat(), &body).is(status);
    }
    call(&server, "GET /api/me", &[&cookie, "sec-fetch-site: same-site"], "").is(403);
    sign_in(&server, &secret, &["origin: http://elsewhere"]).is(403);
    sign_in(&server, &room.token("probe", "monitor", &[]), &[OWN_PAGE]).is(403);
    sign_in(&server, &"x".repeat(20_000), &[OWN_PAGE]).fails(413, "body_too_large");
    sign_in(&server, "wrong", &[OWN_PAGE]).is(401);
    assert_eq!(room.audit().last().unwrap(), "(unknown) login_failed 127.0.0.1");
}

#[test]
fn a_login_holds_on_every_server_until_it_signs_out_or_its_token_is_gone() {
    let room = Room::new();
    let (server, second) = (room.serve(&[]), room.serve(&[]));
    let secret = room.token("ann", "user", &[]);
    let [left, revoked, operator] =
        [&*secret, &secret, TOKEN].map(|it| cookie(&sign_in(&server, it, &[OWN_PAGE])));
    let status = |server: &Server, cookie: &str| call(server, "GET /api/me", &[cookie], "").status;
    call(&server, "POST /api/logout", &[&left, OWN_PAGE], "").is(204);
    assert_eq!([&left, &revoked, &operator].map(|it| status(&second, it)), [401, 200, 200]);
    room.tackroom(&["tokens", "revoke", "ann"]).ok();
    room.token("ann", "user", &[]);
    assert_eq!(status(&second, &revoked), 401);

    let mut command = room.command(&["serve", "--listen", "0"]);
    command.env("TACKROOM_TOKEN", "another-made-up-token");
    assert_eq!(status(&Server::ready(Running::start(command)), &operator), 401);
}

#[test]
fn only_a_named_origin_may_read_answers_and_its_preflight_needs_no_token() {
    let room = Room::new();
    let preflight = |server: &Server, origin: &str| {
        let asked = [
            "access-control-request-method: POST",
            "access-control-request-headers: authorization,x-stainless-os",
        ];
        call(server, "OPTIONS /v1/chat/completions", &[&[origin], &asked[..]].concat(), "")
    };
    let (allowed, origin) = ("access-control-allow-origin", "origin: https://chat.example");
    assert_eq!(preflight(&room.serve(&[]), origin).header(allowed), None);
    assert_eq!(preflight(&room.serve(&["--allow-origin", "*"]), origin).header(allowed), Some("*"));

    let server = room.serve(&["--allow-origin", "HTTPS://Chat.example:443/"]);
    let answer = preflight(&server, origin);
    assert_eq!((answer.status, answer.header(allowed)), (200, Some("https://chat.example")));
    assert_eq!(answer.header("access-control-allow-headers"), Some("authorization,x-stainless-os"));
    assert_eq!(answer.header("access-control-allow-credentials"), None);
    assert_eq!(preflight(&server, "origin: https://chat.example.evil").header(allowed), None);
    let refused = call(&server, "GET /v1/models", &[origin], "");
    assert_eq!((refused.status, refused.header(allowed)), (401, Some("https://chat.example")));
    for wrong in ["chat.example", "https://chat.example/app", "https://*.example", "null"] {
        room.tackroom(&["serve", "--allow-origin", wrong]).exits(2);
    }
}
