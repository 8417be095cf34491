//! The processes that wait for their session's next turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tackroom_plugin_api::tokio::sync::oneshot;
use tackroom_plugin_api::tokio::task::JoinSet;
use tackroom_plugin_api::tokio::time::timeout;

use crate::session::Agent;

pub struct Pool {
    capacity: usize,
    patience: Duration,
    /// The one that has waited longest is first.
    waiting: Mutex<VecDeque<Warm>>,
    /// Timers, and processes that are closing.
    tasks: Mutex<JoinSet<()>>,
}

struct Warm {
    key: String,
    agent: Agent,
    /// Dropping it stops the timer.
    _timer: oneshot::Sender<()>,
}

impl Pool {
    pub fn new(capacity: usize, patience: Duration) -> Self {
        Self { capacity, patience, waiting: Mutex::default(), tasks: Mutex::default() }
    }

    /// Takes the process of the session with this key, if one waits.
    pub fn take(&self, key: &str) -> Option<Agent> {
        let mut waiting = self.waiting.lock();
        let index = waiting.iter().position(|warm| warm.key == key)?;
        waiting.remove(index).map(|warm| warm.agent)
    }

    /// Keeps a process until its time is up or newer ones crowd it out.
    pub async fn keep(self: &Arc<Self>, key: &str, agent: Agent) {
        if self.capacity == 0 || self.patience.is_zero() {
            return agent.close().await;
        }
        let ((timer, taken), key) = (oneshot::channel(), key.to_owned());
        let (mut tasks, mut waiting) = (self.tasks.lock(), self.waiting.lock());
        while tasks.try_join_next().is_some() {}
        if waiting.len() == self.capacity
            && let Some(oldest) = waiting.pop_front()
        {
            tasks.spawn(oldest.agent.retire());
        }
        waiting.push_back(Warm { key: key.clone(), agent, _timer: timer });
        let pool = Arc::clone(self);
        tasks.spawn(async move {
            if timeout(pool.patience, taken).await.is_err()
                && let Some(agent) = pool.take(&key)
            {
                agent.retire().await;
            }
        });
    }

    pub async fn close(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        for warm in std::mem::take(&mut *self.waiting.lock()) {
            tasks.spawn(warm.agent.retire());
        }
        while tasks.join_next().await.is_some() {}
    }
}
