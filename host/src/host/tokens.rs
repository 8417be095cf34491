//! Creating, changing and recognising named tokens.

use jiff::Timestamp;

use super::Host;
use crate::config::fold_id;
use crate::store::{Login, SessionQuery, TokenChange, TokenQuery};
use crate::types::audit::{AuditAction, AuditEvent};
use crate::types::token::{Token, TokenDigest, TokenLimits, TokenRole, actor, random_secret};
use crate::types::{Error, ErrorCode};

/// Every secret begins with this, so that people and scanners can tell what it is.
const SECRET_PREFIX: &str = "tackroom_";

/// The named tokens in a host's store. A change holds for every server from its next request on.
#[derive(Clone)]
pub struct Tokens(Host);

impl Host {
    /// The named tokens.
    pub fn tokens(&self) -> Tokens {
        Tokens(self.clone())
    }
}

impl Tokens {
    /// Creates a token, and gives it with its secret. Only a hash of the secret is stored.
    ///
    /// A revoked or expired token of the same name is replaced, and its sessions and usage pass to
    /// the new one.
    pub async fn create(
        &self,
        name: &str,
        role: TokenRole,
        limits: TokenLimits,
    ) -> Result<(Token, String), Error> {
        let (name, limits) = (Token::parse_name(name)?, self.checked(limits, None)?);
        self.require_no_stray_sessions(&name).await?;
        self.add(name, role, limits).await
    }

    /// Revokes a token, and creates one with the same name, role and limits.
    pub async fn rotate(&self, name: &str) -> Result<(Token, String), Error> {
        let Token { name, role, limits, .. } = self.revoke(name).await?;
        self.add(name, role, limits).await
    }

    async fn add(
        &self,
        name: String,
        role: TokenRole,
        limits: TokenLimits,
    ) -> Result<(Token, String), Error> {
        let secret = format!("{SECRET_PREFIX}{}", random_secret());
        let event = AuditEvent::new(actor::LOCAL, AuditAction::TokenCreated, &name)
            .details(format!("{role}, {limits}"));
        let digest = Some(TokenDigest::of(&secret));
        let token = Token { digest, ..Token::new(name.clone(), role, limits) };
        if !self.0.store().change_token(TokenChange::Create(token), event).await? {
            let why = format!(
                "there is a token {name:?} already. `tackroom tokens rotate` gives it a new secret, \
                 and `tackroom tokens update` changes its limits"
            );
            return Err(Error::new(ErrorCode::TokenExists, why));
        }
        Ok((self.get(&name).await?, secret))
    }

    /// Changes the limits of a token that has not been revoked. Its secret stays the same.
    pub async fn update(
        &self,
        name: &str,
        change: impl FnOnce(&mut TokenLimits),
    ) -> Result<Token, Error> {
        let Token { name, limits: old, .. } = self.get(name).await?;
        let mut limits = old.clone();
        change(&mut limits);
        let limits = self.checked(limits, Some(&old))?;
        let event = AuditEvent::new(actor::LOCAL, AuditAction::TokenUpdated, &name)
            .details(limits.to_string());
        let change = TokenChange::Limit { name: name.clone(), limits };
        if !self.0.store().change_token(change, event).await? {
            let why = format_args!(
                "the token {name:?} has been revoked; `tackroom tokens rotate` renews it"
            );
            return Err(Error::new(ErrorCode::TokenNotFound, why));
        }
        self.get(&name).await
    }

    /// Revokes a token. Its running turns stop within about a second, and its sessions stay.
    pub async fn revoke(&self, name: &str) -> Result<Token, Error> {
        let name = self.get(name).await?.name;
        let event = AuditEvent::new(actor::LOCAL, AuditAction::TokenRevoked, &name);
        self.0.store().change_token(TokenChange::Revoke { name: name.clone() }, event).await?;
        self.get(&name).await
    }

    /// The latest token of each name, in order of name. Revoked and expired ones are included.
    pub async fn list(&self) -> Result<Vec<Token>, Error> {
        Ok(self.0.store().tokens(TokenQuery::All).await?)
    }

    /// The token that has this secret. Accept it only if it [is active](Token::is_active).
    pub async fn find(&self, secret: &[u8]) -> Result<Option<Token>, Error> {
        if !secret.starts_with(SECRET_PREFIX.as_bytes()) {
            return Ok(None);
        }
        Ok(self.0.store().tokens(TokenQuery::Digest(TokenDigest::of(secret))).await?.pop())
    }

    /// Lets the holder of `secret` act as `token` until `expires`, or until the token stops working.
    /// A browser can then keep that secret in place of the token's own.
    pub async fn sign_in(
        &self,
        token: &Token,
        secret: &[u8],
        expires: Timestamp,
    ) -> Result<(), Error> {
        let login = Login { token: token.digest, expires };
        Ok(self.0.store().set_login(TokenDigest::of(secret), Some(login)).await?)
    }

    /// The active token that `secret` has signed in with, if any.
    pub async fn signed_in(&self, secret: &[u8]) -> Result<Option<Token>, Error> {
        let login = self.0.store().login(TokenDigest::of(secret)).await?;
        Ok(match login.filter(|login| login.expires > Timestamp::now()).map(|login| login.token) {
            None => None,
            Some(None) => Some(Token::of_server()),
            Some(Some(digest)) => self
                .0
                .store()
                .tokens(TokenQuery::Digest(digest))
                .await?
                .pop()
                .filter(Token::is_active),
        })
    }

    /// Ends what [`sign_in`](Self::sign_in) began.
    pub async fn sign_out(&self, secret: &[u8]) -> Result<(), Error> {
        Ok(self.0.store().set_login(TokenDigest::of(secret), None).await?)
    }

    async fn get(&self, name: &str) -> Result<Token, Error> {
        let found = self.0.store().tokens(TokenQuery::Name(Token::parse_name(name)?)).await?.pop();
        found.ok_or_else(|| {
            let why =
                format_args!("there is no token {name:?}; `tackroom tokens list` shows them all");
            Error::new(ErrorCode::TokenNotFound, why)
        })
    }

    /// A key such as `token:alice:ops` may have been chosen before there was a token `alice`. The
    /// new token must not be given that session.
    async fn require_no_stray_sessions(&self, name: &str) -> Result<(), Error> {
        let (store, owner) = (self.0.store(), Some(name.to_owned()));
        if store.tokens(TokenQuery::Name(name.to_owned())).await?.is_empty()
            && let Some(stray) =
                store.sessions(SessionQuery::Page { owner, limit: 1, before: None }).await?.pop()
        {
            return Err(Error::usage(format_args!(
                "a token {name:?} would own the session {:?}, which exists already; choose another \
                 name, or delete that session",
                stray.key.as_str()
            )));
        }
        Ok(())
    }

    /// Gives agents and models their one spelling. What the token had before is not checked again.
    fn checked(
        &self,
        mut limits: TokenLimits,
        old: Option<&TokenLimits>,
    ) -> Result<TokenLimits, Error> {
        if old.is_none_or(|old| old.agents != limits.agents) {
            for agent in &mut limits.agents {
                *agent = self.0.agent(Some(agent))?.id;
            }
        }
        for pattern in &mut limits.models {
            *pattern = model_pattern(pattern)?;
        }
        if limits.budget.is_some_and(|dollars| !(dollars.is_finite() && dollars >= 0.0)) {
            return Err(Error::usage("a budget is a number of US dollars, from 0 up"));
        }
        let is_new_expiry = old.is_none_or(|old| old.expires != limits.expires);
        if let Some(at) = limits.expires.filter(|at| is_new_expiry && *at <= Timestamp::now()) {
            return Err(Error::usage(format_args!(
                "the token would expire at {at:.0}, which has passed"
            )));
        }
        Ok(limits)
    }
}

/// The pattern as models are spelt, with its provider in lower case.
fn model_pattern(text: &str) -> Result<String, Error> {
    let parts = text.split_once('/').map(|(provider, model)| (fold_id(provider), model.trim()));
    if let Some((_, agent)) = parts.as_ref().filter(|(provider, _)| provider == "tackroom") {
        return Err(Error::usage(format_args!(
            "{text:?} names an agent and no model; use --agent {agent}"
        )));
    }
    let pattern = parts.filter(|(provider, model)| !provider.is_empty() && !model.is_empty());
    let pattern = pattern.map(|(provider, model)| format!("{provider}/{model}"));
    pattern.filter(|it| it.find('*').is_none_or(|at| at == it.len() - 1)).ok_or_else(|| {
        Error::usage(format_args!(
            "{text:?} names no models; give `provider/model`, or end it with `*` as in `openai/*`"
        ))
    })
}
