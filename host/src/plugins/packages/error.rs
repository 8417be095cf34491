//! Why a package was not made or not installed.

use std::io;
use std::path::{Path, PathBuf};

use semver::Version;

use crate::plugins::Refusal;
use crate::system::transient::is_disk_full;
use crate::types::{ErrorCode, into_error};

/// Why a package was not made or not installed. `file` is a path or a URL without its login.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PackageError {
    #[error(
        "there is no source {name:?}; add it under plugins.sources with its `url` and `publicKey`{known}"
    )]
    UnknownSource { name: String, known: String },
    #[error(
        "the source {name:?} has no plugin {id:?}; `tackroom plugins search` shows what it has"
    )]
    NotListed { name: String, id: String },
    #[error("no version of {id:?} fits: {reason}")]
    NoFittingVersion { id: String, reason: String },
    #[error("cannot fetch {file}: {cause}")]
    DownloadFailed { file: String, cause: String },
    #[error("the download of {file} was cut short after {got} bytes ({cause}); try again")]
    DownloadCut { file: String, got: u64, cause: String },
    #[error(
        "{file} is signed with another key than {expected}. That other key has the id {found}; get \
         the author's public key again from a place that you trust"
    )]
    WrongKey { file: String, expected: String, found: String },
    #[error(
        "{file} does not match its signature ({cause}); it is incomplete or was changed after it was \
         signed, so fetch it again"
    )]
    BadSignature { file: String, cause: String },
    #[error(
        "{0} is signed with another key; pack with that key, or sign the index and its archives again"
    )]
    IndexOfOtherKey(String),
    #[error(
        "{file} has the SHA-256 {found}, but {expected} was expected; it is incomplete or another file"
    )]
    HashMismatch { file: String, expected: String, found: String },
    #[error(
        "{file} is not the package that was asked for: expected {expected}, found {found}; tell whoever publishes it"
    )]
    Mismatch { file: String, expected: String, found: String },
    #[error(
        "{file} is unsafe to unpack, because its entry {entry:?} {problem}; tell whoever publishes it"
    )]
    UnsafeArchive { file: String, entry: PathBuf, problem: &'static str },
    #[error("{file} is refused, because {refusal}")]
    Refused { file: String, refusal: Box<Refusal> },
    #[error("{file} is not what `tackroom plugins pack` writes: {problem}")]
    Malformed { file: String, problem: String },
    #[error("{} cannot be read: {problem}; mend it, or delete it and install the plugins again", path.display())]
    BadLock { path: PathBuf, problem: String },
    #[error(
        "the plugin folder does not hold an older version of {id:?} than {version}, although \
         plugins.lock says so; run `tackroom plugins sync`, or install the version that you want"
    )]
    NoUpdate { id: String, version: Version },
    #[error(
        "plugins.requireSignature is on, so a plugin must be a package from a source in \
         plugins.sources, or an archive that you give with --key; nothing of this one was run"
    )]
    Unsigned,
    #[error(
        "this machine has no earlier package of {0:?}; name one with `tackroom plugins install SOURCE/ID@VERSION`"
    )]
    NoEarlierVersion(String),
    #[error(
        "the index has {id} {version} with other files. Operators' locks depend on those, so give \
         the plugin a new version, and pack all of its platforms in one command"
    )]
    VersionExists { id: String, version: Version },
    #[error("the disk is full, so {} cannot be written; free some space and try again", .0.display())]
    DiskFull(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Usage(String),
}

into_error!(PackageError);

impl PackageError {
    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::UnknownSource { .. } => ErrorCode::UnknownSource,
            Self::NotListed { .. } => ErrorCode::PluginNotFound,
            Self::NoFittingVersion { .. } => ErrorCode::NoFittingVersion,
            Self::DownloadFailed { .. } => ErrorCode::DownloadFailed,
            Self::DownloadCut { .. } => ErrorCode::DownloadCut,
            Self::WrongKey { .. } | Self::IndexOfOtherKey(_) => ErrorCode::WrongKey,
            Self::BadSignature { .. } => ErrorCode::BadSignature,
            Self::HashMismatch { .. } => ErrorCode::HashMismatch,
            Self::Mismatch { .. } => ErrorCode::PackageMismatch,
            Self::UnsafeArchive { .. } => ErrorCode::UnsafeArchive,
            Self::Refused { refusal, .. } => refusal.code(),
            Self::Malformed { .. } => ErrorCode::BadPackage,
            Self::BadLock { .. } => ErrorCode::BadLock,
            Self::Unsigned => ErrorCode::SignatureRequired,
            Self::NoEarlierVersion(_) => ErrorCode::NoEarlierVersion,
            Self::VersionExists { .. } => ErrorCode::VersionExists,
            Self::DiskFull(_) => ErrorCode::DiskFull,
            Self::Io { .. } => ErrorCode::WriteFailure,
            Self::NoUpdate { .. } | Self::Usage(_) => ErrorCode::InvalidRequest,
        }
    }

    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| match is_disk_full(&cause) {
            true => Self::DiskFull(path.to_owned()),
            false => Self::Io { path: path.to_owned(), cause },
        }
    }

    pub(super) fn refused(file: impl ToString) -> impl Fn(Refusal) -> Self {
        move |refusal| Self::Refused { file: file.to_string(), refusal: Box::new(refusal) }
    }

    pub(super) fn malformed(file: impl ToString, problem: impl ToString) -> Self {
        Self::Malformed { file: file.to_string(), problem: problem.to_string() }
    }

    pub(super) fn mismatch(
        file: impl ToString,
        expected: impl ToString,
        found: impl ToString,
    ) -> Self {
        Self::Mismatch {
            file: file.to_string(),
            expected: expected.to_string(),
            found: found.to_string(),
        }
    }
}
