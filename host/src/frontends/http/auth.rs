//! Who is calling, and whether their role may use the route.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;

use super::App;
use super::error::ApiError;
use super::input::Peer;
use crate::ErrorCode;
use crate::access::{Access, Token, TokenRole, actor};

/// Who may use a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    /// It needs no token.
    Anyone,
    Users,
    Monitors,
    Admins,
}

impl Audience {
    /// The roles that are let in, if the route needs a token.
    pub(super) fn roles(self) -> Option<&'static [TokenRole]> {
        use TokenRole::{Admin, Monitor, User};
        match self {
            Self::Anyone => None,
            Self::Users => Some(&[Admin, User]),
            Self::Monitors => Some(&[Admin, Monitor]),
            Self::Admins => Some(&[Admin]),
        }
    }
}

/// The host as the request's token sees it. Handlers reach turns and sessions only through this.
#[derive(Clone)]
pub(super) struct Caller(pub Access);

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<App>) -> Result<Self, ApiError> {
        parts.extensions.remove().ok_or_else(no_token)
    }
}

impl App {
    /// Refuses a request that is not from this audience, and gives any other its [`Caller`].
    pub(super) async fn admit(
        &self,
        request: &mut Request,
        audience: Audience,
    ) -> Result<(), ApiError> {
        let Some(roles) = audience.roles() else { return Ok(()) };
        let peer = request.extensions().get().copied();
        let token = match bearer(request.headers()) {
            Some(secret) => self.authenticate(secret, peer).await?,
            None => {
                self.signed_in(request.method(), request.headers()).await?.ok_or_else(no_token)?
            }
        };
        if !roles.contains(&token.role) {
            let roles: Vec<_> = roles.iter().map(|role| format!("`{role}`")).collect();
            let (Token { name, role, .. }, roles) = (token, roles.join(" or "));
            let why =
                format_args!("the token {name:?} has the role `{role}`, and this needs {roles}");
            return Err(ApiError::new(ErrorCode::Forbidden, why));
        }
        request.extensions_mut().insert(Caller(self.host.access(token)));
        Ok(())
    }

    /// The active token that has this secret. A failure goes into the audit record.
    pub(super) async fn authenticate(
        &self,
        secret: &[u8],
        peer: Option<Peer>,
    ) -> Result<Token, ApiError> {
        if self.token.is(secret) {
            return Ok(Token::of_server());
        }
        let (name, problem) = match self.host.tokens().find(secret).await? {
            Some(token) if token.is_active() => return Ok(token),
            Some(Token { name, revoked: Some(_), .. }) => (name, "has been revoked"),
            Some(Token { name, .. }) => (name, "has expired"),
            None => (actor::UNKNOWN.to_owned(), "is wrong"),
        };
        self.host.record(self.failed_logins.note(&name, peer, problem)).await;
        let why = format_args!("the token {problem}; ask the server's operator for one");
        Err(ApiError::new(ErrorCode::Unauthorized, why))
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, secret) =
        headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| secret.trim_ascii())
}

fn no_token() -> ApiError {
    let why = "the token is missing; send `Authorization: Bearer` with one from `tackroom tokens \
               create`, or with the server's own: TACKROOM_TOKEN, or else the file `token` in its home";
    ApiError::new(ErrorCode::Unauthorized, why)
}
