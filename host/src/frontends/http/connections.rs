//! Sockets, and the limits on how many there are and how slow they may be.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tackroom_plugin_api::CancellationToken;
use tokio::io::AsyncWriteExt as _;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;

use super::input::Peer;
use super::{App, Options, ServerToken, routes};
use crate::Error;
use crate::ErrorCode;

/// The most bytes of a request's head, and of output that a connection buffers.
const MAX_BUFFER: usize = 64 << 10;
/// How long what a client still sends is discarded. Closing on unread input resets the connection,
/// and the client would never see why it was refused.
const LINGER: Duration = Duration::from_secs(2);
/// For the store, workers and tools.
const SPARE_FILES: u64 = 1024;

pub(super) async fn listen(
    options: &Options,
    token: &ServerToken,
) -> Result<(TcpListener, SocketAddr), Error> {
    let text = &options.listen;
    let address = resolve(text).await.map_err(|error| {
        Error::usage(format!("--listen {text:?} is no address ({error}); give HOST:PORT or a port"))
    })?;
    token.check_for(address)?;
    let bound = bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|error| {
        Error::new(ErrorCode::ListenFailure, format_args!("cannot listen on {address}: {error}"))
    })?;
    if !address.ip().to_canonical().is_loopback() {
        tracing::warn!(target: "serve", %address, "this is plain HTTP beyond loopback; put a TLS proxy before it");
    }
    // Each running turn holds its session's lock file.
    let files = u64::from(options.max_connections + options.max_running) + SPARE_FILES;
    if !crate::system::platform::allow_open_files(files) {
        tracing::warn!(target: "serve", files, "the system allows fewer open files than the limits need");
    }
    Ok((listener, address))
}

async fn resolve(text: &str) -> io::Result<SocketAddr> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = tokio::net::lookup_host(text).await?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Serves until `close`, and then until the responses that are under way have been sent.
pub(super) async fn accept(listener: TcpListener, app: Arc<App>, close: CancellationToken) {
    let Options { max_connections, client_timeout, .. } = app.options;
    let (router, permits) =
        (routes::router(app), Arc::new(Semaphore::new(max_connections as usize)));
    let accepting = async {
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, address)) => {
                    let peer = Peer(address.ip().to_canonical());
                    let served = serve(stream, peer, router.clone(), client_timeout, close.clone());
                    tokio::spawn(async move { (served.await, drop(permit)) });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(target: "serve", "cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    };
    close.run_until_cancelled(accepting).await;
    drop(listener);
    drop(permits.acquire_many(max_connections).await);
}

async fn serve(
    mut stream: TcpStream,
    peer: Peer,
    router: Router,
    patience: Duration,
    close: CancellationToken,
) {
    // Without it a stream is only slower.
    let _ = stream.set_nodelay(true);
    {
        let mut timed = TimeoutWriter::new(&mut stream);
        timed.set_timeout(Some(patience));
        let timed = pin!(timed);
        let mut http = http1::Builder::new();
        // The wait for a head begins when the connection falls idle.
        http.timer(TokioTimer::new()).header_read_timeout(patience);
        // The buffer's size alone lets a longer head through if it arrives in one piece.
        http.max_buf_size(MAX_BUFFER).max_header_size(MAX_BUFFER);
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: http::Request<_>| {
            request.extensions_mut().insert(peer);
            router.call(request)
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(timed), service));
        let ended = match close.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(target: "serve", "a connection ended: {error}");
        }
    }
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    close.run_until_cancelled(tokio::time::timeout(LINGER, linger)).await;
}
