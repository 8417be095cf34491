//! The usage figures and the audit record.

use super::Host;
use crate::types::Error;
use crate::types::audit::{AuditEvent, AuditQuery, AuditRecord};
use crate::types::usage::{UsageQuery, UsageReport, UsageTotals};

impl Host {
    /// The tokens and the cost of turns, including those whose sessions are gone.
    pub async fn usage(&self, mut query: UsageQuery) -> Result<UsageReport, Error> {
        let UsageQuery { by, since, until, .. } = query;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(Error::usage(format_args!(
                "the period from {since} to {until} ends before it begins"
            )));
        }
        query.token.iter_mut().for_each(|name| name.make_ascii_lowercase());
        let (rows, mut total) = (self.store().usage(query).await?, UsageTotals::default());
        rows.iter().for_each(|row| total.add(row.totals));
        Ok(UsageReport { by, since, until, rows, total })
    }

    /// The audit records that match, the newest first.
    pub async fn audit(&self, mut query: AuditQuery) -> Result<Vec<AuditRecord>, Error> {
        query.actor.iter_mut().for_each(|name| name.make_ascii_lowercase());
        Ok(self.store().audit(query).await?)
    }

    /// Adds events to the audit record. They have happened already, so a failure is only logged.
    pub async fn record(&self, events: Vec<AuditEvent>) {
        if !events.is_empty()
            && let Err(error) = self.store().add_audit(events).await
        {
            tracing::warn!(target: "audit", "an event is missing from the audit record: {error}");
        }
    }
}
