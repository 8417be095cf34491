//! Keeps a running turn within its token's budget, and stops it if the token is revoked.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::store::{Store, TokenQuery};
use crate::types::token::Token;
use crate::types::{Entry, Error, ErrorCode, MessageEntry, Origin};

/// How often a running turn looks at its token again.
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
        Self { store, token: Mutex::new(token) }.revocation().await;
    }

    /// Gives `None` for a turn without a named token. It fails if the token was revoked or has
    /// spent its budget while the turn waited.
    pub(super) async fn open(
        store: &Arc<dyn Store>,
        token: Option<&Token>,
    ) -> Result<Option<Arc<Self>>, Error> {
        let Some(token) = token.filter(|token| token.digest.is_some()) else { return Ok(None) };
        let token_watch = Self { store: Arc::clone(store), token: Mutex::new(token.clone()) };
        if Timestamp::now() > token.read_at + STILL_CURRENT {
            token_watch.refresh().await?;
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
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            // If the store cannot be read, the turn's own writes will report that.
            if let Err(error) = self.refresh().await
                && error.code() == ErrorCode::Unauthorized
            {
                return error;
            }
        }
    }

    async fn refresh(&self) -> Result<(), Error> {
        let Some(digest) = self.token.lock().digest else { return Ok(()) };
        let current = self.store.tokens(TokenQuery::Digest(digest)).await?.pop();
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
