//! Requests to stop, from the keyboard or from another process.

use std::io;

/// Ctrl-C and its kin. While this exists they no longer end the process.
pub(super) struct Interrupts(platform::Sources);

impl Interrupts {
    pub(super) fn listen() -> io::Result<Self> {
        platform::listen().map(Self)
    }

    /// Waits for the next one.
    pub(super) async fn next(&mut self) {
        let (first, second, third) = &mut self.0;
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
            _ = third.recv() => {}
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
