//! Keeps in the journal what the user approves for the rest of a session.

use std::sync::Arc;

use tackroom_plugin_api::async_trait;

use super::journal::Journal;
use crate::tools::SessionGrants;
use crate::types::Entry;
use crate::types::grant::Grant;

pub(super) struct JournalGrants(pub Arc<dyn Journal>);

#[async_trait]
impl SessionGrants for JournalGrants {
    /// If the store cannot be read, the user is asked again.
    async fn all(&self) -> Vec<Grant> {
        Arc::clone(&self.0).grants().await.unwrap_or_else(|error| {
            tracing::warn!(target: "sessions", "the session's approvals cannot be read: {error}");
            Vec::new()
        })
    }

    fn add(&self, grant: Grant) {
        self.0.append(Entry::Granted(grant));
    }
}
