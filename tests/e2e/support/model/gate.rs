//! A place in a reply at which the stream waits for the test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Holds a stream back. Meanwhile the server sends a ping or a comment about every 10 ms.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    released: Arc<AtomicBool>,
    pings: Arc<AtomicUsize>,
}

impl Gate {
    pub fn release(&self) {
        self.released.store(true, Ordering::Relaxed);
    }

    /// How many pings or comments have been sent at this gate.
    pub fn pings(&self) -> usize {
        self.pings.load(Ordering::Relaxed)
    }

    /// Whether the stream must send one more ping and wait.
    pub(super) fn holds(&self) -> bool {
        let holds = !self.released.load(Ordering::Relaxed);
        self.pings.fetch_add(holds.into(), Ordering::Relaxed);
        holds
    }
}
