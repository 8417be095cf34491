//! A real nginx that runs `examples/nginx/tackroom.conf`, with a made-up certificate.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::http::{Connection, Transport};
use super::postgres::succeed;
use super::{Running, checkout, wait_until};

const NAME: &str = "tackroom.example.com";
/// What a system's own `nginx.conf` has around the example. Paths are relative to the test's folder.
const MAIN: &str = "daemon off; master_process off; pid nginx.pid; error_log error.log;
    events {}
    http {
        log_format tries '$request $upstream_status';
        access_log access.log tries;
        client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
        scgi_temp_path scgi; uwsgi_temp_path uwsgi;
        include tackroom.conf;
    }";

pub struct Nginx {
    _process: Running,
    pub entrance: Entrance,
    folder: tempfile::TempDir,
}

/// The way to nginx, for a client that trusts only its certificate.
#[derive(Clone)]
pub struct Entrance {
    port: u16,
    tls: Arc<ClientConfig>,
}

pub fn example() -> String {
    fs::read_to_string(checkout().join("examples/nginx/tackroom.conf")).unwrap()
}

impl Nginx {
    /// Starts it before one to three hosts.
    pub fn start(hosts: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut openssl = Command::new("openssl");
        openssl.args(["req", "-x509", "-nodes", "-days", "2", "-subj", &format!("/CN={NAME}")]);
        openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        openssl.args(["-addext", &format!("subjectAltName=DNS:{NAME}")]);
        openssl.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        succeed(openssl.args(["-keyout", "key.pem", "-out", "fullchain.pem"]).current_dir(&folder));

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        fs::write(folder.path().join("tackroom.conf"), adapted(hosts, port)).unwrap();
        fs::write(folder.path().join("nginx.conf"), MAIN).unwrap();
        let mut nginx = Command::new("/usr/sbin/nginx");
        nginx.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let process = Running::start(nginx);
        // nginx writes this file once it listens.
        wait_until("nginx listens", || {
            let log = fs::read_to_string(folder.path().join("error.log")).unwrap_or_default();
            assert!(!log.contains("[emerg]"), "{log}");
            folder.path().join("nginx.pid").exists()
        });

        let mut roots = RootCertStore::empty();
        let certificate = CertificateDer::from_pem_file(folder.path().join("fullchain.pem"));
        roots.add(certificate.unwrap()).unwrap();
        #[allow(deprecated, reason = "the host is built with this provider only")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into());
        let tls = tls.with_safe_default_protocol_versions().unwrap();
        let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth());
        Self { _process: process, entrance: Entrance { port, tls }, folder }
    }

    /// The name and the port that a browser would show.
    pub fn authority(&self) -> String {
        format!("{NAME}:{}", self.entrance.port)
    }

    pub fn connect(&self) -> Connection {
        Connection::over(self.entrance.open(), &self.authority())
    }

    /// How many of the answered requests went on to another host after this status. nginx gives 502
    /// to a connection that failed, and 504 to one that timed out.
    pub fn retries_after(&self, status: u16) -> usize {
        let log = fs::read_to_string(self.folder.path().join("access.log")).unwrap();
        log.lines().filter(|line| line.contains(&format!(" {status}, "))).count()
    }
}

/// The example with other addresses and paths, and no other change.
fn adapted(hosts: &[&str], port: u16) -> String {
    let (example, mut hosts) = (example(), hosts.iter());
    let lines = example.lines().filter_map(|line| {
        let Some(server) = line.trim_start().strip_prefix("server 10.") else {
            return Some(format!("{line}\n"));
        };
        Some(format!("server {} {}\n", hosts.next()?, server.split_once(' ').unwrap().1))
    });
    let text = lines.collect::<String>().replace("/etc/ssl/tackroom/", "");
    assert!(hosts.next().is_none() && text.matches("listen ").count() == 1, "{text}");
    text.replace("listen 443 ", &format!("listen 127.0.0.1:{port} "))
}

impl Entrance {
    pub fn open(&self) -> Box<dyn Transport> {
        let tls = ClientConnection::new(Arc::clone(&self.tls), NAME.try_into().unwrap()).unwrap();
        Box::new(StreamOwned::new(tls, TcpStream::connect(("127.0.0.1", self.port)).unwrap()))
    }
}

impl Transport for StreamOwned<ClientConnection, TcpStream> {
    fn socket(&self) -> &TcpStream {
        &self.sock
    }
}
