//! The rows of `tokens`, `logins`, `idempotency_keys`, `usage` and `audit`.

use jiff::Timestamp;
use tokio_postgres::Row;

use super::PostgresStore;
use super::arguments::{self, audit_events};
use super::database::{Lane, Params};
use super::rows::{each, signed, to_json, without_nul};
use crate::store::{KeySwap, KeyedRequest, Login, Result, TokenChange, TokenQuery, columns};
use crate::types::audit::{AuditEvent, AuditQuery, AuditRecord};
use crate::types::token::{Token, TokenDigest};
use crate::types::usage::{UsageQuery, UsageRow};

/// A row of `token_states`, from a statement that was sent at `read_at`.
pub(super) fn token(row: &Row, read_at: Timestamp) -> Result<Token> {
    let token = columns::token(row, read_at)?;
    let spent = token.limits.has_budget().then(|| columns::spent(row)).transpose()?;
    Ok(Token { spent, ..token })
}

impl PostgresStore {
    pub(super) async fn find_tokens(&self, query: TokenQuery) -> Result<Vec<Token>> {
        let (db, read_at) = (self.database.connect(Lane::Turn).await?, Timestamp::now());
        let rows = match query {
            TokenQuery::All => db.all("SELECT * FROM token_states ORDER BY name", &[]).await,
            TokenQuery::Name(name) => {
                db.all("SELECT * FROM token_states WHERE name = $1", &[&name]).await
            }
            TokenQuery::Digest(TokenDigest(digest)) => {
                db.all("SELECT * FROM token_states WHERE digest = $1", &[&&digest[..]]).await
            }
        };
        each(rows?, |row| token(row, read_at))
    }

    pub(super) async fn apply_token_change(
        &self,
        change: TokenChange,
        event: AuditEvent,
    ) -> Result<bool> {
        let (db, events) = (self.database.connect(Lane::Turn).await?, audit_events([event]));
        let recorded = |change: &str| {
            format!(
                "WITH changed AS ({change} RETURNING name)
                 SELECT add_audit($1, NULL), pg_notify('tackroom', 'tokens') FROM changed"
            )
        };
        let changed = match change {
            TokenChange::Create(Token { name, role, created, limits, digest, .. }) => {
                let sql = recorded(
                    "INSERT INTO tokens VALUES ($2, $3, $4, $5, NULL, $6::text::jsonb)
                     ON CONFLICT (name) DO UPDATE SET (digest, role, created, revoked, limits) =
                         (excluded.digest, excluded.role, excluded.created, NULL, excluded.limits)
                     WHERE tokens.revoked IS NOT NULL
                     OR (tokens.limits ->> 'expires')::timestamptz <= now()",
                );
                let (digest, limits) = (digest.map(|it| it.0.to_vec()), to_json(&limits)?);
                db.first(&sql, &[&events, &name, &digest, &role.to_string(), &created, &limits])
                    .await
            }
            TokenChange::Limit { name, limits } => {
                let sql = "UPDATE tokens SET limits = $3::text::jsonb WHERE name = $2 AND revoked IS NULL";
                db.first(&recorded(sql), &[&events, &name, &to_json(&limits)?]).await
            }
            TokenChange::Revoke { name } => {
                let sql = "UPDATE tokens SET revoked = now() WHERE name = $2 AND revoked IS NULL";
                db.first(&recorded(sql), &[&events, &name]).await
            }
        };
        Ok(changed?.is_some())
    }

    pub(super) async fn find_login(&self, digest: &[u8]) -> Result<Option<Login>> {
        let sql = "SELECT * FROM logins WHERE digest = $1";
        self.database
            .first(Lane::Turn, sql, &[&digest])
            .await?
            .as_ref()
            .map(columns::login)
            .transpose()
    }

    pub(super) async fn replace_login(&self, digest: &[u8], login: Option<Login>) -> Result<()> {
        let db = self.database.connect(Lane::Browse).await?;
        db.all("DELETE FROM logins WHERE digest = $1 OR expires <= now()", &[&digest]).await?;
        if let Some(Login { token, expires }) = login {
            let token = token.map(|token| token.0.to_vec());
            db.all("INSERT INTO logins VALUES ($1, $2, $3)", &[&digest, &token, &expires]).await?;
        }
        Ok(())
    }

    pub(super) async fn swap_idempotency_key(&self, swap: KeySwap) -> Result<Option<KeyedRequest>> {
        let KeySwap { key, expected, new } = swap;
        let [expected, new] =
            [expected, new].map(|keyed| keyed.map(|it| arguments::KeyedRequest::new(key, it)));
        let params: &Params = &[&&key[..], &expected, &new];
        let found = self.database.first(Lane::Turn, "SELECT * FROM swap_key($1, $2, $3)", params);
        found.await?.as_ref().map(columns::keyed_request).transpose()
    }

    pub(super) async fn report_usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>> {
        let sums =
            ["turns", "input", "cached_input", "cache_write", "output", "reasoning", "unpriced"]
                .map(|column| format!("sum({column})::bigint AS {column}"))
                .join(", ");
        // JSON spells a date in one way, whatever the server's settings are.
        let sql = format!(
            "SELECT (to_json({}) #>> '{{}}') COLLATE \"C\" AS name, sum(cost) AS cost, {sums} FROM usage
             WHERE token = coalesce($1, token) AND day BETWEEN coalesce($2, day) AND coalesce($3, day)
             GROUP BY 1 ORDER BY 1",
            columns::usage_group(query.by)
        );
        let params: &Params =
            &[&query.token.as_deref().map(without_nul), &query.since, &query.until];
        each(self.database.all(Lane::Browse, &sql, params).await?, columns::usage_row)
    }

    pub(super) async fn find_audit(&self, query: AuditQuery) -> Result<Vec<AuditRecord>> {
        let sql = "SELECT * FROM audit WHERE id < $1 AND time >= coalesce($2, time)
                   AND actor = coalesce($3, actor) AND action = coalesce($4, action)
                   ORDER BY id DESC LIMIT $5";
        let params: &Params = &[
            &query.before.map_or(i64::MAX, signed),
            &query.since,
            &query.actor.as_deref().map(without_nul),
            &query.action.map(|action| action.to_string()),
            &query.limit.map(signed),
        ];
        each(self.database.all(Lane::Browse, sql, params).await?, columns::audit_record)
    }
}
