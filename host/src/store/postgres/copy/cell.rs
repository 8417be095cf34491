//! A value on its way between the two databases, and the tally that compares tables of them.

use std::error::Error;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use postgres_types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use sha2::{Digest as _, Sha256};
use tokio_util::bytes::BytesMut;

use crate::types::token::TokenLimits;

type Failure = Box<dyn Error + Send + Sync>;

/// The first byte of a `jsonb` value in the binary format.
const JSONB_VERSION: u8 = 1;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Cell {
    Null,
    Flag(bool),
    Number(i64),
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
    Time(Timestamp),
    Day(Date),
    /// A token's limits as JSON.
    Limits(String),
    Texts(Vec<String>),
    Blobs(Vec<Vec<u8>>),
}

impl Cell {
    pub(super) fn or_null<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Null, cell)
    }

    /// About how many bytes of memory it takes.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) | Self::Limits(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Blobs(blobs) => blobs.iter().map(Vec::len).sum(),
                _ => 0,
            }
    }

    fn add_to(&self, digest: &mut Sha256) {
        let mut part = |bytes: &[u8]| {
            digest.update((bytes.len() as u64).to_le_bytes());
            digest.update(bytes);
        };
        match self {
            Self::Null => {}
            Self::Flag(flag) => part(&[u8::from(*flag)]),
            Self::Number(number) => part(&number.to_le_bytes()),
            Self::Real(real) => part(&real.to_le_bytes()),
            Self::Text(text) => part(text.as_bytes()),
            Self::Bytes(bytes) => part(bytes),
            Self::Time(time) => part(&time.as_microsecond().to_le_bytes()),
            Self::Day(day) => part(day.to_string().as_bytes()),
            // The database spells JSON in its own way, so only the meaning can be compared.
            Self::Limits(json) => {
                part(format!("{:?}", serde_json::from_str::<TokenLimits>(json).ok()).as_bytes());
            }
            Self::Texts(texts) => texts.iter().for_each(|text| part(text.as_bytes())),
            Self::Blobs(blobs) => blobs.iter().for_each(|blob| part(blob)),
        }
        // No part has this length, so it marks the end of the cell.
        digest.update(u64::MAX.to_le_bytes());
    }
}

impl ToSql for Cell {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Flag(flag) => flag.to_sql_checked(kind, out),
            Self::Number(number) if *kind == Type::INT4 => {
                i32::try_from(*number)?.to_sql(kind, out)
            }
            Self::Number(number) => number.to_sql_checked(kind, out),
            Self::Real(real) => real.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
            Self::Time(time) => time.to_sql_checked(kind, out),
            Self::Day(day) => day.to_sql_checked(kind, out),
            Self::Limits(json) => {
                out.extend([JSONB_VERSION].into_iter().chain(json.bytes()));
                Ok(IsNull::No)
            }
            Self::Texts(texts) => texts.to_sql_checked(kind, out),
            Self::Blobs(blobs) => blobs.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Cell {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(match *kind {
            Type::BOOL => Self::Flag(FromSql::from_sql(kind, raw)?),
            Type::INT4 => Self::Number(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Number(FromSql::from_sql(kind, raw)?),
            Type::FLOAT8 => Self::Real(FromSql::from_sql(kind, raw)?),
            Type::TEXT => Self::Text(FromSql::from_sql(kind, raw)?),
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            Type::TIMESTAMPTZ => Self::Time(FromSql::from_sql(kind, raw)?),
            Type::DATE => Self::Day(FromSql::from_sql(kind, raw)?),
            Type::JSONB => Self::Limits(str::from_utf8(raw.get(1..).unwrap_or_default())?.into()),
            Type::TEXT_ARRAY => Self::Texts(FromSql::from_sql(kind, raw)?),
            Type::BYTEA_ARRAY => Self::Blobs(FromSql::from_sql(kind, raw)?),
            _ => return Err(format!("no column of Tackroom's has the type {kind}").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// The number of some rows and the sum of their digests, which does not depend on their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub rows: u64,
    digest: u128,
}

impl Tally {
    pub(super) fn add(&mut self, row: &[Cell]) {
        let mut digest = Sha256::new();
        row.iter().for_each(|cell| cell.add_to(&mut digest));
        let digest = digest.finalize();
        let digest = u128::from_le_bytes(std::array::from_fn(|index| digest[index]));
        *self = self.plus(Self { rows: 1, digest });
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, digest: self.digest.wrapping_add(other.digest) }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows with the digest {:032x}", self.rows, self.digest)
    }
}
