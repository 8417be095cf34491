//! Reading records from rows. Both databases give the columns the same names.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tackroom_plugin_api::Usage;

use super::{Cleanup, KeyedRequest, Leftover, Login, SentCommand, StoredEntry, TurnInfo};
use crate::system::home::Home;
use crate::types::audit::{AuditEvent, AuditRecord};
use crate::types::records::{SearchHit, SessionInfo, StoredTurn, TurnState};
use crate::types::token::{Spent, Token, TokenDigest};
use crate::types::usage::{UsageGroup, UsageRow, UsageTotals};
use crate::types::{Entry, NumberedEntry, PricedUsage, SessionKey, round_cost};

/// A row of a query's result.
pub(super) trait Columns {
    type Error;

    fn optional_text(&self, column: &str) -> Result<Option<&str>, Self::Error>;
    fn optional_bytes(&self, column: &str) -> Result<Option<&[u8]>, Self::Error>;
    fn optional_number(&self, column: &str) -> Result<Option<u64>, Self::Error>;
    fn optional_time(&self, column: &str) -> Result<Option<Timestamp>, Self::Error>;
    fn real(&self, column: &str) -> Result<f64, Self::Error>;
    fn flag(&self, column: &str) -> Result<bool, Self::Error>;
    /// The error for a value that makes no sense.
    fn invalid(column: &str, reason: impl ToString) -> Self::Error;

    fn required<T>(column: &str, value: Option<T>) -> Result<T, Self::Error> {
        value.ok_or_else(|| Self::invalid(column, "it is null"))
    }

    fn text(&self, column: &str) -> Result<String, Self::Error> {
        Self::required(column, self.optional_string(column)?)
    }

    fn optional_string(&self, column: &str) -> Result<Option<String>, Self::Error> {
        Ok(self.optional_text(column)?.map(str::to_owned))
    }

    fn number(&self, column: &str) -> Result<u64, Self::Error> {
        Self::required(column, self.optional_number(column)?)
    }

    fn time(&self, column: &str) -> Result<Timestamp, Self::Error> {
        Self::required(column, self.optional_time(column)?)
    }

    fn digest(&self, column: &str) -> Result<Option<[u8; 32]>, Self::Error> {
        let digest = self.optional_bytes(column)?.map(<[u8; 32]>::try_from);
        digest.transpose().map_err(|error| Self::invalid(column, error))
    }

    /// A JSON column. One that cannot be parsed reads as the default, because an error would end
    /// every later turn of the session.
    fn json<T: DeserializeOwned + Default>(&self, column: &str) -> Result<T, Self::Error> {
        Ok(self.optional_text(column)?.map_or_else(T::default, |text| {
            serde_json::from_str(text).unwrap_or_else(|error| {
                tracing::warn!(%error, column, "a stored value cannot be read and is left out");
                T::default()
            })
        }))
    }

    /// A column that holds the JSON name of an enum's variant.
    fn variant<T: DeserializeOwned>(&self, column: &str) -> Result<T, Self::Error> {
        serde_json::from_value(self.text(column)?.into()).map_err(|it| Self::invalid(column, it))
    }

    fn key(&self) -> Result<SessionKey, Self::Error> {
        let key = Self::required("key", self.optional_text("key")?)?;
        SessionKey::parse(key).map_err(|error| Self::invalid("key", error))
    }
}

pub(super) fn session<R: Columns>(row: &R) -> Result<SessionInfo, R::Error> {
    Ok(SessionInfo {
        key: row.key()?,
        agent: row.text("agent")?,
        model: row.text("model")?,
        harness: row.text("harness")?,
        chosen_model: row.optional_string("chosen_model")?,
        workspace: row.optional_string("workspace")?,
        generation: row.number("generation")?,
        turns: row.number("turns")?,
        created: row.time("created")?,
        updated: row.time("updated")?,
        expires: row.optional_time("expires")?,
        position: row.number("last_turn")?,
    })
}

pub(super) fn turn<R: Columns>(row: &R) -> Result<StoredTurn, R::Error> {
    let usage: Option<PricedUsage> = row.json("usage")?;
    Ok(StoredTurn {
        id: row.number("id")?,
        run: row.text("run")?,
        generation: row.number("generation")?,
        token: row.text("token")?,
        agent: row.text("agent")?,
        model: row.text("model")?,
        harness: row.text("harness")?,
        status: match row.optional_text("status")? {
            Some("running") => TurnState::Running,
            Some("interrupted") => TurnState::Interrupted,
            _ => TurnState::Ended(row.variant("status")?),
        },
        error: row.json("error")?,
        usage: usage.map(|usage| usage.tokens),
        cost: usage.and_then(|usage| usage.cost),
        attempts: row.json("attempts")?,
        started: row.time("started")?,
        ended: row.optional_time("ended")?,
        media: Vec::new(),
        repairs: Vec::new(),
        notices: Vec::new(),
        rewrites: Vec::new(),
        approvals: Vec::new(),
    })
}

pub(super) fn turn_info<R: Columns>(row: &R) -> Result<TurnInfo, R::Error> {
    let last_event = row.optional_number("last_event")?;
    Ok(TurnInfo { session: row.key()?, turn: turn(row)?, last_event })
}

/// The row whose `entry` has been decoded. A delivered file gets its path in this home.
pub(super) fn stored_entry<R: Columns>(
    row: &R,
    (home, key): (&Home, &SessionKey),
    mut entry: Entry,
) -> Result<StoredEntry, R::Error> {
    if let Entry::Delivered(file) = &mut entry {
        file.path = home.session_media(key).join(&file.path);
    }
    let (event, first_text_event) = (row.number("event")?, row.number("first_text_event")?);
    Ok(StoredEntry {
        id: row.number("id")?,
        generation: row.number("generation")?,
        turn: row.number("turn")?,
        created: row.time("created")?,
        image_count: row.number("images")?,
        numbered: NumberedEntry { event, first_text_event, entry },
    })
}

/// It gives `None` unless the row's `entry` is a message.
pub(super) fn search_hit<R: Columns>(
    row: &R,
    entry: Option<Entry>,
    snippet: String,
) -> Result<Option<SearchHit>, R::Error> {
    let Some(Entry::Message(entry)) = entry else { return Ok(None) };
    Ok(Some(SearchHit {
        session: row.key()?,
        message: entry.message.id,
        turn: row.number("turn")?,
        generation: row.number("generation")?,
        role: entry.message.role,
        created: row.time("created")?,
        snippet,
    }))
}

pub(super) fn cleanup<R: Columns>(row: &R) -> Result<Cleanup, R::Error> {
    let (binding, delete) = (row.json("binding")?, row.flag("is_delete")?);
    let thread = |harness| Leftover::Thread { harness, binding, delete };
    let leftover = row.optional_string("harness")?.map_or(Leftover::Files, thread);
    Ok(Cleanup { id: row.number("id")?, session: row.key()?, leftover })
}

/// It gives `None` for a command that only a later host knows.
pub(super) fn sent_command<R: Columns>(row: &R) -> Result<Option<SentCommand>, R::Error> {
    let (id, run) = (row.number("id")?, row.text("run")?);
    Ok(row.json::<Option<_>>("command")?.map(|command| SentCommand { id, run, command }))
}

/// The token without what it has spent. Its time of creation is in the column `issued`.
pub(super) fn token<R: Columns>(row: &R, read_at: Timestamp) -> Result<Token, R::Error> {
    // Limits that cannot be read must not pass for no limits.
    let limits = serde_json::from_str(&row.text("limits")?);
    Ok(Token {
        name: row.text("name")?,
        role: row.variant("role")?,
        created: row.time("issued")?,
        revoked: row.optional_time("revoked")?,
        limits: limits.map_err(|error| R::invalid("limits", error))?,
        spent: None,
        digest: row.digest("digest")?.map(TokenDigest),
        read_at,
    })
}

pub(super) fn spent<R: Columns>(row: &R) -> Result<Spent, R::Error> {
    Ok(Spent { cost: round_cost(row.real("cost")?), tokens: row.number("tokens")? })
}

pub(super) fn login<R: Columns>(row: &R) -> Result<Login, R::Error> {
    Ok(Login { token: row.digest("token")?.map(TokenDigest), expires: row.time("expires")? })
}

pub(super) fn keyed_request<R: Columns>(row: &R) -> Result<KeyedRequest, R::Error> {
    Ok(KeyedRequest {
        request: R::required("request", row.digest("request")?)?,
        run: row.text("run")?,
        after: row.number("after")?,
        held_until: row.optional_time("held_until")?,
        expires: row.time("expires")?,
    })
}

/// The column of `usage` that a report groups by.
pub(super) fn usage_group(group: UsageGroup) -> &'static str {
    match group {
        UsageGroup::Token => "token",
        UsageGroup::Agent => "agent",
        UsageGroup::Model => "model",
        UsageGroup::Day => "day",
    }
}

pub(super) fn usage_row<R: Columns>(row: &R) -> Result<UsageRow, R::Error> {
    let totals = UsageTotals {
        turns: row.number("turns")?,
        tokens: Usage {
            input_tokens: row.number("input")?,
            cached_input_tokens: row.number("cached_input")?,
            cache_write_tokens: row.number("cache_write")?,
            output_tokens: row.number("output")?,
            reasoning_tokens: row.number("reasoning")?,
        },
        cost: round_cost(row.real("cost")?),
        unpriced_tokens: row.number("unpriced")?,
    };
    Ok(UsageRow { name: row.text("name")?, totals })
}

pub(super) fn audit_record<R: Columns>(row: &R) -> Result<AuditRecord, R::Error> {
    let event = AuditEvent {
        actor: row.text("actor")?,
        action: row.variant("action")?,
        subject: row.text("subject")?,
        details: row.optional_string("details")?,
        session: row.optional_string("session")?,
        run: row.optional_string("run")?,
    };
    Ok(AuditRecord { id: row.number("id")?, time: row.time("time")?, event })
}

/// A caller's id or limit as a database's integer. Anything larger is beyond every row anyway.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
