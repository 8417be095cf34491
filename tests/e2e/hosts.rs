//! Several hosts on one PostgreSQL database.

mod commands;
mod copy;
mod machines;
mod retries;
mod team;
mod turns;
mod wire;

use crate::support::postgres::Database;
use crate::support::server::Server;
use crate::support::{Room, Value, json};

/// A machine with the script harness and a home of its own, which keeps its sessions in `database`.
pub fn machine(database: &Database) -> Room {
    let room = Room::scripted();
    configure(&room, database, json!({}));
    room
}

/// Writes a configuration that has the database besides `settings`.
pub fn configure(room: &Room, database: &Database, mut settings: Value) {
    settings["store"] = json!({ "url": database.url() });
    room.configure(settings);
}

/// Servers on so many machines, which all work in the first one's workspace.
fn servers<const N: usize>(database: &Database) -> ([Server; N], [Room; N]) {
    let rooms = [(); N].map(|()| machine(database));
    let workspace = ["--workspace", rooms[0].workspace.to_str().unwrap()];
    (rooms.each_ref().map(|room| room.serve_apart(&workspace)), rooms)
}

/// A script that says `before`, waits for the answer to its request 1, and says that answer.
fn asking(before: &str) -> Value {
    json!([{ "text": before }, { "ask": ["colour"] }])
}
