//! The worker's side: starts one plugin and serves the host's frames until the host is gone.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tackroom_abi::TACKROOM_GONE;
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{CancellationToken, Event, LinkedPlugin, Media};
use tokio::sync::oneshot;

use super::frame::{Frame, FrameError, Head, Kind};
use super::{CONNECTION_LOST, StartRequest};
use crate::plugins::abi::functions::{Arguments, Function, MAX_TEXTS, OwnedArguments, Reach};
use crate::plugins::abi::in_process::InProcessLink;
use crate::plugins::abi::link::{Link, Request, TurnPeer};
use crate::plugins::abi::registrations::Registrations;
use crate::plugins::abi::{Code, StartError};
use crate::system::platform;

/// Runs this process as a worker, and returns only if it cannot start. `bundled` finds a linked
/// plugin by its id.
pub fn serve(bundled: fn(&str) -> Option<&'static LinkedPlugin>) -> std::io::Result<()> {
    let [input, output] =
        [platform::take_stdin()?, platform::take_stdout()?].map(platform::with_high_descriptor);
    platform::unbuffer_c_stdout();
    let mut input = BufReader::new(input);
    let start_request: StartRequest =
        serde_json::from_str(Frame::read(&mut input).map_err(std::io::Error::other)?.text())?;
    let worker: &'static Worker = Box::leak(Box::new(Worker {
        output: Mutex::new(output),
        link: OnceLock::new(),
        calls: Mutex::default(),
        services: Mutex::default(),
        next_ticket: AtomicU64::new(1),
    }));
    super::child_log::relay(start_request.log_level, |level, text| {
        worker.send(Head { code: level, ..Kind::Log.head(0) }, text);
    });
    // Every call of a plugin that blocks keeps a thread, and reading needs one more.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .max_blocking_threads(1 << 16)
        .build()?;
    // Start reading before the plugin loads, so that the worker notices the host's exit even if a
    // constructor hangs. A hanging constructor holds a lock that a new thread would need.
    let (reading, begun) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || {
        drop(reading);
        worker.read(input);
    });
    let _ = begun.recv();

    worker.send(Kind::Loading.head(0), "");
    let started = start(&start_request, bundled).map(|(link, registrations)| {
        worker.link.get_or_init(|| link);
        registrations
    });
    worker.send(Kind::Started.head(0), &json!(started).to_string());
    runtime.block_on(std::future::pending())
}

fn start(
    start_request: &StartRequest,
    bundled: fn(&str) -> Option<&'static LinkedPlugin>,
) -> Result<(InProcessLink, Registrations), StartError> {
    let (ours, theirs) = (env!("CARGO_PKG_VERSION"), &start_request.info.host_version);
    if ours != theirs {
        return Err(StartError::Worker(format!(
            "the worker is version {ours} and the host {theirs}"
        )));
    }
    let code = match &start_request.library {
        Some((path, entry)) => Code::Library { path, entry },
        None => {
            let id = start_request.linked.as_ref().unwrap_or(&start_request.plugin);
            let missing = || StartError::Worker("the worker does not have it linked in".into());
            Code::Linked { id, linked: bundled(id).ok_or_else(missing)? }
        }
    };
    InProcessLink::start(
        &start_request.plugin,
        code,
        &start_request.info,
        start_request.shutdown_limit,
    )
}

struct Worker {
    output: Mutex<File>,
    link: OnceLock<InProcessLink>,
    calls: Mutex<HashMap<u64, Signals>>,
    /// The services that wait for the host's answer, by ticket.
    services: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    next_ticket: AtomicU64,
}

#[derive(Clone, Default)]
struct Signals {
    cancel: CancellationToken,
    abandon: CancellationToken,
}

/// Ends the worker if the error says that its plugin has closed the connection. The host cannot
/// see that while a read is under way, and would wait for ever.
///
/// Any other error means that the host is gone, and the reading thread then shuts the plugin down.
fn exit_if_plugin_closed_it(error: io::Error) {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    if !matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected | UnexpectedEof) {
        platform::exit_now_with(CONNECTION_LOST);
    }
}

impl Worker {
    fn send(&self, head: Head, text: &str) {
        head.write(&mut *self.output.lock(), &[text], &[]).unwrap_or_else(exit_if_plugin_closed_it);
    }

    fn complete(&self, call: u64, reply: &Reply) {
        self.calls.lock().remove(&call);
        let head = Head { value: reply.status.into(), ..Kind::Complete.head(call) };
        head.write_reply(&mut *self.output.lock(), reply).unwrap_or_else(exit_if_plugin_closed_it);
    }

    fn read(&'static self, mut input: BufReader<File>) {
        loop {
            let frame = match Frame::read(&mut input) {
                Ok(frame) => frame,
                Err(FrameError::Closed(error)) => break exit_if_plugin_closed_it(error),
                Err(_) => break,
            };
            let Head { kind, code, call, value } = frame.head;
            let signals = || self.calls.lock().get(&call).cloned().unwrap_or_default();
            match (kind, self.link.get(), Function::ALL.get(usize::from(code))) {
                (Kind::Call, Some(link), Some(&function)) => {
                    let start = self.prepare(link, function, frame);
                    // Unless more frames are waiting, the call is spared a switch of threads.
                    if function.rules().is_inline || input.buffer().is_empty() {
                        // The plugin may keep this thread for ever, so another takes over reading.
                        tokio::task::spawn_blocking(move || self.read(input));
                        return start(true);
                    }
                    start(false);
                }
                (Kind::Cancel, ..) => signals().cancel.cancel(),
                (Kind::Abandon, ..) => signals().abandon.cancel(),
                (Kind::Answer, ..) => {
                    let waiting = self.services.lock().remove(&value);
                    waiting.map(|waiting| waiting.send(frame.into_reply(code.into())));
                }
                _ => break,
            }
        }
        self.link.get().inspect(|link| link.shutdown());
        self.send(Kind::Stopped.head(0), "");
        platform::exit_now();
    }

    /// Records a call, and returns a closure that starts it. The host gets exactly one `Complete`.
    fn prepare(
        &'static self,
        link: &'static InProcessLink,
        function: Function,
        frame: Frame,
    ) -> impl FnOnce(bool) {
        let Frame { head: Head { call, value, .. }, texts, media } = frame;
        let Signals { cancel, abandon } = self.calls.lock().entry(call).or_default().clone();
        let (lent, released) = oneshot::channel();
        let request = Request {
            function,
            object: value as usize,
            arguments: Box::new(TrackedArguments {
                arguments: OwnedArguments { texts, media },
                _lent: lent,
            }),
            peer: (function.rules().reach != Reach::Nothing).then(|| TurnPeer {
                host: Arc::new(Relay { worker: self, call }),
                cancel: Some(cancel),
            }),
        };
        move |may_block| {
            let mut reply = link.call_from(request, may_block);
            if let Some(reply) = futures_util::FutureExt::now_or_never(&mut reply) {
                return self.complete(call, &reply);
            }
            tokio::spawn(async move {
                let reply = match abandon.run_until_cancelled(reply).await {
                    Some(reply) => reply,
                    // Wait until the plugin releases the call. If it never does, the host treats
                    // the missing `Complete` as a stuck worker.
                    None => released.await.unwrap_or(Reply::status(TACKROOM_GONE)),
                };
                self.complete(call, &reply);
            });
        }
    }
}

/// Arguments that signal when they are dropped, which means that the plugin is done with the call.
struct TrackedArguments {
    arguments: OwnedArguments,
    _lent: oneshot::Sender<Reply>,
}

impl Arguments for TrackedArguments {
    fn texts(&self) -> [&str; MAX_TEXTS] {
        self.arguments.texts()
    }

    fn media(&self) -> &[Media] {
        self.arguments.media()
    }
}

/// Passes one call's events and requests on to the host.
struct Relay {
    worker: &'static Worker,
    call: u64,
}

impl TurnHost for Relay {
    fn emit(&self, event: Event) {
        self.worker.send(Kind::Event.head(self.call), &json!(event).to_string());
    }

    fn emit_text(&self, text: &str) {
        self.worker.send(Kind::Text.head(self.call), text);
    }

    fn request(&self, service: Service, json: &str) -> BoxFuture<'static, Reply> {
        /// Withdraws a service that is dropped before its answer.
        struct Open(&'static Worker, Head);
        impl Drop for Open {
            fn drop(&mut self) {
                let unanswered = self.0.services.lock().remove(&self.1.value);
                unanswered.inspect(|_| self.0.send(Head { kind: Kind::Withdraw, ..self.1 }, ""));
            }
        }

        let ticket = self.worker.next_ticket.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        self.worker.services.lock().insert(ticket, answer);
        let head =
            Head { kind: Kind::Request, code: service as u8, call: self.call, value: ticket };
        self.worker.send(head, json);
        let open = Open(self.worker, head);
        Box::pin(async move {
            let _open = open;
            answered.await.unwrap_or(Reply::status(TACKROOM_GONE))
        })
    }
}
