//! Tackroom's own API. Its turns outlive the connection that started them.

pub(super) mod sessions;
pub(super) mod team;
pub(super) mod turns;

use super::error::ApiError;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

fn page_size(asked: Option<usize>) -> Result<usize, ApiError> {
    let size = Some(asked.unwrap_or(DEFAULT_PAGE)).filter(|size| (1..=MAX_PAGE).contains(size));
    size.ok_or_else(|| ApiError::invalid("limit", format_args!("must be from 1 to {MAX_PAGE}")))
}
