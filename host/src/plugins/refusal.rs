//! Why a plugin does not run.

use std::io;
use std::path::{Path, PathBuf};

use semver::{Version, VersionReq};
use tackroom_abi::{TACKROOM_ABI_MAJOR, TACKROOM_ABI_MINOR};

use crate::plugins::abi::StartError;
use crate::system::transient::is_transient;
use crate::types::ErrorCode;

/// Why a plugin does not run. The text continues a sentence that names the plugin and its file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Refusal {
    #[error("plugins.enabled is false")]
    AllOff,
    #[error("it is listed in plugins.deny")]
    Denied,
    #[error("it is not listed in plugins.allow")]
    NotAllowed,
    #[error("plugins.entries.{0}.enabled is false; run `tackroom plugins enable {0}`")]
    Disabled(String),
    #[error(
        "it is off by default; set `plugins.entries.{0}.enabled: true` or run \
         `tackroom plugins enable {0}`"
    )]
    OffByDefault(String),

    #[error("the path does not exist; correct it in plugins.load.paths or --plugin-dir")]
    PathMissing,
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String, transient: bool },
    #[error("everyone can write to {}; run `chmod o-w` on it", .0.display())]
    WorldWritable(PathBuf),
    #[error(
        "{} is owned by user {owner}, who is neither you nor root; check it and `chown` it",
        path.display()
    )]
    #[cfg_attr(not(unix), allow(dead_code, reason = "owners are read on Unix alone"))]
    ForeignOwner { path: PathBuf, owner: u32 },

    #[error("it is not a shared library: {0}")]
    NotALibrary(&'static str),
    #[error("the library is truncated or damaged ({0}); copy or build it again")]
    Truncated(String),
    #[error("it is for another operating system ({found}); this host loads {expected}")]
    WrongOs { found: String, expected: String },
    #[error("it is for another architecture ({found}); this host needs a build for {expected}")]
    WrongArchitecture { found: String, expected: String },
    #[error("it exports no manifest (a symbol `tackroom_manifest_<name>`), so it is not a plugin")]
    NoManifest,
    #[error("it holds several manifests ({}); a file or folder is one plugin", .0.join(", "))]
    SeveralManifests(Vec<String>),
    #[error("it is not in a folder of its own; move it and the plugin's files into one")]
    ManifestWithoutFolder,
    #[error("it has a manifest but does not export the entry symbol `{0}`")]
    MissingEntry(String),
    #[error("its manifest is invalid: {0}")]
    BadManifest(String),
    #[error(
        "it was built for ABI {0}, and this host has ABI {TACKROOM_ABI_MAJOR}.{TACKROOM_ABI_MINOR}; \
         upgrade the host, or install a build made for ABI {TACKROOM_ABI_MAJOR}"
    )]
    AbiMismatch(String),
    #[error(
        "it requires the table {0:.80?}, which this host of ABI \
         {TACKROOM_ABI_MAJOR}.{TACKROOM_ABI_MINOR} lacks; upgrade the host, or install an earlier \
         version of the plugin"
    )]
    MissingTable(String),
    #[error("it needs a host of version {needs}, and this is {host}; upgrade one of the two")]
    HostMismatch { needs: VersionReq, host: Version },

    #[error("{winner} has the same id and takes precedence over {loser}; remove one of them")]
    DuplicateId { winner: String, loser: String },
    #[error("its SHA-256 is {found}, but its `sha256` in plugins.entries pins {pinned}")]
    HashMismatch { pinned: String, found: String },
    #[error(
        "its `sha256` in plugins.entries pins its library or its manifest alone, but the pin of a \
         folder covers every file; check the other files in its folder, and then set \
         `sha256: \"{0}\"`"
    )]
    PinOfLibraryAlone(String),
    #[error(
        "its `sha256` in plugins.entries pins a library file, and none is installed; install the \
         file, or remove the pin to use the bundled plugin"
    )]
    PinWithoutFile,
    #[error(
        "plugins.requireSignature is on, and {0}; run `tackroom plugins sync` if it came from a \
         source, or else `tackroom plugins install SOURCE/ID`"
    )]
    SignatureRequired(&'static str),
    #[error("its configuration does not fit its schema: {0}")]
    BadConfig(String),

    #[error("it has more than {0}, which is the limit for one plugin")]
    TooLarge(&'static str),
    #[error("cannot make its private copy in {}: {cause}", cache.display())]
    CopyFailed { cache: PathBuf, cause: String, transient: bool, is_disk_full: bool },
    #[error("its file changed after it was checked; try again")]
    Changed,
    #[error(
        "it has new code and runs in-process, where code cannot be replaced; restart the host, or \
         set its `isolation` to `worker`"
    )]
    RestartNeeded,
    #[error(
        "{owner} already uses another library named {library}, and a process can hold only one; \
         give the host a worker program, or rename the library"
    )]
    LibraryClash { library: String, owner: String },
    #[error(
        "it needs the bundled plugin `acp` to run its program, and this host was built without \
         it; build the host with the feature `bundled`"
    )]
    NoAcpDriver,
    #[error("{message}")]
    Start { code: ErrorCode, message: String, transient: bool },

    #[error("it registers the {0}, a name that is reserved for the host")]
    Reserved(String),
    #[error("it does not keep to its manifest: {0}")]
    ManifestMismatch(String),
    #[error("{winner} and {loser} both register the {name}, and the first takes precedence")]
    Conflict { name: String, winner: String, loser: String },
}

impl Refusal {
    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::AllOff => ErrorCode::PluginsDisabled,
            Self::Denied => ErrorCode::Denied,
            Self::NotAllowed => ErrorCode::NotAllowed,
            Self::Disabled(_) | Self::OffByDefault(_) => ErrorCode::Disabled,
            Self::PathMissing => ErrorCode::PathMissing,
            Self::Unreadable { .. } => ErrorCode::Unreadable,
            Self::WorldWritable(_) => ErrorCode::WorldWritable,
            Self::ForeignOwner { .. } => ErrorCode::ForeignOwner,
            Self::NotALibrary(_) => ErrorCode::NotALibrary,
            Self::Truncated(_) => ErrorCode::Truncated,
            Self::WrongOs { .. } => ErrorCode::WrongOs,
            Self::WrongArchitecture { .. } => ErrorCode::WrongArchitecture,
            Self::NoManifest => ErrorCode::NoManifest,
            Self::SeveralManifests(_) => ErrorCode::SeveralManifests,
            Self::MissingEntry(_) => ErrorCode::MissingEntry,
            Self::BadManifest(_) | Self::ManifestWithoutFolder => ErrorCode::BadManifest,
            Self::AbiMismatch(_) => ErrorCode::AbiMismatch,
            Self::MissingTable(_) => ErrorCode::MissingTable,
            Self::HostMismatch { .. } => ErrorCode::HostMismatch,
            Self::DuplicateId { .. } => ErrorCode::DuplicateId,
            Self::HashMismatch { .. } | Self::PinOfLibraryAlone(_) | Self::PinWithoutFile => {
                ErrorCode::HashMismatch
            }
            Self::SignatureRequired(_) => ErrorCode::SignatureRequired,
            Self::BadConfig(_) => ErrorCode::BadConfig,
            Self::TooLarge(_) => ErrorCode::TooLarge,
            Self::CopyFailed { .. } => ErrorCode::CopyFailed,
            Self::Changed => ErrorCode::FileChanged,
            Self::RestartNeeded => ErrorCode::RestartNeeded,
            Self::LibraryClash { .. } | Self::NoAcpDriver => ErrorCode::LoadFailed,
            Self::Start { code, .. } => *code,
            Self::Reserved(_) => ErrorCode::ReservedName,
            Self::ManifestMismatch(_) => ErrorCode::ManifestMismatch,
            Self::Conflict { .. } => ErrorCode::Conflict,
        }
    }

    /// Whether the operator's configuration asks for this, so that it is not an error.
    pub fn is_chosen(&self) -> bool {
        use Refusal::{AllOff, Denied, Disabled, NotAllowed, OffByDefault};
        matches!(self, AllOff | Denied | NotAllowed | Disabled(_) | OffByDefault(_))
    }

    /// Whether the cause may go away without any change to a file, as a lack of descriptors does.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreadable { transient, .. }
            | Self::CopyFailed { transient, .. }
            | Self::Start { transient, .. } => *transient,
            Self::Changed => true,
            _ => false,
        }
    }

    /// Whether its copy found no room, which says nothing about the plugin.
    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::CopyFailed { is_disk_full: true, .. })
    }

    pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Unreadable {
            path: path.to_owned(),
            cause: error.to_string(),
            transient: is_transient(&error),
        }
    }
}

impl From<StartError> for Refusal {
    fn from(error: StartError) -> Self {
        let transient = matches!(error, StartError::Worker(_) | StartError::Shortage(_));
        Self::Start { code: error.code(), message: error.to_string(), transient }
    }
}
