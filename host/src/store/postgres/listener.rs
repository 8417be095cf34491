//! The one connection that listens for notifications, and the subscribers that it wakes.
//!
//! A notification carries only the name of what has changed. Whoever is woken reads the tables.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt as _};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::AsyncMessage;
use tokio_util::task::AbortOnDropHandle;

use super::database::Database;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
pub(super) const TOKENS: &str = "tokens";
/// A notification with this prefix is a request, and not a sign of a change.
pub(super) const FOLLOWED: &str = "followed ";

pub(super) struct Listener {
    database: Arc<Database>,
    subscribers: Arc<Mutex<Subscribers>>,
    /// It starts with the first subscription.
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Default)]
struct Subscribers {
    by_name: HashMap<String, watch::Sender<()>>,
    /// When a token may last have changed.
    tokens_changed: Timestamp,
}

impl Subscribers {
    fn wake(&mut self, name: &str) {
        if name == TOKENS {
            self.tokens_changed = Timestamp::now();
        }
        self.by_name.get(name).inspect(|subscribers| subscribers.send_replace(()));
    }

    /// Anything may have changed while nobody listened. Requests are repeated by their senders.
    fn wake_all(&mut self) {
        self.tokens_changed = Timestamp::now();
        let changes = self.by_name.iter().filter(|(name, _)| !name.starts_with(FOLLOWED));
        changes.for_each(|(_, subscribers)| subscribers.send_replace(()));
    }
}

struct Subscription {
    subscribers: Arc<Mutex<Subscribers>>,
    name: String,
    changes: Option<watch::Receiver<()>>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let by_name = &mut self.subscribers.lock().by_name;
        self.changes = None;
        if by_name.get(&self.name).is_some_and(watch::Sender::is_closed) {
            by_name.remove(&self.name);
        }
    }
}

impl Listener {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self { database, subscribers: Arc::default(), task: Mutex::default() }
    }

    /// A stream with an item after each notification with this name. It also has one after any
    /// silence of `max_wait`, for what changes without a notification, as a lease does by expiring.
    pub(super) fn subscribe(&self, name: String, max_wait: Duration) -> BoxStream<'static, ()> {
        let subscribers = Arc::clone(&self.subscribers);
        let changes = Some(subscribers.lock().by_name.entry(name.clone()).or_default().subscribe());
        self.task.lock().get_or_insert_with(|| {
            let listening = listen(Arc::clone(&self.database), Arc::clone(&subscribers));
            AbortOnDropHandle::new(tokio::spawn(listening))
        });
        stream::unfold(Subscription { subscribers, name, changes }, move |mut it| async move {
            drop(tokio::time::timeout(max_wait, it.changes.as_mut()?.changed()).await);
            Some(((), it))
        })
        .boxed()
    }

    pub(super) fn have_tokens_changed(&self, since: Timestamp) -> bool {
        self.subscribers.lock().tokens_changed >= since
    }

    pub(super) fn stop(&self) {
        self.task.lock().iter().for_each(AbortOnDropHandle::abort);
    }
}

async fn listen(database: Arc<Database>, subscribers: Arc<Mutex<Subscribers>>) {
    loop {
        // The statements of turns report an outage, so this one stays quiet.
        if let Err(error) = listen_once(&database, &subscribers).await {
            let error = database.error(&error);
            tracing::debug!(target: "sessions", "not listening: {error}");
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen_once(
    database: &Database,
    subscribers: &Mutex<Subscribers>,
) -> Result<(), tokio_postgres::Error> {
    let (client, mut connection) = database.config.connect(database.tls.clone()).await?;
    let starting = async {
        // A host that stops reading must not keep the server's queue of notifications from emptying.
        client.batch_execute("SET tcp_user_timeout = '10s'; LISTEN tackroom").await?;
        subscribers.lock().wake_all();
        std::future::pending().await
    };
    let receiving = async {
        while let Some(message) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message? {
                subscribers.lock().wake(notification.payload());
            }
        }
        Ok(())
    };
    tokio::select! {
        failed = starting => failed,
        ended = receiving => ended,
    }
}
