//! The console: a page that is built into the binary, and uses only the public API.

use axum::response::{IntoResponse as _, Response};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::ApiError;
use super::input::Path;
use crate::ErrorCode;

/// Trusted Types without any policy make the browser refuse to parse a string as markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($media_type:literal: [$($name:literal),* $(,)?],)*) => {
        &[$($(($name, $media_type, include_str!(concat!("assets/", $name))),)*)*]
    };
}

/// Each file's name, media type and content.
const ASSETS: &[(&str, &str, &str)] = embed! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": ["console.css"],
    "text/javascript; charset=utf-8": [
        "activity.js", "api.js", "card-list.js", "code.js", "dom.js", "events.js", "format.js",
        "loading.js", "login.js", "main.js", "plugins.js", "request-card.js", "sessions.js",
        "shell.js", "stored-turn.js", "transcript.js", "turn-card.js", "usage.js",
    ],
};

pub(super) async fn page() -> Response {
    respond("text/html; charset=utf-8", include_str!("assets/index.html"))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct AssetPath {
    /// The file's name.
    name: String,
}

pub(super) async fn asset(Path(AssetPath { name }): Path<AssetPath>) -> Result<Response, ApiError> {
    let found = ASSETS.iter().find(|asset| asset.0 == name);
    found.map(|(_, media_type, content)| respond(media_type, content)).ok_or_else(|| {
        ApiError::new(ErrorCode::NotFound, format_args!("the console has no file {name:?}"))
    })
}

fn respond(media_type: &'static str, content: &'static str) -> Response {
    let headers = [
        ("content-type", media_type),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-opener-policy", "same-origin"),
        // With `no-referrer`, a browser may send `Origin: null`, which the origin check refuses.
        ("referrer-policy", "same-origin"),
        // The files are small, and a stored one could be left over from before an upgrade.
        ("cache-control", "no-store"),
    ];
    (headers, content).into_response()
}
