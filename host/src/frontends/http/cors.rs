//! Lets the pages of the origins that the operator names call the server with a token.

use std::time::Duration;

use http::{HeaderValue, Method};
use reqwest::Url;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer, ExposeHeaders};

const ANY: &str = "*";
/// How long a browser may remember an answer.
const MAX_AGE: Duration = Duration::from_secs(600);

/// An origin as browsers send it, or `*`.
pub(super) fn parse_origin(text: &str) -> Result<HeaderValue, String> {
    let origin = match Url::parse(text) {
        _ if text == ANY => Some(ANY.to_owned()),
        // `Url::origin` knows no schemes such as `app:` or `chrome-extension:`.
        Ok(url)
            if url.has_host()
                && matches!(url.path(), "" | "/")
                && !text.contains(['*', '?', '#', '@']) =>
        {
            Some(format!("{}://{}", url.scheme(), url.authority()))
        }
        _ => None,
    };
    origin.and_then(|origin| origin.parse().ok()).ok_or_else(|| {
        "expected an origin without a path, such as https://chat.example.com, or `*`".to_owned()
    })
}

/// It never allows credentials, so a page cannot use the console's cookie.
pub(super) fn layer(origins: &[HeaderValue]) -> CorsLayer {
    let allowed = match origins.iter().any(|origin| origin == ANY) {
        true => AllowOrigin::any(),
        false => AllowOrigin::list(origins.iter().cloned()),
    };
    CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(ExposeHeaders::any())
        .max_age(MAX_AGE)
}
