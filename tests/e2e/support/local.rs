//! Local servers that a host can ask about their models.

use std::net::TcpListener;
use std::sync::{Arc, LazyLock, Mutex};

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use serde_json::Value;

/// The address of a socket of the tests' own that hangs up at once. It stands for a server that
/// does not run, so that no test reaches a real one at its default address.
pub fn no_server() -> &'static str {
    static ADDRESS: LazyLock<String> = LazyLock::new(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || listener.incoming().for_each(drop));
        address
    });
    &ADDRESS
}

/// A server that answers with JSON documents. It stops when it is dropped.
pub struct LocalServer {
    pub url: String,
    paths: Arc<Mutex<Vec<String>>>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl LocalServer {
    /// `answer` gets the path and the body of each request, and gives `None` for HTTP 404.
    pub fn start(answer: impl Fn(&str, Value) -> Option<Value> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (paths, answer) = (Arc::<Mutex<Vec<String>>>::default(), Arc::new(answer));
        let seen = Arc::clone(&paths);
        let router = axum::Router::new().fallback(async move |request: Request| {
            let path = request.uri().path().to_owned();
            let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
            seen.lock().unwrap().push(path.clone());
            let document = answer(&path, serde_json::from_slice(&body).unwrap_or_default());
            document.map(Json).ok_or(StatusCode::NOT_FOUND)
        });
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            loop {
                let socket = hyper_util::rt::TokioIo::new(listener.accept().await.unwrap().0);
                let service = hyper_util::service::TowerToHyperService::new(router.clone());
                let http = hyper::server::conn::http1::Builder::new();
                tokio::spawn(http.serve_connection(socket, service));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.spawn(serve);
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { url, paths, _stop: stop }
    }

    /// The paths that have been requested since the last call.
    pub fn take_paths(&self) -> Vec<String> {
        std::mem::take(&mut self.paths.lock().unwrap())
    }
}
