//! The host's side of one worker process, from its start to its end.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{CancellationToken, Failure};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Order;
use super::frame::{Frame, FrameError, Head, Kind};
use super::process::{self, Reader, Writer};
use crate::boundary::link::{Arguments, Request};
use crate::boundary::offer::Offer;
use crate::boundary::{StartError, log};

/// How long a plugin's constructors and entry may take.
const START_LIMIT: Duration = Duration::from_secs(10);
/// How long a worker has to exit once it is told to, or has closed its connection.
const EXIT_LIMIT: Duration = Duration::from_secs(3);
/// How long a plugin may keep a call that the host has given up, before it counts as stuck.
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    plugin: String,
    /// `None` once the reading thread has taken it to reap it.
    child: Mutex<Option<Child>>,
    writer: Arc<Mutex<Writer>>,
    /// Frames for the writing thread, from callers that must not block.
    queue: mpsc::Sender<Outgoing>,
    state: Mutex<State>,
    ended: Condvar,
}

enum Outgoing {
    Bare(Head),
    Call(Head, Box<dyn Arguments>),
    Answer(Head, Reply),
}

#[derive(Default)]
struct State {
    next_call: u64,
    /// Each call until the worker completes it; `None` once the host has given it up.
    calls: HashMap<u64, Option<Listener>>,
    /// How many of them the host still listens to.
    listening: usize,
    /// A call is stuck, so the worker takes no new ones and is killed after the others.
    retired: bool,
    /// Why the host killed the worker, if it did.
    killed_for: Option<String>,
    end: Option<End>,
}

/// How a worker ended.
#[derive(Clone)]
pub(super) struct End {
    /// Continues "its worker process".
    pub how: String,
    pub clean: bool,
}

struct Listener {
    reply: oneshot::Sender<Reply>,
    attempt: Option<Arc<Attempt>>,
}

struct Attempt {
    host: Arc<dyn TurnHost>,
    runtime: Handle,
    services: Mutex<HashMap<u64, CancellationToken>>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.services.get_mut().values().for_each(CancellationToken::cancel);
    }
}

impl Connection {
    /// Starts a worker and blocks until its plugin has registered.
    pub(super) fn start(program: &Path, order: &Order) -> Result<(Arc<Self>, Offer), StartError> {
        let unable = |error| StartError::Worker(format!("{}: {error}", program.display()));
        let json = serde_json::to_string(order).map_err(|error| unable(error.into()))?;
        let (child, reader, writer) = process::spawn(program, &order.plugin).map_err(unable)?;
        let (queue, queued) = mpsc::channel();
        let writer = Arc::new(Mutex::new(writer));
        let connection = Arc::new(Self {
            plugin: order.plugin.clone(),
            child: Mutex::new(Some(child)),
            writer: Arc::clone(&writer),
            queue,
            state: Mutex::default(),
            ended: Condvar::new(),
        });
        let (started, offered) = mpsc::channel();
        let reading = Arc::clone(&connection);
        let thread = || std::thread::Builder::new().name("tackroom-worker".into());
        if let Err(error) = (thread().spawn(move || write_all(&writer, &json, queued)))
            .and_then(|_| thread().spawn(move || reading.read_all(reader, started)))
        {
            connection.finish(None);
            return Err(unable(error));
        }
        match offered.recv_timeout(START_LIMIT) {
            Ok(Ok(offer)) => Ok((connection, offer)),
            Ok(Err(refusal)) => {
                connection.shut_down();
                Err(refusal)
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {
                connection.kill("did not start".to_owned());
                connection.wait_for_end();
                Err(StartError::Hung(START_LIMIT.as_secs()))
            }
            Err(_) => Err(StartError::Crashed {
                when: "starting".into(),
                how: connection.wait_for_end().how,
            }),
        }
    }

    /// Whether it takes new calls.
    pub(super) fn is_usable(&self) -> bool {
        let state = self.state.lock();
        !state.retired && state.killed_for.is_none() && state.end.is_none()
    }

    /// Sends a call: from this thread if `here`, which may block it.
    pub(super) fn call(
        self: &Arc<Self>,
        request: Request,
        here: bool,
    ) -> impl Future<Output = Reply> + use<> {
        let Request { function, object, arguments, attempt } = request;
        let wind_down = attempt.as_ref().map(|peer| peer.cancel.clone());
        let attempt = attempt.map(|peer| {
            Arc::new(Attempt {
                host: peer.host,
                runtime: Handle::current(),
                services: Mutex::default(),
            })
        });
        let (reply, mut replied) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock();
            state.next_call += 1;
            if state.end.is_none() {
                state.calls.insert(state.next_call, Some(Listener { reply, attempt }));
                state.listening += 1;
            }
            state.next_call
        };
        let open = OpenCall(Arc::clone(self), id);
        let head = Head { kind: Kind::Call, code: function as u8, call: id, value: object as u64 };
        if here {
            // A failure to write shows as the end of the connection.
            let _ = head.write(&mut *self.writer.lock(), &arguments.texts(), arguments.media());
        } else {
            self.send(Outgoing::Call(head, arguments));
        }
        async move {
            let mut reply = None;
            if let Some(wind_down) = wind_down {
                reply = wind_down.run_until_cancelled(&mut replied).await;
                if reply.is_none() {
                    open.0.send(Outgoing::Bare(Kind::Cancel.head(id)));
                }
            }
            let reply = match reply {
                Some(reply) => reply,
                None => replied.await,
            };
            reply.unwrap_or_else(|_| {
                let how = open.0.state.lock().end.clone().map(|end| end.how).unwrap_or_default();
                Failure::harness(format_args!("its worker process {how}")).into()
            })
        }
    }

    /// Has the worker shut its plugin down, and blocks until it is gone.
    pub(super) fn shut_down(&self) -> End {
        self.send(Outgoing::Bare(Kind::Shutdown.head(0)));
        self.ended.wait_while_for(&mut self.state.lock(), |state| state.end.is_none(), EXIT_LIMIT);
        self.kill(format!("did not shut down within {EXIT_LIMIT:?}"));
        self.wait_for_end()
    }

    fn send(&self, frame: Outgoing) {
        // The writing thread ends with the connection, and so does everything that waits for it.
        let _ = self.queue.send(frame);
    }

    fn kill(&self, why: String) {
        if let Some(child) = self.child.lock().as_mut() {
            self.state.lock().killed_for.get_or_insert(why);
            process::kill(child);
        }
    }

    /// It is bounded, since a process that the plugin forked could hold the connection open.
    fn wait_for_end(&self) -> End {
        let mut state = self.state.lock();
        self.ended.wait_while_for(&mut state, |state| state.end.is_none(), EXIT_LIMIT);
        state.end.clone().unwrap_or(End { how: "was killed".to_owned(), clean: false })
    }

    fn read_all(self: Arc<Self>, reader: Reader, started: mpsc::Sender<Result<Offer, StartError>>) {
        let mut reader = BufReader::new(reader);
        let error = loop {
            let handled = Frame::read(&mut reader).and_then(|frame| match frame.head.kind {
                Kind::Started => {
                    let offer = serde_json::from_str(frame.text());
                    let _ = started
                        .send(offer.map_err(|_| FrameError::Malformed("bad registrations"))?);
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
            self.kill(fault);
        }
        let Some(mut child) = self.child.lock().take() else { return };
        let status = process::reap(&mut child, EXIT_LIMIT);
        let mut state = self.state.lock();
        let how = match (state.killed_for.take(), status) {
            (Some(why), _) => format!("{why} and was killed with SIGKILL"),
            (None, Some(status)) => process::describe(status),
            (None, None) => "closed its connection and was killed with SIGKILL".to_owned(),
        };
        state.end = Some(End { how, clean: status.is_some_and(|status| status.success()) });
        let calls = std::mem::take(&mut state.calls);
        drop(state);
        drop(calls);
        self.ended.notify_all();
    }

    fn handle(&self, frame: Frame) -> Result<(), FrameError> {
        let Head { kind, code, call, value } = frame.head;
        match kind {
            Kind::Log => log::record(&self.plugin, code.into(), None, frame.text()),
            Kind::Complete => {
                let listener = self.change_calls(|calls| calls.remove(&call).flatten());
                let status = u32::try_from(value).unwrap_or(u32::MAX);
                listener.map(|listener| listener.reply.send(frame.into_reply(status)));
            }
            Kind::Text | Kind::Event | Kind::Request | Kind::Withdraw => {
                let listening = |calls: &HashMap<_, Option<Listener>>| {
                    calls.get(&call)?.as_ref()?.attempt.clone()
                };
                let attempt = listening(&self.state.lock().calls);
                attempt.map_or(Ok(()), |attempt| self.handle_in_attempt(&attempt, &frame))?;
            }
            _ => return Err(FrameError::Malformed("a kind that only the host sends")),
        }
        Ok(())
    }

    fn handle_in_attempt(&self, attempt: &Arc<Attempt>, frame: &Frame) -> Result<(), FrameError> {
        let Head { kind, code, call, value: ticket } = frame.head;
        match kind {
            Kind::Text => attempt.host.emit_text(frame.text()),
            Kind::Event => {
                let event = serde_json::from_str(frame.text());
                attempt.host.emit(event.map_err(|_| FrameError::Malformed("bad event"))?);
            }
            Kind::Withdraw => {
                attempt.services.lock().get(&ticket).inspect(|service| service.cancel());
            }
            _ => {
                let service = Service::ALL
                    .get(usize::from(code))
                    .ok_or(FrameError::Malformed("unknown service"))?;
                let _runtime = attempt.runtime.enter();
                let reply = attempt.host.request(*service, frame.text());
                let withdrawn = CancellationToken::new();
                attempt.services.lock().insert(ticket, withdrawn.clone());
                let (attempt, queue) = (Arc::downgrade(attempt), self.queue.clone());
                tokio::spawn(async move {
                    let reply = withdrawn.run_until_cancelled(reply).await;
                    attempt.upgrade().map(|attempt| attempt.services.lock().remove(&ticket));
                    if let Some(reply) = reply {
                        let head = Head {
                            kind: Kind::Answer,
                            code: reply.status as u8,
                            call,
                            value: ticket,
                        };
                        let _ = queue.send(Outgoing::Answer(head, reply));
                    }
                });
            }
        }
        Ok(())
    }

    /// Takes a call's listener away, and kills a retired worker when that was its last.
    fn change_calls(
        &self,
        take: impl FnOnce(&mut HashMap<u64, Option<Listener>>) -> Option<Listener>,
    ) -> Option<Listener> {
        let mut state = self.state.lock();
        let listener = take(&mut state.calls);
        state.listening -= usize::from(listener.is_some());
        if state.retired && state.listening == 0 {
            drop(state);
            self.kill("was stuck in a call".to_owned());
        }
        listener
    }

    /// Retires the worker if it still has a call that was given up. Its other calls go on, since a
    /// loop in one thread need not cost other sessions their turns.
    fn retire_if_stuck(&self, call: u64) {
        let mut state = self.state.lock();
        if state.calls.contains_key(&call) && !std::mem::replace(&mut state.retired, true) {
            drop(state);
            tracing::warn!(target: "plugins", plugin = %self.plugin, "its worker is stuck in a call, and is replaced");
            self.change_calls(|_| None);
        }
    }
}

/// Gives its call up when dropped, unless that has been completed.
struct OpenCall(Arc<Connection>, u64);

impl Drop for OpenCall {
    fn drop(&mut self) {
        let Self(connection, call) = self;
        let Some(_listener) = connection.change_calls(|calls| calls.get_mut(call)?.take()) else {
            return;
        };
        connection.send(Outgoing::Bare(Kind::Abandon.head(*call)));
        if let Ok(runtime) = Handle::try_current() {
            let (connection, call) = (Arc::downgrade(connection), *call);
            runtime.spawn(async move {
                tokio::time::sleep(RELEASE_LIMIT).await;
                connection.upgrade().inspect(|connection| connection.retire_if_stuck(call));
            });
        }
    }
}

fn write_all(
    writer: &Mutex<Writer>,
    order: &str,
    queued: mpsc::Receiver<Outgoing>,
) -> std::io::Result<()> {
    Kind::Start.head(0).write(&mut *writer.lock(), &[order], &[])?;
    queued.into_iter().try_for_each(|frame| {
        let to = &mut *writer.lock();
        match frame {
            Outgoing::Bare(head) => head.write(to, &[], &[]),
            Outgoing::Call(head, arguments) => {
                head.write(to, &arguments.texts(), arguments.media())
            }
            Outgoing::Answer(head, reply) => head.write_reply(to, &reply),
        }
    })
}
