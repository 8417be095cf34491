//! Signing in from a browser. The browser keeps a cookie with a secret of its own, so no script on
//! the page can ever read a token.

use std::time::Duration;

use axum::extract::{Extension, State};
use axum::response::{IntoResponse as _, Response};
use cookie::{Cookie, SameSite};
use http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::ApiError;
use super::input::{Body, Peer};
use super::{App, Shared};
use crate::ErrorCode;
use crate::access::{Token, TokenRole, actor};
use crate::types::token::random_secret;

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Anybody may send this body, so it must not take from the memory that users' bodies share.
const MAX_BODY_BYTES: u64 = 16 << 10;
/// How the cookie of the server's own token begins.
const OF_SERVER: &str = "server.";
/// Where the browser says that a request comes from. No script can set this header.
const FETCH_SITE: &str = "sec-fetch-site";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Credentials {
    /// The secret of a user's or an admin's token.
    token: String,
}

pub(super) async fn sign_in(
    State(app): Shared,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Body(Credentials { token }, _body): Body<Credentials, MAX_BODY_BYTES>,
) -> Result<Response, ApiError> {
    refuse_other_pages(&headers)?;
    let token = app.authenticate(token.trim().as_bytes(), Some(peer)).await?;
    if token.role == TokenRole::Monitor {
        return Err(ApiError::new(ErrorCode::Forbidden, "a monitor's token cannot sign in"));
    }
    let value =
        [if token.name == actor::SERVER_TOKEN { OF_SERVER } else { "" }, &random_secret()].concat();
    app.host
        .tokens()
        .sign_in(&token, &app.login_secret(&value), Timestamp::now() + LIFETIME)
        .await?;
    Ok(set_cookie(&headers, value, LIFETIME))
}

pub(super) async fn sign_out(State(app): Shared, headers: HeaderMap) -> Result<Response, ApiError> {
    refuse_other_pages(&headers)?;
    // A stranger's made-up cookie must not cause a write.
    if let Some(secret) = cookie(&headers).map(|value| app.login_secret(&value))
        && app.host.tokens().signed_in(&secret).await?.is_some()
    {
        app.host.tokens().sign_out(&secret).await?;
    }
    Ok(set_cookie(&headers, String::new(), Duration::ZERO))
}

impl App {
    /// The token that the request's cookie stands for. It is `None` if there is no cookie.
    pub(super) async fn signed_in(
        &self,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Option<Token>, ApiError> {
        let Some(value) = cookie(headers) else { return Ok(None) };
        // `SameSite` does not tell two ports or two subdomains apart, so the origin is checked too.
        refuse_other_pages(headers)?;
        if !method.is_safe() && !headers.contains_key(ORIGIN) {
            let why = "a request that changes something needs an `Origin` header beside its cookie";
            return Err(ApiError::new(ErrorCode::Forbidden, why));
        }
        let token = self.host.tokens().signed_in(&self.login_secret(&value)).await?;
        let ended =
            || ApiError::new(ErrorCode::Unauthorized, "this login has ended; sign in again");
        token.map(Some).ok_or_else(ended)
    }

    /// The server's own token is part of its logins' secrets, so replacing it ends them.
    fn login_secret(&self, cookie: &str) -> Vec<u8> {
        [cookie, if cookie.starts_with(OF_SERVER) { self.token.expose() } else { "" }]
            .concat()
            .into()
    }
}

fn header(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Refuses a request that a page of another origin has sent.
fn refuse_other_pages(headers: &HeaderMap) -> Result<(), ApiError> {
    // Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback. It holds behind a proxy that
    // changes `Host`.
    let is_own = match (header(headers, FETCH_SITE), header(headers, ORIGIN)) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, authority)| {
            header(headers, HOST).is_some_and(|host| host.eq_ignore_ascii_case(authority))
        }),
        (None, None) => true,
    };
    let why = "the cookie works only from the server's own page; send a token from any other";
    is_own.then_some(()).ok_or_else(|| ApiError::new(ErrorCode::Forbidden, why))
}

/// A browser sends one cookie to all ports of a machine, so two servers there need two names.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = header(headers, HOST).and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    port.map_or("tackroom".to_owned(), |port| format!("tackroom-{port}"))
}

fn cookie(headers: &HeaderMap) -> Option<String> {
    let (name, lines) = (cookie_name(headers), headers.get_all(COOKIE).iter());
    let mut all = lines
        .flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())))
        .flatten();
    all.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

fn set_cookie(headers: &HeaderMap, value: String, lifetime: Duration) -> Response {
    let cookie = Cookie::build((cookie_name(headers), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(header(headers, ORIGIN).is_some_and(|origin| origin.starts_with("https:")))
        .max_age(lifetime.try_into().unwrap_or_default());
    (StatusCode::NO_CONTENT, [(SET_COOKIE, cookie.to_string())]).into_response()
}
