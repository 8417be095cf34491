//! What a site of several machines has beyond its hosts: a network, a database and a proxy.

use std::fs;
use std::path::Path;

use rusqlite::Connection;

use super::network::{HUB, Network};
use crate::support::Room;
use crate::support::nginx::Nginx;
use crate::support::postgres::{Cluster, Database};

pub const HOSTS: usize = 3;

pub struct Fleet {
    pub nginx: Nginx,
    pub database: Database,
    /// Each host's home is that of one of these rooms.
    pub machines: [Room; HOSTS],
    pub network: Network,
}

impl Fleet {
    /// Runs the calling test again in a private network, and gives `None` once that has passed.
    pub fn enter() -> Option<Self> {
        let network = Network::enter(HOSTS)?;
        let cluster = Cluster::start(&[&format!("listen_addresses={HUB}")]);
        let rules = format!("local all all trust\nhost all all {HUB}/24 scram-sha-256\n");
        cluster.write("pg_hba.conf", rules.as_bytes());
        cluster.sql("postgres", "SELECT pg_reload_conf()");
        let addresses: [_; HOSTS] = std::array::from_fn(Network::address);
        let nginx = Nginx::start(&addresses.each_ref().map(String::as_str));
        let machines = std::array::from_fn(|_| super::new_room());
        Some(Self { nginx, database: cluster.database(), machines, network })
    }

    pub fn url(&self) -> String {
        self.database.url_at(&format!("{HUB}:{}", self.database.cluster.port)) + "?sslmode=disable"
    }

    /// Gives every machine the configuration and the plugins of this home.
    pub fn install(&self, home: &Path) {
        for machine in &self.machines {
            fs::copy(home.join("tackroom.json"), machine.home.join("tackroom.json")).unwrap();
            for plugin in fs::read_dir(home.join("plugins")).unwrap() {
                machine.install(&plugin.unwrap().path());
            }
        }
    }

    /// Whether the database or any machine's home holds `text`.
    pub fn stores(&self, text: &str) -> bool {
        self.database.holds(text) || self.machines.iter().any(|machine| machine.stores(text))
    }

    /// A copy of the columns that the audit reads, so that its queries serve both stores.
    pub fn snapshot(&self) -> Connection {
        let copy = Connection::open_in_memory().unwrap();
        let entries = "(SELECT id, session, turn, kind, data, convert_from(text, 'UTF8') AS text \
                       FROM entries) e";
        for (table, source, columns) in [
            ("sessions", "sessions", "id, key"),
            ("turns", "turn_states", "id, session, status"),
            ("entries", entries, "id, session, turn, kind, data, text"),
            ("threads", "threads", "binding"),
            ("cleanups", "cleanups", "binding"),
        ] {
            let rows = format!(
                "SELECT coalesce(json_agg(t), '[]') FROM (SELECT {columns} FROM {source}) t"
            );
            let fields = columns.split(", ").map(|name| format!("value ->> '{name}' AS {name}"));
            let fields = Vec::from_iter(fields).join(", ");
            let create = format!("CREATE TABLE {table} AS SELECT {fields} FROM json_each(?)");
            copy.execute(&create, [self.database.sql(&rows)]).unwrap();
        }
        copy
    }
}
