//! Between rows and Rust values.

use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row};
use serde::Serialize;

pub(super) use crate::store::columns::{Columns, signed};

pub(super) fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    db.prepare_cached(sql)?.execute(params)
}

pub(super) fn one<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    map: impl FnOnce(&Row) -> Result<T>,
) -> Result<T> {
    db.prepare_cached(sql)?.query_row(params, map)
}

pub(super) fn first<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    map: impl FnOnce(&Row) -> Result<T>,
) -> Result<Option<T>> {
    one(db, sql, params, map).optional()
}

pub(super) fn all<T, C: FromIterator<T>>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    map: impl FnMut(&Row) -> Result<T>,
) -> Result<C> {
    db.prepare_cached(sql)?.query_map(params, map)?.collect()
}

pub(super) fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

pub(super) fn to_json(value: Option<&impl Serialize>) -> Result<Option<String>> {
    value.map(serde_json::to_string).transpose().map_err(unwritable)
}

pub(super) fn unwritable(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

impl Columns for Row<'_> {
    type Error = rusqlite::Error;

    fn optional_text(&self, column: &str) -> Result<Option<&str>> {
        Ok(self.get_ref(column)?.as_str_or_null()?)
    }

    fn optional_bytes(&self, column: &str) -> Result<Option<&[u8]>> {
        Ok(self.get_ref(column)?.as_blob_or_null()?)
    }

    fn optional_number(&self, column: &str) -> Result<Option<u64>> {
        Ok(self.get_ref(column)?.as_i64_or_null()?.map(i64::unsigned_abs))
    }

    fn optional_time(&self, column: &str) -> Result<Option<Timestamp>> {
        let time = self.get_ref(column)?.as_i64_or_null()?.map(Timestamp::from_millisecond);
        time.transpose().map_err(|error| Self::invalid(column, error))
    }

    fn real(&self, column: &str) -> Result<f64> {
        self.get(column)
    }

    fn flag(&self, column: &str) -> Result<bool> {
        self.get(column)
    }

    fn invalid(column: &str, reason: impl ToString) -> rusqlite::Error {
        FromSqlError::Other(format!("`{column}`: {}", reason.to_string()).into()).into()
    }
}
