//! Why a plugin's code could not be started.

/// Why a plugin's code could not be started. Whoever reports it adds the plugin and its file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum StartError {
    /// The dynamic linker refused the library.
    #[error(
        "the system cannot load it: {0}; put the libraries it needs in its folder, or rebuild it \
         for this system"
    )]
    Load(String),
    /// The entry failed, or refused with a reason of its own.
    #[error("it refused to start: {0}")]
    Entry(String),
    /// One of its registrations is malformed or incomplete.
    #[error("its registration is not valid: {0}; this is for the plugin's author to fix")]
    Registration(String),
    /// A Rust plugin's types differ from the host's.
    #[error(
        "its `{table}` has another layout than this host's ({detail}); rebuild it with an \
         unchanged tackroom-abi 1.x"
    )]
    Layout {
        /// The name of the table.
        table: String,
        /// What differs.
        detail: String,
    },
    /// It took its worker down.
    #[error(
        "while it was {when}, its worker process {how}; this is for the plugin's author to fix"
    )]
    Crashed {
        /// What it was doing.
        when: String,
        /// What became of the process.
        how: String,
    },
    /// Its constructors or its entry did not return within this many seconds.
    #[error(
        "it did not finish starting within {0} seconds; this is for the plugin's author to fix"
    )]
    Hung(u64),
    /// No worker could be had.
    #[error("no worker process can be started for it: {0}")]
    Worker(String),
}

impl StartError {
    /// The stable code for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Load(_) => "load_failed",
            Self::Entry(_) => "entry_failed",
            Self::Registration(_) => "bad_registration",
            Self::Layout { .. } => "layout_mismatch",
            Self::Crashed { .. } => "start_crashed",
            Self::Hung(_) => "start_timeout",
            Self::Worker(_) => "worker_unavailable",
        }
    }
}
