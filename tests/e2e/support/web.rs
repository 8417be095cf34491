//! A web server for static files, on loopback.

use std::fs;
use std::io::{BufRead as _, BufReader, Write as _};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

pub struct Web(String);

impl Web {
    /// A path under `/cut/` loses the second half of its body. One under `/to/` is redirected to the
    /// rest of the path, and one under `/away/` to plain HTTP at a name that does not exist.
    pub fn serving(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self(format!("http://{}", listener.local_addr().unwrap()));
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| respond(&folder, &it))
        });
        web
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.0)
    }
}

fn respond(folder: &Path, mut stream: &TcpStream) {
    let head: Vec<_> = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|it| !it.is_empty())
        .collect();
    let path = head[0].split([' ', '?']).nth(1).unwrap();
    assert!(!head.iter().any(|line| line.to_lowercase().starts_with("referer:")), "{head:?}");
    let body = fs::read(folder.join(path.rsplit('/').next().unwrap()));
    let (status, body) = match (path.strip_prefix("/to/"), body) {
        (Some(rest), _) => (format!("302 Found\r\nlocation: /{rest}"), Vec::new()),
        _ if path.starts_with("/away/") => {
            ("302 Found\r\nlocation: http://plain.invalid/".into(), Vec::new())
        }
        (None, Ok(body)) => ("200 OK".into(), body),
        (None, Err(_)) => ("404 Not Found".into(), Vec::new()),
    };
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    let sent = if path.starts_with("/cut/") { body.len() / 2 } else { body.len() };
    // The client may have seen enough.
    drop(stream.write_all(&[head.as_bytes(), &body[..sent]].concat()));
}
