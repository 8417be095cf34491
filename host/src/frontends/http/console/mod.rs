//! The console: a page that is built into the binary, and uses only the public API.

use axum::response::{IntoResponse as _, Response};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::ApiError;
use super::input::Path;
use crate::ErrorCode;

pub(super) async fn page() -> Response {
    axum::response::Html(include_str!("index.html")).into_response()
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct AssetPath {
    /// The file's name.
    name: String,
}

pub(super) async fn asset(Path(AssetPath { name }): Path<AssetPath>) -> Result<Response, ApiError> {
    Err(ApiError::new(ErrorCode::NotFound, format_args!("the console has no file {name:?}")))
}
