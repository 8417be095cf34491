//! The HTTP client that model endpoints and MCP servers are reached with.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use tackroom_plugin_api::Failure;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

pub(crate) fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}

/// The headers that can hold a provider's key.
pub(crate) const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

/// Builds a client for `url`. A local address gets no proxy, and plain HTTP loads no certificates.
pub(crate) async fn http_client(url: &Url, redirects: redirect::Policy) -> Result<Client, Failure> {
    // This fails if an embedder has already installed a crypto provider, which is fine.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let builder = Client::builder()
        .user_agent(concat!("tackroom/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_LIMIT)
        // A URL can hold a token, which the target of a redirect must not learn.
        .referer(false)
        .redirect(redirects);
    let builder = if is_local(url) { builder.no_proxy() } else { builder };
    let built = if url.scheme() == "https" {
        tokio::task::spawn_blocking(|| builder.build()).await.map_err(Failure::harness)?
    } else {
        builder.tls_certs_only([]).build()
    };
    built.map_err(|error| Failure::harness(causes(&error)))
}

pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
