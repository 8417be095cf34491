//! A server that speaks streamable HTTP.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, StatusCode, Url, redirect};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

use super::MAX_MESSAGE;
use crate::config::McpServer;
use crate::system::http_client::{causes, http_client};

const MAX_REDIRECTS: usize = 5;
/// How many times in a row the client tries to resume a broken event stream.
const MAX_RESUMPTIONS: usize = 3;

pub(super) async fn transport(
    url: &str,
    config: &McpServer,
) -> Result<StreamableHttpClientTransport<Client>, String> {
    let address = Url::parse(url).map_err(|error| format!("its `url` is invalid: {error}"))?;
    let mut headers = HashMap::new();
    for (name, value) in &config.headers {
        let invalid = || format!("its header {name:?} is invalid");
        let mut value = HeaderValue::try_from(value.expose()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
    }
    // Many servers redirect `/mcp` to `/mcp/`. Another origin must not get the headers.
    let origin = address.origin();
    let redirects = redirect::Policy::custom(move |step| {
        let keeps_body = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];
        let follows = keeps_body.contains(&step.status())
            && step.url().origin() == origin
            && step.previous().len() <= MAX_REDIRECTS;
        if follows { step.follow() } else { step.stop() }
    });
    let client = http_client(&address, redirects).await.map_err(|failure| failure.message)?;
    let mut settings = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers)
        .max_sse_event_size(MAX_MESSAGE)
        .max_json_response_size(MAX_MESSAGE);
    // Without a bound, a call whose server has died waits out its whole time limit.
    let mut resumption = ExponentialBackoff::default();
    resumption.max_times = Some(MAX_RESUMPTIONS);
    settings.retry_config = Arc::new(resumption);
    Ok(StreamableHttpClientTransport::with_client(client, settings))
}

/// Whether the server was reached, and turned the request away for another reason than its key.
pub(super) fn is_refusal(error: &DynamicTransportError) -> bool {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::UnexpectedServerResponse(said)) => {
            ["HTTP 400", "HTTP 404"].iter().any(|status| said.starts_with(status))
        }
        _ => false,
    }
}

/// Describes a failed request. It leaves out the URL, because the URL's path may hold a key.
pub(super) fn describe(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => {
            let address = error.url().map(|url| format!(" for url ({url})")).unwrap_or_default();
            format!("it cannot be reached: {}", causes(error).replace(&address, ""))
        }
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            "it wants a key that `headers` does not give it".to_owned()
        }
        _ => error.error.to_string(),
    }
}
