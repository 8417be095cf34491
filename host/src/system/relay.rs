//! A helper process that joins its standard streams to a plugin's socket.
//!
//! An agent starts an MCP server as a command, but a plugin is a library and has no command to
//! offer. It names this one, and serves the messages itself.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::{env, process, thread};

use tackroom_plugin_api::RELAY_VARIABLE;

use super::self_exec::define_helper;

define_helper!(RELAY_VARIABLE, serve);

/// The program that relays. Its path is real, because a process of the agent starts it.
pub(crate) fn program(worker: Option<&Path>) -> Option<PathBuf> {
    let named = worker.map(Path::to_owned).or_else(|| HELPER.program().ok())?;
    // After an upgrade has replaced this program's file, the new file does the job.
    let real = dunce::canonicalize(&named).or_else(|_| named.read_link()).unwrap_or(named);
    Some(real.to_str()?.trim_end_matches(" (deleted)").into())
}

fn serve() -> ! {
    match relay(&env::var(RELAY_VARIABLE).unwrap_or_default()) {
        Ok(()) => process::exit(0),
        Err(error) => {
            eprintln!("tackroom cannot relay to its host: {error}");
            process::exit(1)
        }
    }
}

fn relay(target: &str) -> io::Result<()> {
    let parsed = target.split_once(' ').and_then(|(address, token)| {
        Some((address.parse().ok().filter(|it: &SocketAddr| it.ip().is_loopback())?, token))
    });
    let (address, token) = parsed.ok_or_else(|| {
        io::Error::other(format!(
            "{RELAY_VARIABLE} must be a loopback address, a space and a token"
        ))
    })?;
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.write_all(format!("{token}\n").as_bytes())?;
    let mut sending = socket.try_clone()?;
    thread::spawn(move || {
        let _ = pass_on(io::stdin().lock(), &mut sending);
        sending.shutdown(Shutdown::Write)
    });
    pass_on(socket, io::stdout().lock())
}

/// Copies bytes as they come. On Linux `io::copy` uses `splice`, which keeps a pipe locked while it
/// waits for the socket, so the agent could not read what has already arrived.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => to.write_all(&buffer[..length]).and_then(|()| to.flush())?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
