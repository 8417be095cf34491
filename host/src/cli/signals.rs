//! Requests to stop, from the keyboard or from another process.

use crate::Error;

/// Ctrl-C and its kin. While this exists they no longer end the process.
pub(super) struct Interrupts(platform::Sources);

/// What a signal asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Interrupt {
    /// Ctrl-C: stop what is being done.
    Cancel,
    /// End the program.
    Quit,
}

impl Interrupts {
    pub(super) fn listen() -> Result<Self, Error> {
        platform::listen().map(Self).map_err(|error| Error::other("host_failure", error))
    }

    /// Waits for the next one.
    pub(super) async fn next(&mut self) -> Interrupt {
        let (first, second, third) = &mut self.0;
        tokio::select! {
            _ = first.recv() => Interrupt::Cancel,
            _ = second.recv() => Interrupt::Quit,
            _ = third.recv() => Interrupt::Quit,
        }
    }
}

#[cfg(unix)]
mod platform {
    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub type Sources = (Signal, Signal, Signal);

    pub fn listen() -> std::io::Result<Sources> {
        let [interrupt, terminate, quit] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()].map(signal);
        Ok((interrupt?, terminate?, quit?))
    }
}

#[cfg(windows)]
mod platform {
    use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

    pub type Sources = (CtrlC, CtrlBreak, CtrlClose);

    pub fn listen() -> std::io::Result<Sources> {
        Ok((ctrl_c()?, ctrl_break()?, ctrl_close()?))
    }
}
