//! The rows of `tokens` and `logins`.

use jiff::Timestamp;
use rusqlite::{Connection, Result, Row, ToSql};

use super::rows::{self, execute, now, to_json};
use super::usage;
use crate::store::{Login, TokenChange, TokenQuery, columns};
use crate::types::token::{Token, TokenDigest};

pub(super) fn find(db: &Connection, query: &TokenQuery) -> Result<Vec<Token>> {
    let select = |condition: &str, params: &[&dyn ToSql]| {
        let sql = format!("SELECT *, created AS issued FROM tokens {condition}");
        rows::all(db, &sql, params, |row| token(db, row))
    };
    match query {
        TokenQuery::All => select("ORDER BY name", &[]),
        TokenQuery::Name(name) => select("WHERE name = ?", &[name]),
        TokenQuery::Digest(TokenDigest(digest)) => select("WHERE digest = ?", &[digest]),
    }
}

/// Says whether the change applied.
pub(super) fn change(db: &Connection, change: TokenChange) -> Result<bool> {
    let changed = match change {
        TokenChange::Create(Token { name, role, created, limits, digest, .. }) => {
            if find(db, &TokenQuery::Name(name.clone()))?.iter().any(Token::is_active) {
                return Ok(false);
            }
            let (digest, created) = (digest.map(|it| it.0), created.as_millisecond());
            let values = (digest, name, role.to_string(), created, to_json(Some(&limits))?);
            execute(db, "REPLACE INTO tokens VALUES (?, ?, ?, ?, NULL, ?)", values)?
        }
        TokenChange::Limit { name, limits } => {
            let sql = "UPDATE tokens SET limits = ? WHERE name = ? AND revoked IS NULL";
            execute(db, sql, (to_json(Some(&limits))?, name))?
        }
        TokenChange::Revoke { name } => {
            let sql = "UPDATE tokens SET revoked = ? WHERE name = ? AND revoked IS NULL";
            execute(db, sql, (now(), name))?
        }
    };
    Ok(changed > 0)
}

pub(super) fn login(db: &Connection, TokenDigest(digest): TokenDigest) -> Result<Option<Login>> {
    rows::first(db, "SELECT * FROM logins WHERE digest = ?", [digest], |row| columns::login(row))
}

pub(super) fn set_login(
    db: &Connection,
    TokenDigest(digest): TokenDigest,
    login: Option<Login>,
) -> Result<()> {
    execute(db, "DELETE FROM logins WHERE digest = ? OR expires <= ?", (digest, now()))?;
    login.into_iter().try_for_each(|Login { token, expires }| {
        let values = (digest, token.map(|token| token.0), expires.as_millisecond());
        execute(db, "INSERT INTO logins VALUES (?, ?, ?)", values).map(drop)
    })
}

fn token(db: &Connection, row: &Row) -> Result<Token> {
    let token = columns::token(row, Timestamp::now())?;
    let (limits, since) = (&token.limits, token.period_start());
    let spent = limits.has_budget().then(|| usage::spent(db, &token.name, since)).transpose()?;
    Ok(Token { spent, ..token })
}
