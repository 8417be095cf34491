//! Posts a request to a model endpoint, and reads the events that come back.

use std::io;

use eventsource_stream::{EventStreamError, Eventsource as _};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt as _, TryStreamExt as _};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Response, StatusCode, Url, redirect};
use tackroom_plugin_api::{Attempt, Failure, FailureKind};
use tokio::io::AsyncReadExt as _;
use tokio::sync::OnceCell;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;

use super::api::Api;
use super::fault::Fault;
use crate::system::http_client::{KEY_HEADERS, causes, http_client, is_local};
use crate::types::Quirk;

const MAX_ERROR_BODY_BYTES: u64 = 64 << 10;
const MAX_EVENT_BYTES: usize = 16 << 20;

/// The data of each server-sent event. A comment gives empty data.
pub(super) type Events = BoxStream<'static, Result<String, Fault>>;

/// Connection pools, each built when it is first needed. Local endpoints have their own, to bypass
/// proxies. So does plain HTTP, because the system's certificates take milliseconds to load.
#[derive(Default)]
pub(super) struct Clients([[OnceCell<Client>; 2]; 2]);

impl Clients {
    async fn get(&self, url: &Url) -> Result<&Client, Failure> {
        let pool = &self.0[usize::from(is_local(url))][usize::from(url.scheme() == "https")];
        // A redirect would carry keys in custom headers to another host.
        pool.get_or_try_init(|| http_client(url, redirect::Policy::none())).await
    }
}

/// Where an attempt's requests go, and the headers that authenticate them.
pub(super) struct Target {
    pub(super) api: Api,
    client: Client,
    url: Url,
    headers: HeaderMap,
}

impl Target {
    /// `key_variable` is given if the provider needs a key at its own address.
    pub(super) async fn new(
        clients: &Clients,
        attempt: &Attempt,
        key_variable: Option<&str>,
        quirks: &[Quirk],
    ) -> Result<Self, Failure> {
        let Attempt { provider, endpoint, .. } = attempt;
        let url = endpoint.base_url.as_deref().and_then(|url| Url::parse(url).ok());
        let (Some(mut url), Some(api)) = (url, Api::of(endpoint)) else {
            let message = format!(
                "the built-in runtime has no endpoint for the provider {provider:?}. Set \
                 `models.providers.{provider}.baseUrl`, or install a harness that claims its models"
            );
            return Err(Failure::new(FailureKind::ModelError, message));
        };
        url.set_path(&api.path(url.path().trim_end_matches('/')));
        let headers = headers(api, attempt, quirks)?;
        let has_key = KEY_HEADERS.iter().any(|name| headers.contains_key(*name));
        if let Some(variable) = key_variable
            && !(endpoint.custom || has_key)
        {
            let message = format!(
                "the provider {provider:?} needs a key. Set {variable}, or \
                 `models.providers.{provider}.apiKey`"
            );
            return Err(Failure::new(FailureKind::Auth, message));
        }
        Ok(Self { api, client: clients.get(&url).await?.clone(), url, headers })
    }

    pub(super) async fn post(&self, body: Vec<u8>) -> Result<Events, Fault> {
        let request = self.client.post(self.url.clone()).headers(self.headers.clone());
        let response = request.body(body).send().await.map_err(|error| {
            // The rest of the address may hold a credential.
            let (origin, why) = (self.url.origin().ascii_serialization(), error.without_url());
            let advice = if is_local(&self.url) { " (is its server running?)" } else { "" };
            let message = format!("cannot be reached at {origin}: {}{advice}", causes(&why));
            Fault::new(FailureKind::Overloaded, message)
        })?;
        let (status, headers) = (response.status(), response.headers().clone());
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_document = content_type.is_some_and(|kind| {
            kind.starts_with("application/json") || kind.starts_with("text/html")
        });
        if status.is_success() && !is_document {
            return Ok(events(reader(response)));
        }
        let mut body = Vec::new();
        // A partial body explains the refusal better than a read error would.
        drop(reader(response).take(MAX_ERROR_BODY_BYTES).read_to_end(&mut body).await);
        let mut fault = Fault::refused(status.as_u16(), &headers, &String::from_utf8_lossy(&body));
        if status.is_success() || status.is_redirection() {
            let what = if status.is_success() { "no event stream" } else { "a redirect" };
            fault.refusal.iter_mut().for_each(|refusal| refusal.blames_request = false);
            fault.message = format!("sent {what}, so check its `baseUrl`. It {}", fault.message);
        } else if status == StatusCode::NOT_FOUND {
            fault.message += " (check the model's id with `tackroom models`, and the `baseUrl`)";
        }
        Err(fault)
    }
}

fn headers(api: Api, attempt: &Attempt, quirks: &[Quirk]) -> Result<HeaderMap, Failure> {
    let own = api.headers(attempt.api_key.as_ref().map(|key| key.expose().trim()), quirks);
    let own = own.iter().map(|(name, value)| (*name, value.as_str()));
    let configured = attempt.endpoint.headers.iter();
    let configured = configured.map(|(name, value)| (name.as_str(), value.expose()));
    let mut headers = HeaderMap::new();
    for (name, value) in own.chain(configured) {
        let (Ok(header), Ok(mut value)) =
            (HeaderName::try_from(name), HeaderValue::from_str(value))
        else {
            let message = format!("the key or header for {name:?} has a character that HTTP bars");
            return Err(Failure::new(FailureKind::Auth, message));
        };
        value.set_sensitive(true);
        headers.insert(header, value);
    }
    Ok(headers)
}

fn reader(response: Response) -> impl tokio::io::AsyncRead + Send + Unpin {
    StreamReader::new(response.bytes_stream().map_err(|e| io::Error::other(e.without_url())))
}

/// Parses server-sent events. The parser is given whole lines, because it rescans a partial line
/// with each new piece. Byte order marks are removed, because the parser cannot skip them.
pub(super) fn events(body: impl tokio::io::AsyncRead + Send + Unpin + 'static) -> Events {
    let too_large = || {
        let message = format!("sent an event of more than {} MiB", MAX_EVENT_BYTES >> 20);
        Fault::new(FailureKind::ModelError, message)
    };
    let mut size = 0;
    let lines = FramedRead::new(body, LinesCodec::new_with_max_length(MAX_EVENT_BYTES));
    // Some servers leave out the empty line after their last event.
    let lines = lines.chain(stream::iter([Ok(String::new())])).map(move |line| match line {
        // The parser drops comments, but one between events shows that the server is alive.
        Ok(line) if size == 0 && line.starts_with(':') => Ok("data:\n\n".to_owned()),
        Ok(line) => {
            size = if line.is_empty() { 0 } else { size + line.len() };
            let line = format!("{}\n", line.trim_start_matches('\u{feff}'));
            if size > MAX_EVENT_BYTES { Err(too_large()) } else { Ok(line) }
        }
        Err(LinesCodecError::MaxLineLengthExceeded) => Err(too_large()),
        Err(LinesCodecError::Io(error)) => {
            let message = format!("broke off its answer: {}", causes(&error));
            Err(Fault::new(FailureKind::Overloaded, message))
        }
    });
    let events = lines.eventsource().map_ok(|event| event.data).map_err(|error| match error {
        EventStreamError::Transport(fault) => fault,
        _ => Fault::new(FailureKind::ModelError, "sent something other than an event stream"),
    });
    events.boxed()
}
