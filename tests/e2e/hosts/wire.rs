//! A proxy before PostgreSQL that counts what a host sends. The benchmarks include this file too.

use std::io::{self, BufReader, Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

/// Every answer is this late, as on a network. A statement that is sent meanwhile has not waited
/// for it.
const LATENCY: Duration = Duration::from_millis(1);

pub struct Wire {
    pub address: String,
    counts: Arc<[AtomicUsize; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traffic {
    pub round_trips: usize,
    pub statements: usize,
}

impl Wire {
    pub fn before(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire =
            Self { address: listener.local_addr().unwrap().to_string(), counts: Arc::default() };
        let counts = Arc::clone(&wire.counts);
        thread::spawn(move || {
            for host in listener.incoming().flatten() {
                let (server, counts) =
                    (TcpStream::connect(("127.0.0.1", port)).unwrap(), Arc::clone(&counts));
                thread::spawn(move || forward(&host, &server, &counts));
            }
        });
        wire
    }

    /// All that is sent on any connection while `work` is done.
    pub fn during(&self, work: impl FnOnce()) -> Traffic {
        self.counts.iter().for_each(|count| count.store(0, SeqCst));
        work();
        let [round_trips, statements] = self.counts.each_ref().map(|count| count.load(SeqCst));
        Traffic { round_trips, statements }
    }
}

fn forward(host: &TcpStream, server: &TcpStream, [round_trips, statements]: &[AtomicUsize; 2]) {
    let was_answered = AtomicBool::new(false);
    let requests = || -> io::Result<()> {
        let (mut host, mut server, mut head) = (BufReader::new(host), server, vec![0; 4]);
        loop {
            host.read_exact(&mut head)?;
            let mut body = vec![0; u32::from_be_bytes(*head.last_chunk().unwrap()) as usize - 4];
            host.read_exact(&mut body)?;
            round_trips.fetch_add(was_answered.swap(false, SeqCst).into(), SeqCst);
            statements.fetch_add(matches!(head[0], b'S' | b'Q').into(), SeqCst);
            server.write_all(&[&head[..], &body].concat())?;
            // Only the first message has no byte for its type.
            head.resize(5, 0);
        }
    };
    let answers = || -> io::Result<()> {
        let (mut host, mut server, mut buffer) = (host, server, vec![0; 1 << 20]);
        while let length @ 1.. = server.read(&mut buffer)? {
            thread::sleep(LATENCY);
            was_answered.store(true, SeqCst);
            host.write_all(&buffer[..length])?;
        }
        Ok(())
    };
    [host, server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    thread::scope(|threads| {
        threads.spawn(|| (answers(), host.shutdown(Shutdown::Both)));
        drop((requests(), server.shutdown(Shutdown::Both)));
    });
}
