//! Keeps a running turn within its token's budget, and stops it if the token is revoked.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::store::{Lease, Store, TokenQuery, Topic};
use crate::types::token::{Token, TokenDigest};
use crate::types::{Entry, Error, ErrorCode, MessageEntry, Origin};

/// How often a running turn with a budget reads what other turns have spent.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A turn that starts this soon after its request's token was read has not waited for anything.
const STILL_CURRENT: Duration = Duration::from_millis(2);

/// A turn's token, with what it has spent so far.
pub(crate) struct TokenWatch {
    store: Arc<dyn Store>,
    token: Mutex<Token>,
}

impl TokenWatch {
    /// Resolves when the token has been revoked. The server's own token never is.
    pub(crate) async fn until_revoked(store: Arc<dyn Store>, token: Token) {
        Self { store, token: Mutex::new(token) }.watch(false).await;
    }

    /// Gives `None` for a turn without a named token. It fails if the token was revoked or has
    /// spent its budget while the turn waited.
    pub(super) async fn open(
        store: &Arc<dyn Store>,
        lease: &Lease,
        token: Option<&Token>,
    ) -> Result<Option<Arc<Self>>, Error> {
        let Some((token, digest)) = token.and_then(|it| Some((it, it.digest?))) else {
            return Ok(None);
        };
        let token_watch = Self { store: Arc::clone(store), token: Mutex::new(token.clone()) };
        if let Some(facts) = &lease.shared {
            token_watch.update(facts.token.clone())?;
        } else if Timestamp::now() > token.read_at + STILL_CURRENT {
            token_watch.refresh(digest).await?;
        }
        token_watch.token.lock().check_budget()?;
        Ok(Some(Arc::new(token_watch)))
    }

    /// Counts an entry of the turn. Past the budget, whatever leads to another model request is an
    /// error. An answer has been paid for, so it may still come.
    pub(super) fn note(&self, entry: &Entry) -> Result<(), Error> {
        match entry {
            Entry::Usage(request) => {
                self.token.lock().spent.iter_mut().for_each(|spent| spent.add(request.usage));
                Ok(())
            }
            Entry::Message(MessageEntry { message, origin, .. })
                if !message.tool_calls.is_empty() || *origin == Origin::Steering =>
            {
                self.token.lock().check_budget()
            }
            Entry::AttemptStarted { .. } | Entry::SteeringAccepted { .. } => {
                self.token.lock().check_budget()
            }
            _ => Ok(()),
        }
    }

    /// Resolves when the token has been revoked. Meanwhile it learns what other turns spend.
    pub(super) async fn revocation(&self) -> Error {
        self.watch(true).await
    }

    async fn watch(&self, follows_budget: bool) -> Error {
        let Token { digest, read_at: since, .. } = *self.token.lock();
        let Some(digest) = digest else { return std::future::pending().await };
        let (mut changes, mut has_failed) = (self.store.subscribe(Topic::Tokens { since }), false);
        loop {
            let must_poll = has_failed || follows_budget && self.token.lock().limits.has_budget();
            tokio::select! {
                _ = changes.next() => {}
                () = tokio::time::sleep(CHECK_INTERVAL), if must_poll => {}
            }
            match self.refresh(digest).await {
                Err(error) if error.code() == ErrorCode::Unauthorized => return error,
                // If the store cannot be read, the turn's own writes will report that.
                refreshed => has_failed = refreshed.is_err(),
            }
        }
    }

    async fn refresh(&self, digest: TokenDigest) -> Result<(), Error> {
        self.update(self.store.tokens(TokenQuery::Digest(digest)).await?.pop())
    }

    fn update(&self, current: Option<Token>) -> Result<(), Error> {
        let mut token = self.token.lock();
        let mut current = current.filter(|current| current.revoked.is_none()).ok_or_else(|| {
            let why = format_args!("the token {:?} was revoked", token.name);
            Error::new(ErrorCode::Unauthorized, why)
        })?;
        // The turn's latest usage may not have been stored yet.
        if current.period_start() == token.period_start()
            && let (Some(stored), Some(known)) = (&mut current.spent, token.spent)
        {
            (stored.cost, stored.tokens) =
                (stored.cost.max(known.cost), stored.tokens.max(known.tokens));
        }
        *token = current;
        Ok(())
    }
}
