//! Several hosts on one PostgreSQL database.

mod commands;
mod copy;
mod machines;
mod turns;

use crate::support::postgres::Database;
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
