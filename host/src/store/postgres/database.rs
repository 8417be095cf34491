//! The pools of connections, their time limits, and what their failures mean.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use futures_util::future::try_join;
use tokio::sync::OnceCell;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{schema, tls};
use crate::config::DatabaseUrl;
use crate::store::{Result, StoreError};
use crate::system::http_client::causes;

pub(super) type Params<'a> = [&'a (dyn ToSql + Sync)];

/// The server ends a connection whose host has vanished, so that nothing of it keeps a lock. Where it
/// has the last setting, it also stops a statement that its host has given up.
const SETTINGS: &str = "
    SET search_path = tackroom; SET timezone = UTC; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '30s'; SET tcp_user_timeout = '10s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2;
    DO $$ BEGIN SET client_connection_check_interval = '2s'; EXCEPTION WHEN OTHERS THEN END $$;";
/// Some tables are nearly empty whenever they are analysed, and yet have many dead rows under load.
const QUICK_PLANS: &str = "SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan;";

/// Which pool a statement waits for. Each kind of work has its own, so none holds another up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// The statements that a turn or a request's admission waits for. Each finds its rows by index.
    Turn,
    /// Lists, transcripts, searches and erasing.
    Browse,
    /// The renewal of leases and the check for readiness.
    Heartbeat,
}

impl Lane {
    /// How long getting a connection may take, and then each statement.
    fn time_limit(self) -> Duration {
        Duration::from_secs(if self == Self::Browse { 120 } else { 30 })
    }
}

pub(super) struct Database {
    /// The servers and the database's name, without any credential.
    place: String,
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pools: [Pool; 3],
    is_prepared: OnceCell<()>,
}

impl Database {
    /// It connects only when a statement needs that. One of the `connections` is left for listening.
    pub(super) fn new(url: &DatabaseUrl, connections: usize) -> Result<Self> {
        let (place, mut config) = (url.place(), url.config.clone());
        let unusable = |reason| StoreError::Database { place: place.clone(), reason };
        let tls = tls::connector(url).map_err(|error| unusable(error.to_string()))?;
        // The system then notices a server that has vanished, with or without a statement under way.
        config.keepalives_idle(Duration::from_secs(5)).keepalives_interval(Duration::from_secs(2));
        config.tcp_user_timeout(*config.get_tcp_user_timeout().unwrap_or(&Duration::from_secs(10)));
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&Duration::from_secs(5)));
        if config.get_application_name().is_none() {
            config.application_name("tackroom");
        }
        let pool = |size: usize, plans: &'static str| {
            let set_up = Hook::async_fn(move |client, _| {
                let script = [SETTINGS, plans].concat();
                Box::pin(
                    async move { client.batch_execute(&script).await.map_err(HookError::Backend) },
                )
            });
            let builder = Pool::builder(Manager::new(config.clone(), tls.clone()));
            builder
                .max_size(size)
                .post_create(set_up)
                .build()
                .map_err(|it| unusable(it.to_string()))
        };
        let browsing = (connections / 4).max(2);
        let pools = [
            pool(connections - browsing - 2, QUICK_PLANS)?,
            pool(browsing, "")?,
            pool(1, QUICK_PLANS)?,
        ];
        Ok(Self { place, config, tls, pools, is_prepared: OnceCell::new() })
    }

    pub(super) fn size_of(&self, lane: Lane) -> usize {
        self.pools[lane as usize].status().max_size
    }

    pub(super) async fn connect(&self, lane: Lane) -> Result<Connection<'_>> {
        self.is_prepared.get_or_try_init(|| Box::pin(schema::prepare(self))).await?;
        self.connect_unprepared(lane).await
    }

    pub(super) async fn connect_unprepared(&self, lane: Lane) -> Result<Connection<'_>> {
        let limit = lane.time_limit();
        let client = self.within(limit, self.pools[lane as usize].get()).await?;
        let client = client.map_err(|error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                self.error(&error)
            }
            other => self.unavailable(other),
        })?;
        Ok(Connection {
            database: self,
            client: Some(client),
            limit,
            unfinished: AtomicUsize::new(0),
        })
    }

    /// Runs one statement.
    pub(super) async fn all(&self, lane: Lane, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        self.connect(lane).await?.all(sql, params).await
    }

    pub(super) async fn first(
        &self,
        lane: Lane,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<Option<Row>> {
        self.connect(lane).await?.first(sql, params).await
    }

    pub(super) async fn one(&self, lane: Lane, sql: &str, params: &Params<'_>) -> Result<Row> {
        self.connect(lane).await?.one(sql, params).await
    }

    pub(super) async fn execute(&self, lane: Lane, sql: &str, params: &Params<'_>) -> Result<()> {
        self.all(lane, sql, params).await.map(drop)
    }

    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let late = |_| self.unavailable(format_args!("it did not answer within {limit:?}"));
        tokio::time::timeout(limit, work).await.map_err(late)
    }

    pub(super) fn close(&self) {
        self.pools.iter().for_each(Pool::close);
    }

    pub(super) fn refusal(&self, reason: impl Display) -> StoreError {
        StoreError::Database { place: self.place.clone(), reason: reason.to_string() }
    }

    fn unavailable(&self, reason: impl Display) -> StoreError {
        StoreError::Unavailable { place: self.place.clone(), reason: reason.to_string() }
    }

    /// The details of a server's error are left out, because they can quote a row.
    pub(super) fn error(&self, error: &tokio_postgres::Error) -> StoreError {
        let reason =
            error.as_db_error().map_or_else(|| causes(error), |it| it.message().to_owned());
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        let is_tls = cause.and_then(io::Error::get_ref).is_some_and(|it| it.is::<rustls::Error>());
        match error.code().map(SqlState::code) {
            None if reason.contains("does not support TLS") => self.refusal(format_args!(
                "{reason}; give it a certificate, or write `?sslmode=disable` if you trust the network"
            )),
            None if reason.contains("password missing") => {
                self.refusal("it asks for a password; put that into the URL or into PGPASSWORD")
            }
            _ if is_tls => self.refusal(format_args!(
                "{reason}; name its certificate's authority in the URL with `?sslrootcert=FILE`, or \
                 write `?sslmode=disable` if you trust the network"
            )),
            // The functions raise these two.
            Some("TR001") => StoreError::Fenced,
            Some("TR002") => StoreError::TurnGivenUp,
            Some("28000" | "28P01" | "3D000") => {
                self.refusal(format_args!("{reason}; check the URL, the password and the server's pg_hba.conf"))
            }
            Some("42501") => self.refusal(format_args!("{reason}; the URL's user must own the database")),
            Some("53300") => self.unavailable(format_args!(
                "{reason} (raise its max_connections, or lower `store.connections`)"
            )),
            // It is starting, stopping or a standby.
            Some("25006" | "57P01" | "57P02" | "57P03") => self.drop_idle_connections(reason),
            None if error.is_closed() || cause.is_some() => self.drop_idle_connections(reason),
            _ => self.refusal(reason),
        }
    }

    /// The idle connections lead to the same server, and each would fail another turn.
    fn drop_idle_connections(&self, reason: String) -> StoreError {
        self.pools.iter().for_each(|pool| drop(pool.retain(|_, _| false)));
        self.unavailable(reason)
    }
}

/// A connection from a pool. It goes back there only if nothing is under way on it.
pub(super) struct Connection<'a> {
    database: &'a Database,
    client: Option<Object>,
    pub limit: Duration,
    /// How many statements and transactions have begun and not succeeded.
    unfinished: AtomicUsize,
}

impl Connection<'_> {
    pub(super) fn place(&self) -> &str {
        &self.database.place
    }

    pub(super) fn client(&self) -> &Client {
        self.pooled()
    }

    fn pooled(&self) -> &Object {
        self.client.as_ref().expect("only `drop` takes the client")
    }

    /// Does `work` on the [`client`](Self::client), within the time limit.
    pub(super) async fn watch<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        let done = self.database.within(self.limit, work).await?;
        let done = done.map_err(|error| self.database.error(&error))?;
        self.unfinished.fetch_sub(1, Ordering::Relaxed);
        Ok(done)
    }

    pub(super) async fn all(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        let client = self.pooled();
        self.watch(async { client.query(&client.prepare_cached(sql).await?, params).await }).await
    }

    pub(super) async fn first(&self, sql: &str, params: &Params<'_>) -> Result<Option<Row>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    pub(super) async fn one(&self, sql: &str, params: &Params<'_>) -> Result<Row> {
        self.first(sql, params).await?.ok_or_else(|| self.database.refusal("a row is missing"))
    }

    /// Runs two statements in their order and in one round trip. Each is a transaction of its own.
    pub(super) async fn pipeline(
        &self,
        first: (&str, &Params<'_>),
        second: (&str, &Params<'_>),
    ) -> Result<(Row, Vec<Row>)> {
        let client = self.pooled();
        self.watch(async {
            // Once both are prepared, each is sent when it is first polled.
            let (one, other) =
                try_join(client.prepare_cached(first.0), client.prepare_cached(second.0)).await?;
            try_join(client.query_one(&one, first.1), client.query(&other, second.1)).await
        })
        .await
    }

    pub(super) async fn script(&self, sql: &str) -> Result<()> {
        self.watch(self.client().batch_execute(sql)).await
    }

    /// Runs a script that opens a transaction. Without a [`commit`](Self::commit), it is rolled back.
    pub(super) async fn begin(&self, sql: &str) -> Result<()> {
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        self.script(sql).await
    }

    pub(super) async fn commit(&self) -> Result<()> {
        self.script("COMMIT").await?;
        self.unfinished.fetch_sub(1, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        drop(self.client.take_if(|_| *self.unfinished.get_mut() > 0).map(Object::take));
    }
}
