//! Creating the schema, and bringing it up to the current version.

use super::database::{Connection, Database, Lane};
use super::rows::Columns as _;
use crate::store::{Result, StoreError};

/// The scripts that lead to each version from the one before it.
const MIGRATIONS: [&str; 1] =
    [concat!(include_str!("schema/1_tables.sql"), include_str!("schema/1_functions.sql"))];

/// Hosts that start at once take turns here. Either all of a migration happens, or nothing does.
pub(super) async fn prepare(database: &Database) -> Result<()> {
    let db = database.connect_unprepared(Lane::Browse).await?;
    if missing(&db).await?.is_empty() {
        return Ok(());
    }
    let encoding = db.one("SELECT current_setting('server_encoding') AS name", &[]).await?;
    let encoding = encoding.text("name")?;
    if encoding != "UTF8" {
        return Err(database.refusal(format_args!(
            "its encoding is {encoding}; create one with `createdb --encoding UTF8 --template template0`"
        )));
    }
    db.begin("BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('tackroom schema', 0))").await?;
    for script in missing(&db).await? {
        db.script(script).await?;
    }
    db.commit().await
}

async fn missing(db: &Connection<'_>) -> Result<&'static [&'static str]> {
    let sql =
        "SELECT FROM pg_tables WHERE schemaname = 'tackroom' AND tablename = 'schema_version'";
    let found = match db.first(sql, &[]).await? {
        Some(_) => db.one("SELECT version FROM schema_version", &[]).await?.number("version")?,
        None => 0,
    };
    MIGRATIONS.get(found as usize..).ok_or_else(|| StoreError::SchemaTooNew {
        place: db.place().to_owned(),
        found,
        supported: MIGRATIONS.len() as u64,
    })
}
