//! The caller's token, usage and the audit record.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_PAGE, MAX_PAGE, page_size};
use crate::access::{AuditAction, AuditQuery, AuditRecord, Token, UsageQuery, UsageReport};
use crate::frontends::http::Shared;
use crate::frontends::http::auth::Caller;
use crate::frontends::http::error::ApiError;
use crate::frontends::http::input::Query;

pub(in crate::frontends::http) async fn me(Caller(caller): Caller) -> Json<Token> {
    Json(caller.token().clone())
}

pub(in crate::frontends::http) async fn usage(
    Caller(caller): Caller,
    Query(query): Query<UsageQuery>,
) -> Result<Json<UsageReport>, ApiError> {
    Ok(Json(caller.usage(query).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::frontends::http) struct AuditFilter {
    /// The most records to return.
    #[schemars(range(min = 1, max = MAX_PAGE), extend("default" = DEFAULT_PAGE))]
    limit: Option<usize>,
    /// The `next` of the previous page.
    before: Option<u64>,
    /// Only the records from this time on.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    since: Option<Timestamp>,
    /// Only the records of this actor.
    actor: Option<String>,
    /// Only the records of this action.
    action: Option<AuditAction>,
}

/// A page of the audit record, the newest first.
#[derive(Serialize, JsonSchema)]
pub(in crate::frontends::http) struct AuditPage {
    records: Vec<AuditRecord>,
    /// Pass it as `before` for the next page. It is null on the last page.
    next: Option<u64>,
}

pub(in crate::frontends::http) async fn audit(
    State(app): Shared,
    Query(AuditFilter { limit, before, since, actor, action }): Query<AuditFilter>,
) -> Result<Json<AuditPage>, ApiError> {
    let size = page_size(limit)?;
    let query = AuditQuery { limit: Some(size + 1), before, since, actor, action };
    let mut records = app.host.audit(query).await?;
    let next = (records.len() > size).then(|| records[size - 1].id);
    records.truncate(size);
    Ok(Json(AuditPage { records, next }))
}
