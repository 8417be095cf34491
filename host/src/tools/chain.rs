//! Asks plugins one after another, each within a time limit: guards about a call, and middleware
//! about a result.
//!
//! Such a plugin runs on the caller's thread and may block it for ever. So the chain gets a thread
//! that can be given up, and the clock runs outside it.

use std::fmt;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use tackroom_plugin_api::{Failure, FailureKind};
use tokio::sync::watch;

use crate::plugins::abi::threads;

/// Something on its way past a list of plugins.
pub(super) trait Chain: Sized + Send + 'static {
    type Answer: Send + 'static;

    /// The index of the entry to ask now, unless the chain has ended.
    fn current(&self) -> Option<usize>;

    fn ask(&self, index: usize) -> BoxFuture<'static, Result<Self::Answer, Failure>>;

    /// Takes the current entry's answer, and moves on.
    fn accept(&mut self, answer: Self::Answer);

    /// Whether accepting this answer takes no time, so that it needs no thread.
    fn changes_nothing(answer: &Self::Answer) -> bool;
}

/// An entry that gave no answer.
pub(super) struct Broken {
    pub index: usize,
    pub fault: Fault,
}

/// How an entry failed. It displays without the failure's message, which may quote what the entry
/// was meant to hold back.
pub(super) enum Fault {
    Failed(Failure),
    Crashed,
    Hung(Duration),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(Failure { kind: FailureKind::HarnessFailure, .. }) => {
                f.write_str("failed")
            }
            Self::Failed(failure) => write!(f, "failed ({})", failure.kind.as_str()),
            Self::Crashed => f.write_str("crashed"),
            Self::Hung(limit) => write!(f, "did not answer within {limit:?}"),
        }
    }
}

/// Runs a chain to its end.
pub(super) async fn run<C: Chain>(chain: C, time_limit: Duration) -> Result<C, Broken> {
    let (progress, mut current) = watch::channel(0);
    let mut work = std::pin::pin!(Running { chain, progress }.run());
    let fault = loop {
        tokio::select! {
            biased;
            ended = &mut work => match ended {
                Ok(chain) => return Ok(chain),
                Err(fault) => break fault,
            },
            Ok(()) = current.changed() => {}
            () = tokio::time::sleep(time_limit) => break Fault::Hung(time_limit),
        }
    };
    Err(Broken { index: *current.borrow(), fault })
}

struct Running<C> {
    chain: C,
    /// The index of the entry that is being asked. It is closed once the chain has been given up.
    progress: watch::Sender<usize>,
}

/// The answer that a chain waits for.
type Pending<C> = BoxFuture<'static, Result<<C as Chain>::Answer, Failure>>;

impl<C: Chain> Running<C> {
    /// Holds a thread only while an entry runs, and not while one is waited for.
    async fn run(mut self) -> Result<C, Fault> {
        let mut answer = None;
        while self.chain.current().is_some() {
            let advanced = threads::spawn(move || self.advance(answer)).await;
            let pending;
            (self, pending) = advanced.map_err(|_| Fault::Crashed)?.map_err(Fault::Failed)?;
            let Some(pending) = pending else { break };
            answer = Some(pending.await.map_err(Fault::Failed)?);
            if let Some(answer) = answer.take_if(|answer| C::changes_nothing(answer)) {
                self.chain.accept(answer);
            }
        }
        Ok(self.chain)
    }

    /// Takes an answer that has come, and goes on until an entry has to be waited for.
    fn advance(
        mut self,
        mut answer: Option<C::Answer>,
    ) -> Result<(Self, Option<Pending<C>>), Failure> {
        loop {
            if let Some(answer) = answer {
                self.chain.accept(answer);
            }
            let Some(index) = self.chain.current() else { return Ok((self, None)) };
            // An entry that blocked may return long after the chain was given up.
            if self.progress.is_closed() {
                return Err(Failure::cancelled());
            }
            self.progress.send_if_modified(|asked| std::mem::replace(asked, index) != index);
            let mut pending = self.chain.ask(index);
            match (&mut pending).now_or_never() {
                Some(answered) => answer = Some(answered?),
                None => return Ok((self, Some(pending))),
            }
        }
    }
}
