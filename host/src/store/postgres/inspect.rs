//! What an operator wants to know about a database.

use super::database::{Database, Lane};
use super::machine;
use super::rows::{Columns as _, each};
use crate::config::{DatabaseUrl, StoreConfig};
use crate::store::Result;
use crate::system::home::Home;

pub(crate) struct Inspection {
    pub schema_version: u64,
    pub has_sessions: bool,
    /// Each other machine that has cleanups to do, with their number.
    pub awaited_machines: Vec<(String, u64)>,
}

/// Like any first use of a database, it creates the schema if need be.
pub(crate) async fn inspect(home: &Home, url: &DatabaseUrl) -> Result<Inspection> {
    let database = Database::new(url, StoreConfig::default().connections)?;
    let db = database.connect(Lane::Browse).await?;
    let sql = "SELECT version, EXISTS (SELECT FROM sessions) AS has_sessions FROM schema_version";
    let row = db.one(sql, &[]).await?;
    let sql = "SELECT machine, count(*) FROM cleanups WHERE machine <> $1 GROUP BY 1 ORDER BY 1";
    let awaited = db.all(sql, &[&machine::name(home)?]).await?;
    Ok(Inspection {
        schema_version: row.number("version")?,
        has_sessions: row.flag("has_sessions")?,
        awaited_machines: each(awaited, |row| Ok((row.text("machine")?, row.number("count")?)))?,
    })
}
