//! The rows of `tokens` and `logins`.

use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Result, Row};

use super::rows::{self, execute, now, to_json};
use super::usage;
use crate::store::{Login, TokenChange, TokenQuery};
use crate::types::token::{Token, TokenDigest, TokenLimits};
use crate::types::usage::today;

pub(super) fn find(db: &Connection, query: &TokenQuery) -> Result<Vec<Token>> {
    let token = |row: &Row| token(db, row);
    match query {
        TokenQuery::All => rows::all(db, "SELECT * FROM tokens ORDER BY name", [], token),
        TokenQuery::Name(name) => {
            rows::all(db, "SELECT * FROM tokens WHERE name = ?", [name], token)
        }
        TokenQuery::Digest(TokenDigest(digest)) => {
            rows::all(db, "SELECT * FROM tokens WHERE digest = ?", [digest], token)
        }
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
    rows::first(db, "SELECT * FROM logins WHERE digest = ?", [digest], |row| {
        let token = row.get::<_, Option<_>>("token")?.map(TokenDigest);
        Ok(Login { token, expires: rows::time(row, "expires")? })
    })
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
    // Limits that cannot be read must not pass for no limits.
    let limits: TokenLimits =
        serde_json::from_str(row.get_ref("limits")?.as_str()?).map_err(FromSqlError::other)?;
    let name: String = row.get("name")?;
    let spent =
        limits.has_budget().then(|| usage::spent(db, &name, limits.budget_period.start(today())));
    Ok(Token {
        role: rows::variant(row.get_ref("role")?)?,
        created: rows::time(row, "created")?,
        revoked: rows::optional_time(row, "revoked")?,
        spent: spent.transpose()?,
        digest: Some(TokenDigest(row.get("digest")?)),
        read_at: Timestamp::now(),
        name,
        limits,
    })
}
