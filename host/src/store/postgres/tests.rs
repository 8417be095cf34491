//! What only a store that several hosts share must do.

#[path = "../../../../tests/e2e/support/postgres.rs"]
mod cluster;

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use tackroom_plugin_api::{Message, Role};

use super::PostgresStore;
use crate::config::DatabaseUrl;
use crate::store::tests::*;
use crate::store::*;
use crate::system::home::Home;
use crate::types::ThreadState;
use crate::types::token::TokenLimits;

/// A database, with a home for each of its machines.
pub struct Site {
    pub database: cluster::Database,
    homes: tempfile::TempDir,
}

impl Site {
    pub fn new() -> Self {
        Self { database: cluster::Database::new(), homes: tempfile::tempdir().unwrap() }
    }

    pub fn store(&self, machine: &str) -> PostgresStore {
        self.store_with_lease(machine, Duration::from_secs(600))
    }

    fn store_with_lease(&self, machine: &str, length: Duration) -> PostgresStore {
        let url = DatabaseUrl::parse(&self.database.url(), Path::new(""), &|_| None).unwrap();
        PostgresStore::new(Home::new(self.homes.path().join(machine)).unwrap(), &url, 5, length)
            .unwrap()
    }

    /// Does to every lease what time would do.
    pub fn expire_leases(&self) {
        self.database.sql("UPDATE leases SET expires = now()");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hosts_that_start_at_once_create_one_schema_and_refuse_a_later_one() {
    let site = Site::new();
    site.database.sql("CREATE EXTENSION pg_trgm SCHEMA public");
    let stores = [(); 8].map(|()| site.store("a"));
    for tokens in join_all(stores.iter().map(|store| store.tokens(TokenQuery::All))).await {
        assert_eq!(tokens, Ok(Vec::new()));
    }
    assert_eq!(
        site.database.sql("UPDATE schema_version SET version = version + 1 RETURNING 1"),
        "1"
    );
    assert_eq!(site.store("a").tokens(TokenQuery::All).await.unwrap_err().code(), "store_too_new");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_database_fences_a_holder_who_believes_that_its_lease_still_lasts() {
    let site = Site::new();
    let (old, new) = (site.store("a"), site.store("b"));
    let frozen = Turn::begin(&old, "s", "q1").await;
    site.expire_leases();
    let lost = StoreError::LeaseLost(key("s"));
    assert_eq!(statuses(&new, "s").await, ["interrupted"]);
    assert_eq!(frozen.append([reply("before the takeover")]).await.unwrap_err(), lost);

    let next = Turn::begin(&new, "s", "q2").await;
    assert_eq!(frozen.append([reply("after it"), ended()]).await.unwrap_err(), lost);
    assert_eq!(old.begin(&frozen.lease, new_turn("q3"), Vec::new()).await.unwrap_err(), lost);
    assert_eq!(old.save_file(&frozen.lease, "a.txt", b"").await.unwrap_err(), lost);
    drop(frozen);
    assert_eq!(statuses(&old, "s").await, ["interrupted", "running"]);
    next.append([ended()]).await.unwrap();
    assert_eq!(stored_texts(&new, "s", Extent::Everything).await, ["q1", "q2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_holder_gives_up_a_lease_that_it_cannot_renew() {
    let site = Site::new();
    let store = site.store_with_lease("a", Duration::from_secs(4));
    let turn = Turn::begin(&store, "s", "q").await;
    let expires = || site.database.sql("SELECT expires FROM leases");
    let first = expires();
    while expires() == first {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    site.expire_leases();
    turn.lease.lost.cancelled().await;
    assert_eq!(turn.append([ended()]).await, Err(StoreError::LeaseExpired(key("s"))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_machine_has_its_own_threads_and_cleanups() {
    let site = Site::new();
    let (a, b) = (site.store("a"), site.store("b"));
    for (store, resumed, binding) in
        [(&a, None, "on a"), (&b, None, "on b"), (&a, Some("on a"), "on a")]
    {
        let turn = Turn::begin(store, "s", "q").await;
        let offered = turn.begun.threads.get(HARNESS).filter(|thread| !thread.uncertain);
        assert_eq!(offered.map(|thread| thread.binding.data.clone()), resumed.map(|it| json!(it)));
        turn.append([saved(json!(binding)), attempt_ended(ThreadState::Current), ended()])
            .await
            .unwrap();
    }
    let on_b = Leftover::Thread { harness: HARNESS.into(), binding: json!("old"), delete: false };
    b.add_cleanup(&key("s"), on_b).await.unwrap();
    b.finish_cleanup(b.cleanups(None).await.unwrap()[0].id).await.unwrap();
    assert!(!Turn::begin(&a, "s", "q").await.begun.threads[HARNESS].uncertain);

    b.update(&key("s"), SessionUpdate::Delete { by: None }).await.unwrap();
    assert_eq!(b.request_cleanups(&key("s")).await.unwrap(), [a.machine()]);
    let [cleanup] = &a.cleanups(None).await.unwrap()[..] else { panic!() };
    let thread = Leftover::Thread { harness: HARNESS.into(), binding: json!("on a"), delete: true };
    assert_eq!(cleanup.leftover, thread);
    a.finish_cleanup(cleanup.id).await.unwrap();
    assert_eq!(b.request_cleanups(&key("s")).await.unwrap(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_tokens_limit_holds_for_hosts_that_take_leases_at_once() {
    let site = Site::new();
    let stores = ["a", "b", "c"].map(|machine| site.store(machine));
    let token =
        token("secret", TokenLimits { max_turns: NonZeroU32::new(2), ..Default::default() });
    let request = LeaseRequest { is_new: true, token: token.digest };
    assert!(change(&stores[0], TokenChange::Create(token)).await);
    let keys = [(); 12].map(|()| SessionKey::generate());
    let taking =
        keys.iter().zip(stores.iter().cycle()).map(|(key, store)| store.acquire(key, request));
    let leases: Vec<_> =
        join_all(taking).await.into_iter().map(|it| it.unwrap().unwrap()).collect();
    assert_eq!(leases.iter().filter(|it| !it.shared.as_ref().unwrap().is_over_limit).count(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_turn_that_was_reported_abandoned_never_begins() {
    let site = Site::new();
    let (frozen, other) = (site.store("a"), site.store("b"));
    let (run, token) = ("run".to_owned(), "ann".to_owned());
    let waiting = UnstoredTurn { run, session: key("s"), token, state: Unstored::Waiting };
    let states = async || {
        let query = UnstoredQuery::Recent { session: None, since: Timestamp::UNIX_EPOCH };
        Vec::from_iter(other.unstored_turns(query).await.unwrap().into_iter().map(|it| it.state))
    };
    frozen.announce(&waiting).await.unwrap();
    assert_eq!(states().await, [Unstored::Waiting]);
    site.database.sql("UPDATE unstored_turns SET until = now()");
    frozen.announce(&waiting).await.unwrap();
    assert_eq!(states().await, [Unstored::Abandoned]);
    let lease = frozen.acquire(&key("s"), LeaseRequest::default()).await.unwrap().unwrap();
    assert_eq!(
        frozen.begin(&lease, new_turn("run"), Vec::new()).await,
        Err(StoreError::TurnGivenUp)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_turn_is_not_reported_abandoned_while_its_timely_beginning_commits() {
    let site = Site::new();
    let (slow, other) = (site.store("a"), site.store("b"));
    let (run, token) = ("run".to_owned(), "ann".to_owned());
    let waiting = UnstoredTurn { run, session: key("s"), token, state: Unstored::Waiting };
    slow.announce(&waiting).await.unwrap();
    let lease = slow.acquire(&key("s"), LeaseRequest::default()).await.unwrap().unwrap();
    site.database.sql(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(2); RETURN NULL; END';
         CREATE TRIGGER linger AFTER INSERT ON turns EXECUTE FUNCTION linger();
         UPDATE unstored_turns SET until = now() + interval '1 second'",
    );
    let after_the_announcement = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        other.unstored_turns(UnstoredQuery::Run(waiting.run.clone())).await.unwrap()
    };
    let (begun, reported) =
        tokio::join!(slow.begin(&lease, new_turn("run"), Vec::new()), after_the_announcement);
    // On a busy machine the beginning may come too late, and then the report is right.
    let is_abandoned = reported.iter().any(|turn| turn.state == Unstored::Abandoned);
    assert_eq!(begun.err(), is_abandoned.then_some(StoreError::TurnGivenUp));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_history_that_comes_with_a_beginning_is_the_one_that_a_read_gives() {
    let site = Site::new();
    let store = site.store("a");
    turn(&store, "s", "q1", "a1").await;
    let (new, prompt) =
        (NewTurn { reads_history: true, ..new_turn("q2") }, Message::new(Role::User, "q2"));
    let second = Turn::begin_with(&store, "s", new, prompt).await;
    let history = second.begun.history.clone().unwrap().messages;
    assert_eq!((texts(&history), &history), (vec!["q1", "a1"], &second.history().await));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn erasing_leaves_nothing_of_a_deleted_session_in_any_table() {
    let site = Site::new();
    let store = site.store("a");
    let running = Turn::begin(&store, "s", "kumquat one").await;
    store.save_file(&running.lease, "a.txt", b"kumquat").await.unwrap();
    assert_eq!(store.search("kumquat", None, 9).await.unwrap().len(), 1);
    running.append([reply("kumquat two")]).await.unwrap();
    let event = Some(crate::types::TurnEvent::Text { text: "kumquat".into() });
    store.relay("kumquat one", &[RelayedEvent { id: 1, event }]).await.unwrap();
    store.update(&key("s"), SessionUpdate::Delete { by: None }).await.unwrap();
    assert!(site.database.holds("kumquat"));
    store.erase_deleted().await.unwrap();
    assert!(!site.database.holds("kumquat"));
}
