//! The folder in which Tackroom keeps everything.

use std::io;
use std::path::{Path, PathBuf};

use crate::types::SessionKey;

/// `TACKROOM_HOME` and the places within it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// A home at `path`, made absolute. Nothing is created until it is needed.
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// `TACKROOM_HOME`, or else `.tackroom` in the user's home folder.
    pub fn from_env() -> io::Result<Self> {
        let named = std::env::var_os("TACKROOM_HOME").filter(|path| !path.is_empty());
        let path =
            named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".tackroom")));
        Self::new(
            path.ok_or_else(|| io::Error::other("no home folder is known; set TACKROOM_HOME"))?,
        )
    }

    /// The folder itself.
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The default configuration file.
    pub fn config_file(&self) -> PathBuf {
        self.0.join("tackroom.json")
    }

    /// The default plugin folder.
    pub fn plugins(&self) -> PathBuf {
        self.0.join("plugins")
    }

    /// The file that lists the installed plugins with their sources and hashes.
    pub fn plugin_lock(&self) -> PathBuf {
        self.0.join("plugins.lock")
    }

    /// The archives and signatures of the installed packages, and of those before them.
    pub fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    /// The private copies of plugins. They are made again if deleted.
    pub fn plugin_cache(&self) -> PathBuf {
        self.0.join("cache").join("plugins")
    }

    /// Which MCP servers hung lately. It may be deleted.
    pub fn mcp_cache(&self) -> PathBuf {
        self.0.join("cache").join("mcp")
    }

    /// A plugin's own files.
    pub fn plugin_data(&self, plugin: &str) -> PathBuf {
        self.0.join("data").join(plugin)
    }

    /// The files that tools delivered.
    pub fn media(&self) -> PathBuf {
        self.0.join("media")
    }

    /// The files that tools delivered in one session.
    pub(crate) fn session_media(&self, session: &SessionKey) -> PathBuf {
        self.media().join(session.file_name())
    }

    /// The token that `serve` generates.
    pub fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    /// The folder that served sessions from version 1 of the store share.
    pub fn shared_workspace(&self) -> PathBuf {
        self.0.join("workspace")
    }

    /// The folder that holds the sessions' own workspaces.
    pub fn workspaces(&self) -> PathBuf {
        self.0.join("workspaces")
    }

    /// The lines that `chat` recalls.
    pub fn chat_history(&self) -> PathBuf {
        self.0.join("chat-history")
    }

    /// The session store and its locks.
    pub fn sessions(&self) -> PathBuf {
        self.0.join("sessions")
    }
}

/// Creates a folder and any missing parents, each private to its owner.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
