//! The host's side of one worker process, from its start to its end.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{CancellationToken, Failure};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::WorkerOptions;
use super::audience::Audience;
use super::frame::{Frame, FrameError, Head, Kind};
use super::output::Output;
use super::process::{self, Cause, End, Reader, Socket, Writer};
use crate::plugins::abi::error::Phase;
use crate::plugins::abi::functions::Arguments;
use crate::plugins::abi::link::Request;
use crate::plugins::abi::masker::{Masker, secret_questions};
use crate::plugins::abi::registrations::Registrations;
use crate::plugins::abi::{StartError, log};
use crate::types::TimeLimits;

/// How long a worker's process has to end once it is killed, or has closed its connection.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(3);
/// How long the host's standard error has to take the last output of a worker that has ended.
const OUTPUT_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    plugin: String,
    limits: TimeLimits,
    masker: Masker,
    output: Arc<Output>,
    /// `None` once the reading thread has taken it to reap it.
    child: Mutex<Option<Child>>,
    socket: Socket,
    writer: Arc<Mutex<Writer>>,
    /// Frames for the writing thread, from callers that must not block.
    queue: Queue,
    state: Mutex<State>,
    ended: Condvar,
    started: Instant,
}

#[derive(Clone)]
struct Queue {
    frames: mpsc::Sender<Outgoing>,
    /// It goes down only while the writer is locked.
    unwritten: Arc<AtomicUsize>,
}

impl Queue {
    fn send(&self, frame: Outgoing) {
        self.unwritten.fetch_add(1, Ordering::Relaxed);
        // Sending fails only after the connection has ended, which fails every open call anyway.
        let _ = self.frames.send(frame);
    }

    fn is_empty(&self) -> bool {
        self.unwritten.load(Ordering::Relaxed) == 0
    }
}

enum Outgoing {
    Bare(Head),
    Call(Head, Box<dyn Arguments>),
    Answer(Head, Reply),
}

#[derive(Default)]
struct State {
    next_call: u64,
    /// The calls that the worker has not completed. The value is `None` if the host has given up.
    calls: HashMap<u64, Option<Listener>>,
    /// How many of them the host still listens to.
    listening: usize,
    /// A call is stuck. The worker takes no new calls, and is killed when its other calls have
    /// ended.
    retired: bool,
    /// Whether the worker came as far as loading its plugin.
    loading: bool,
    /// Whether it has shut its plugin down.
    stopped: bool,
    /// Whether the connection has ended. The process may still be there.
    closed: bool,
    /// Who may read all that it has been given, and so all that it may have printed.
    audience: Audience,
    /// Why the host killed the worker, if it did.
    killed_for: Option<End>,
    end: Option<End>,
    /// How long the worker ran, once it has ended.
    lifetime: Option<Duration>,
}

struct Listener {
    reply: oneshot::Sender<Reply>,
    turn: Option<Arc<OpenTurn>>,
}

/// A call's way to its turn.
struct OpenTurn {
    host: Arc<dyn TurnHost>,
    runtime: Handle,
    services: Mutex<HashMap<u64, CancellationToken>>,
}

impl Drop for OpenTurn {
    fn drop(&mut self) {
        self.services.get_mut().values().for_each(CancellationToken::cancel);
    }
}

impl Connection {
    /// Starts a worker and blocks until its plugin has registered.
    pub(super) fn start(options: &WorkerOptions) -> Result<(Arc<Self>, Registrations), StartError> {
        let &WorkerOptions { ref program, ref start_request, limits, ref masker } = options;
        let unable = |error| StartError::Worker(format!("{}: {error}", program.display()));
        let json = serde_json::to_string(start_request).map_err(|error| unable(error.into()))?;
        let (output, stderr) = Output::pipe().map_err(unable)?;
        let (child, socket, reader, writer) =
            process::spawn(program, &start_request.plugin, stderr, limits.worker_write)
                .map_err(unable)?;
        let output = Arc::new(output);
        let (frames, queued) = mpsc::channel();
        let queue = Queue { frames, unwritten: Arc::default() };
        let unwritten = Arc::clone(&queue.unwritten);
        let writer = Arc::new(Mutex::new(writer));
        let connection = Arc::new(Self {
            plugin: start_request.plugin.clone(),
            limits,
            masker: masker.clone(),
            output: Arc::clone(&output),
            child: Mutex::new(Some(child)),
            socket,
            writer: Arc::clone(&writer),
            queue,
            state: Mutex::default(),
            ended: Condvar::new(),
            started: Instant::now(),
        });
        let (started, registered) = mpsc::channel();
        let (reading, watching) = (Arc::clone(&connection), Arc::clone(&connection));
        let writing = Arc::downgrade(&connection);
        let thread = || std::thread::Builder::new().name("tackroom-worker".into());
        if let Err(error) = (thread()
            .spawn(move || write_all(&writing, &writer, &json, queued, &unwritten)))
        .and_then(|_| thread().spawn(move || output.forward(io::stderr())))
        .and_then(|_| thread().spawn(move || watching.watch()))
        .and_then(|_| thread().spawn(move || reading.read_all(reader, started)))
        {
            connection.finish(Some("got no thread in the host".to_owned()));
            return Err(unable(error));
        }
        match registered.recv_timeout(limits.plugin_start) {
            Ok(Ok(registrations)) => Ok((connection, registrations)),
            Ok(Err(refusal)) => {
                // The refusal says more than a failure to shut down would.
                let _ = connection.shut_down();
                Err(refusal)
            }
            Err(error) => {
                if error == mpsc::RecvTimeoutError::Timeout {
                    connection.kill("did not answer in time", Cause::Timeout);
                }
                let end = connection.wait_for_end();
                if connection.state.lock().loading {
                    return Err(connection.start_error(end, Phase::Starting, limits.plugin_start));
                }
                let (program, how) = (program.display(), end.how);
                let output = connection.last_output(&Audience::Anyone);
                Err(StartError::Worker(format!(
                    "{program} {how} before it loaded the plugin{output}"
                )))
            }
        }
    }

    /// Whether it takes new calls.
    pub(super) fn is_usable(&self) -> bool {
        let state = self.state.lock();
        !state.retired && !state.closed && state.killed_for.is_none()
    }

    /// How long the worker ran, or has run so far.
    pub(super) fn lifetime(&self) -> Duration {
        self.state.lock().lifetime.unwrap_or_else(|| self.started.elapsed())
    }

    /// Sends a call. This thread writes the frame itself if it `may_block`, or if that takes no
    /// waiting and overtakes no other frame. Otherwise the frame is queued for the writing thread.
    pub(super) fn call(
        self: &Arc<Self>,
        request: Request,
        may_block: bool,
    ) -> impl Future<Output = Reply> + use<> {
        let Request { function, object, arguments, peer } = request;
        let cancellation = peer.as_ref().and_then(|peer| peer.cancel.clone());
        let turn = peer.map(|peer| {
            Arc::new(OpenTurn {
                host: peer.host,
                runtime: Handle::current(),
                services: Mutex::default(),
            })
        });
        let (reply, mut replied) = oneshot::channel();
        let caller = Audience::of(function, &*arguments);
        let id = {
            let state = &mut *self.state.lock();
            state.audience.narrow(&caller);
            state.next_call += 1;
            if state.end.is_none() {
                state.calls.insert(state.next_call, Some(Listener { reply, turn }));
                state.listening += 1;
            }
            state.next_call
        };
        let open = OpenCall(Arc::clone(self), id);
        let head = Head { kind: Kind::Call, code: function as u8, call: id, value: object as u64 };
        let is_quick = || {
            self.queue.is_empty()
                && arguments.media().is_empty()
                && self.socket.has_room(arguments.texts().map(str::len).iter().sum())
        };
        if let Some(mut writer) = self.writer.try_lock().filter(|_| may_block || is_quick()) {
            let written = head.write(&mut *writer, &arguments.texts(), arguments.media());
            written.unwrap_or_else(|error| self.cannot_write(&error));
        } else {
            self.queue.send(Outgoing::Call(head, arguments));
        }
        async move {
            let mut reply = None;
            if let Some(cancellation) = cancellation {
                reply = cancellation.run_until_cancelled(&mut replied).await;
                if reply.is_none() {
                    open.0.queue.send(Outgoing::Bare(Kind::Cancel.head(id)));
                }
            }
            let reply = match reply {
                Some(reply) => reply,
                None => replied.await,
            };
            reply.unwrap_or_else(|_| {
                let how = open.0.state.lock().end.clone().map(|end| end.how).unwrap_or_default();
                let output = open.0.last_output(&caller);
                Failure::harness(format_args!("its worker process {how}{output}")).into()
            })
        }
    }

    /// Tells the worker to shut its plugin down, and blocks until the worker has ended.
    pub(super) fn shut_down(&self) -> Result<(), StartError> {
        let limit = self.limits.plugin_shutdown;
        self.queue.send(Outgoing::Bare(Kind::Shutdown.head(0)));
        self.ended.wait_while_for(&mut self.state.lock(), |state| state.end.is_none(), limit);
        self.kill(&format!("did not shut down within {limit:?}"), Cause::Timeout);
        let end = self.wait_for_end();
        // Trust the `Stopped` frame, because an embedding program may have taken the exit status.
        if self.state.lock().stopped && end.cause != Cause::Timeout {
            return Ok(());
        }
        Err(self.start_error(end, Phase::ShuttingDown, limit))
    }

    /// The error for a worker that ended while its plugin was in the phase `when`, which had `limit`.
    fn start_error(&self, End { how, cause }: End, when: Phase, limit: Duration) -> StartError {
        let output = self.last_output(&Audience::Anyone);
        match cause {
            Cause::Itself => StartError::Crashed { when, how, output },
            Cause::Timeout => StartError::Hung { when, limit },
            Cause::Outside => {
                StartError::Worker(format!("while it was {when}, its worker {how}{output}"))
            }
        }
    }

    /// A clause for the end of an error, which goes to `caller`. It is empty if the worker has
    /// printed nothing.
    fn last_output(&self, caller: &Audience) -> String {
        match self.output.quote(self.masker.secrets()) {
            None => String::new(),
            Some(_) if !self.state.lock().audience.admits(caller) => {
                "; its last output is on the host's standard error".to_owned()
            }
            Some(quoted) => format!("; its last output: {quoted}"),
        }
    }

    fn kill(&self, why: &str, cause: Cause) {
        if let Some(child) = self.child.lock().as_mut() {
            self.state.lock().killed_for.get_or_insert_with(|| End::killed(why, cause));
            process::kill(child);
        }
    }

    /// The wait has a limit, because a process that is stuck in the kernel survives `SIGKILL`.
    fn wait_for_end(&self) -> End {
        let mut state = self.state.lock();
        self.ended.wait_while_for(&mut state, |state| state.end.is_none(), EXIT_GRACE);
        state.end.clone().unwrap_or_else(|| End::killed("did not end", Cause::Timeout))
    }

    /// Waits for the process to end, and then ends the connection. The socket does not close by
    /// itself if a process that the plugin forked still holds it.
    fn watch(&self) {
        process::wait_for_exit(&self.child);
        self.state.lock().closed = true;
        self.socket.close();
        // The reading thread first takes the frames that the worker wrote before it ended.
        self.ended.wait_while_for(&mut self.state.lock(), |state| state.end.is_none(), EXIT_GRACE);
        self.finish(None);
    }

    /// Ends the connection, since no frame can follow one that was cut short.
    fn cannot_write(&self, error: &io::Error) {
        if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) {
            self.kill("stopped reading", Cause::Timeout);
        }
        self.socket.close();
    }

    fn read_all(
        self: Arc<Self>,
        reader: Reader,
        started: mpsc::Sender<Result<Registrations, StartError>>,
    ) {
        let mut reader = BufReader::new(reader);
        let error = loop {
            let handled = Frame::read(&mut reader).and_then(|frame| match frame.head.kind {
                Kind::Started => {
                    let registrations = serde_json::from_str(frame.text());
                    let _ = started.send(
                        registrations.map_err(|_| FrameError::Malformed("bad registrations"))?,
                    );
                    Ok(())
                }
                _ => self.handle(frame),
            });
            if let Err(error) = handled {
                break error;
            }
        };
        self.finish((!matches!(error, FrameError::Closed(_))).then(|| format!("sent {error}")));
    }

    /// Reaps the worker and fails every call that is still open.
    fn finish(&self, fault: Option<String>) {
        if let Some(fault) = fault {
            self.kill(&fault, Cause::Itself);
        }
        self.state.lock().closed = true;
        let Some(mut child) = self.child.lock().take() else { return };
        let end = process::reap(&mut child, EXIT_GRACE);
        self.output.drain(OUTPUT_GRACE);
        let mut state = self.state.lock();
        state.end = Some(state.killed_for.take().unwrap_or(end));
        state.lifetime = Some(self.started.elapsed());
        let calls = std::mem::take(&mut state.calls);
        drop(state);
        drop(calls);
        self.ended.notify_all();
    }

    fn handle(&self, frame: Frame) -> Result<(), FrameError> {
        let Head { kind, code, call, value } = frame.head;
        match kind {
            Kind::Log => log::record(&self.plugin, code.into(), None, frame.text()),
            Kind::Loading => self.state.lock().loading = true,
            Kind::Stopped => self.state.lock().stopped = true,
            Kind::Complete => {
                let listener = self.take_listener(|calls| calls.remove(&call).flatten());
                let status = u32::try_from(value).unwrap_or(u32::MAX);
                listener.map(|listener| listener.reply.send(frame.into_reply(status)));
            }
            Kind::Text | Kind::Event | Kind::Request | Kind::Withdraw => {
                let listening =
                    |calls: &HashMap<_, Option<Listener>>| calls.get(&call)?.as_ref()?.turn.clone();
                let turn = listening(&self.state.lock().calls);
                turn.map_or(Ok(()), |turn| self.handle_in_turn(&turn, &frame))?;
            }
            _ => return Err(FrameError::Malformed("a kind that only the host sends")),
        }
        Ok(())
    }

    fn handle_in_turn(&self, turn: &Arc<OpenTurn>, frame: &Frame) -> Result<(), FrameError> {
        let Head { kind, code, call, value: ticket } = frame.head;
        match kind {
            Kind::Text => turn.host.emit_text(frame.text()),
            Kind::Event => {
                let event = serde_json::from_str(frame.text());
                turn.host.emit(event.map_err(|_| FrameError::Malformed("bad event"))?);
            }
            Kind::Withdraw => {
                turn.services.lock().get(&ticket).inspect(|service| service.cancel());
            }
            _ => {
                let service = Service::ALL
                    .get(usize::from(code))
                    .ok_or(FrameError::Malformed("unknown service"))?;
                if *service == Service::AskUser && !secret_questions(frame.text()).is_empty() {
                    self.state.lock().audience = Audience::Operator;
                }
                let _runtime = turn.runtime.enter();
                let reply = turn.host.request(*service, frame.text());
                let withdrawn = CancellationToken::new();
                turn.services.lock().insert(ticket, withdrawn.clone());
                let (turn, queue) = (Arc::downgrade(turn), self.queue.clone());
                tokio::spawn(async move {
                    let reply = withdrawn.run_until_cancelled(reply).await;
                    turn.upgrade().map(|turn| turn.services.lock().remove(&ticket));
                    if let Some(reply) = reply {
                        let head = Head {
                            kind: Kind::Answer,
                            code: reply.status as u8,
                            call,
                            value: ticket,
                        };
                        queue.send(Outgoing::Answer(head, reply));
                    }
                });
            }
        }
        Ok(())
    }

    /// Takes a call's listener. If that was the last listener of a retired worker, it kills the
    /// worker.
    fn take_listener(
        &self,
        take: impl FnOnce(&mut HashMap<u64, Option<Listener>>) -> Option<Listener>,
    ) -> Option<Listener> {
        let mut state = self.state.lock();
        let listener = take(&mut state.calls);
        state.listening -= usize::from(listener.is_some());
        if state.retired && state.listening == 0 {
            drop(state);
            self.kill("was stuck in a call", Cause::Timeout);
        }
        listener
    }

    /// Retires the worker if it still holds `call`, which the host has given up. The worker's other
    /// calls continue, so that one stuck thread does not fail the turns of other sessions.
    fn retire_if_stuck(&self, call: u64) {
        let mut state = self.state.lock();
        if state.calls.contains_key(&call) && !std::mem::replace(&mut state.retired, true) {
            drop(state);
            tracing::warn!(target: "plugins", plugin = %self.plugin, "its worker is stuck in a call, and is replaced");
            self.take_listener(|_| None);
        }
    }
}

/// Dropping it gives the call up, unless the worker has completed the call.
struct OpenCall(Arc<Connection>, u64);

impl Drop for OpenCall {
    fn drop(&mut self) {
        let Self(connection, call) = self;
        let Some(_listener) = connection.take_listener(|calls| calls.get_mut(call)?.take()) else {
            return;
        };
        connection.queue.send(Outgoing::Bare(Kind::Abandon.head(*call)));
        if let Ok(runtime) = Handle::try_current() {
            let limit = connection.limits.worker_release;
            let (connection, call) = (Arc::downgrade(connection), *call);
            runtime.spawn(async move {
                tokio::time::sleep(limit).await;
                connection.upgrade().inspect(|connection| connection.retire_if_stuck(call));
            });
        }
    }
}

fn write_all(
    connection: &Weak<Connection>,
    writer: &Mutex<Writer>,
    start_request: &str,
    queued: mpsc::Receiver<Outgoing>,
    unwritten: &AtomicUsize,
) {
    let write = |frame| {
        let to = &mut *writer.lock();
        unwritten.fetch_sub(1, Ordering::Relaxed);
        match frame {
            Outgoing::Bare(head) => head.write(to, &[], &[]),
            Outgoing::Call(head, arguments) => {
                head.write(to, &arguments.texts(), arguments.media())
            }
            Outgoing::Answer(head, reply) => head.write_reply(to, &reply),
        }
    };
    let requested = Kind::Start.head(0).write(&mut *writer.lock(), &[start_request], &[]);
    if let Err(error) = requested.and_then(|()| queued.into_iter().try_for_each(write)) {
        connection.upgrade().inspect(|connection| connection.cannot_write(&error));
    }
}
