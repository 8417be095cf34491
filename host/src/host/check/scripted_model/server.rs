//! The HTTP side of the scripted model.

use std::future::poll_fn;
use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::ScriptedModel;
use super::wire::{self, Api};

const MAX_BODY_BYTES: usize = 32 << 20;
const ACCEPT_RETRY_WAIT: Duration = Duration::from_millis(20);

pub(super) fn bind() -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

pub(super) async fn serve(listener: TcpListener, model: Arc<ScriptedModel>) {
    loop {
        // A client that gives up can make `accept` fail, and later requests must still be served.
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_WAIT).await;
            continue;
        };
        let model = Arc::clone(&model);
        let service = service_fn(move |request| respond(Arc::clone(&model), request));
        // A connection that stayed open would count as a descriptor that the plugin has leaked.
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connection);
    }
}

async fn respond(
    model: Arc<ScriptedModel>,
    request: Request<Incoming>,
) -> io::Result<Response<String>> {
    let api = Api::at(request.uri().path());
    let body = read(request.into_body()).await?;
    let Some(api) = api else {
        let served = "the checker's model serves /chat/completions, /responses and /messages";
        return Ok(refusal(StatusCode::NOT_FOUND, served));
    };
    let Ok(request) = serde_json::from_slice::<Value>(&body) else {
        return Ok(refusal(StatusCode::BAD_REQUEST, "the request is not plain JSON"));
    };
    let reply = model.answer(&request.to_string(), &request).await;
    Ok(match request["stream"] == true {
        true => response("text/event-stream", wire::stream(api, &reply)),
        false => response("application/json", wire::whole(api, &reply).to_string()),
    })
}

async fn read(mut body: Incoming) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        bytes.extend_from_slice(&frame.map_err(io::Error::other)?.into_data().unwrap_or_default());
        if bytes.len() > MAX_BODY_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }
    Ok(bytes)
}

fn response(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn refusal(status: StatusCode, message: &str) -> Response<String> {
    let error = json!({ "type": "invalid_request_error", "message": message });
    let body = json!({ "type": "error", "error": error });
    let mut response = response("application/json", body.to_string());
    *response.status_mut() = status;
    response
}
