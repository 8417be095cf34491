//! Between rows and Rust values.

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

pub(super) use crate::store::columns::{Columns, signed};
use crate::store::{Result, StoreError};

pub(super) fn get<'a, T: FromSql<'a>>(row: &'a Row, column: &str) -> Result<T> {
    row.try_get(column).map_err(|error| Row::invalid(column, error))
}

pub(super) fn each<T>(rows: Vec<Row>, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
    rows.iter().map(read).collect()
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Row::invalid("JSON", error))
}

/// A name or a remark as a `text` column can hold it, which is without a NUL.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl Columns for Row {
    type Error = StoreError;

    fn optional_text(&self, column: &str) -> Result<Option<&str>> {
        get(self, column)
    }

    fn optional_bytes(&self, column: &str) -> Result<Option<&[u8]>> {
        get(self, column)
    }

    fn optional_number(&self, column: &str) -> Result<Option<u64>> {
        Ok(get::<Option<i64>>(self, column)?.map(i64::unsigned_abs))
    }

    fn optional_time(&self, column: &str) -> Result<Option<Timestamp>> {
        get(self, column)
    }

    fn real(&self, column: &str) -> Result<f64> {
        get(self, column)
    }

    fn flag(&self, column: &str) -> Result<bool> {
        get(self, column)
    }

    fn invalid(column: &str, reason: impl ToString) -> StoreError {
        StoreError::InvalidValue { column: column.to_owned(), reason: reason.to_string() }
    }
}
