//! Signed packages, from an author's binary to an operator's folder.

mod author;
mod bad_input;
mod operator;
mod signatures;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::web::Web;
use crate::support::*;

fn plugins(room: &Room, arguments: &[&str]) -> Ran {
    room.tackroom(&[&["plugins", "--json"], arguments].concat())
}

/// What the installed plugin answers, which is its id and its version.
fn running(room: &Room) -> String {
    room.prompt("tool", "hi").text()
}

fn lock(room: &Room) -> Value {
    serde_json::from_slice(&fs::read(room.home.join("plugins.lock")).unwrap()).unwrap()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// An author with a key, whose folder `dist` a web server publishes.
struct Author {
    room: Room,
    key: String,
    web: Web,
}

impl Author {
    fn new() -> Self {
        let room = Room::new();
        let key =
            plugins(&room, &["keygen", "key"]).ok().json()["publicKey"].as_str().unwrap().into();
        Self { web: Web::serving(room.workspace.join("dist")), room, key }
    }

    fn dist(&self, name: &str) -> PathBuf {
        self.room.workspace.join("dist").join(name)
    }

    /// Builds the plugin `tool`, with any further macros of `drill.c`.
    fn build(&self, version: &str, macros: &[&str]) -> PathBuf {
        let own = ["ID=tool".to_owned(), format!("VERSION={version}")];
        let own = own
            .iter()
            .map(String::as_str)
            .skip(usize::from(macros.iter().any(|it| it.starts_with("ID="))));
        let built =
            self.room.drill("libtool.so", &Vec::from_iter(own.chain(macros.iter().copied())));
        let library = self.room.workspace.join("libtool.so");
        fs::rename(built, &library).unwrap();
        library
    }

    fn pack(&self, paths: &[&Path]) -> Ran {
        let paths = Vec::from_iter(paths.iter().map(|path| text(path)));
        plugins(&self.room, &[&["pack", "--key", "key", "--out", "dist"], &paths[..]].concat())
    }

    #[track_caller]
    fn publish(&self, version: &str) -> Value {
        self.pack(&[&self.build(version, &[])]).ok().json()
    }

    /// The same library as one for ARM, which no test loads.
    fn for_arm(&self, library: &Path) -> PathBuf {
        let (mut bytes, path) = (fs::read(library).unwrap(), self.room.workspace.join("libarm.so"));
        bytes[18] = 183;
        fs::write(&path, bytes).unwrap();
        path
    }

    /// The settings under `plugins` that name this author's source `acme`.
    fn source(&self) -> Value {
        json!({ "sources": { "acme": { "url": self.web.url(""), "publicKey": self.key } } })
    }

    fn operator(&self) -> Room {
        let room = Room::new();
        room.configure(json!({ "plugins": self.source() }));
        room
    }
}
