//! The tokens, the usage figures and the audit record of a store in memory.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;

use crate::store::accounting::Charges;
use crate::store::{Account, TokenChange, TokenQuery};
use crate::types::SessionKey;
use crate::types::audit::{AuditEvent, AuditQuery, AuditRecord};
use crate::types::token::{Spent, Token};
use crate::types::usage::{UsageGroup, UsageQuery, UsageRow, UsageTotals, today};

#[derive(Default)]
pub(super) struct TeamRecords {
    tokens: BTreeMap<String, Token>,
    usage: Vec<(Date, Account, String, UsageTotals)>,
    audit: Vec<AuditRecord>,
}

impl TeamRecords {
    pub(super) fn tokens(&self, query: &TokenQuery) -> Vec<Token> {
        let is_wanted = |token: &&Token| match query {
            TokenQuery::All => true,
            TokenQuery::Name(name) => token.name == *name,
            TokenQuery::Digest(digest) => token.digest == Some(*digest),
        };
        let read = |token: &Token| {
            let (name, since) = (token.name.clone(), token.limits.budget_period.start(today()));
            let query = UsageQuery { token: Some(name), since: Some(since), ..Default::default() };
            let UsageTotals { tokens, cost, .. } =
                self.usage(&query).pop().map(|row| row.totals).unwrap_or_default();
            let spent = Spent { cost, tokens: tokens.input_tokens + tokens.output_tokens };
            let spent = token.limits.has_budget().then_some(spent);
            Token { spent, read_at: Timestamp::now(), ..token.clone() }
        };
        self.tokens.values().filter(is_wanted).map(read).collect()
    }

    pub(super) fn change_token(&mut self, change: TokenChange) -> Option<()> {
        match change {
            TokenChange::Create(token) => {
                self.tokens.get(&token.name).is_none_or(|old| !old.is_active()).then_some(())?;
                self.tokens.insert(token.name.clone(), token);
            }
            TokenChange::Limit { name, limits } => self.unrevoked(&name)?.limits = limits,
            TokenChange::Revoke { name } => self.unrevoked(&name)?.revoked = Some(Timestamp::now()),
        }
        Some(())
    }

    fn unrevoked(&mut self, name: &str) -> Option<&mut Token> {
        self.tokens.get_mut(name).filter(|token| token.revoked.is_none())
    }

    pub(super) fn charge(&mut self, account: &Account, charges: Charges) {
        let row = |(model, totals)| (today(), account.clone(), model, totals);
        self.usage.extend(charges.into_iter().map(row));
    }

    pub(super) fn usage(&self, query: &UsageQuery) -> Vec<UsageRow> {
        let days = query.since.unwrap_or(Date::MIN)..=query.until.unwrap_or(Date::MAX);
        let mut sums = BTreeMap::<_, UsageTotals>::new();
        for (day, Account { token, agent }, model, totals) in &self.usage {
            if days.contains(day) && query.token.as_ref().is_none_or(|wanted| wanted == token) {
                let name = match query.by {
                    UsageGroup::Token => token.clone(),
                    UsageGroup::Agent => agent.clone(),
                    UsageGroup::Model => model.clone(),
                    UsageGroup::Day => day.to_string(),
                };
                sums.entry(name).or_default().add(*totals);
            }
        }
        sums.into_iter().map(|(name, totals)| UsageRow { name, totals }).collect()
    }

    pub(super) fn record(&mut self, events: impl IntoIterator<Item = AuditEvent>) {
        for event in events {
            let (id, time) = (self.audit.len() as u64 + 1, Timestamp::now());
            self.audit.push(AuditRecord { id, time, event });
        }
    }

    pub(super) fn audit(&self, query: &AuditQuery) -> Vec<AuditRecord> {
        let is_wanted = |AuditRecord { id, time, event }: &&AuditRecord| {
            query.before.is_none_or(|before| *id < before)
                && query.since.is_none_or(|since| *time >= since)
                && query.actor.as_ref().is_none_or(|actor| event.actor == *actor)
                && query.action.is_none_or(|action| event.action == action)
        };
        let newest_first = self.audit.iter().rev().filter(is_wanted);
        newest_first.take(query.limit.unwrap_or(usize::MAX)).cloned().collect()
    }

    pub(super) fn erase_details(&mut self, key: &SessionKey) {
        for AuditRecord { event, .. } in &mut self.audit {
            event.details.take_if(|_| event.session.as_deref() == Some(key.as_str()));
        }
    }
}
