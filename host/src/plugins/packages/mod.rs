//! Signed packages: making them, fetching them, and knowing later that a plugin came from one.
//!
//! A package is one `.tar.gz` with a plugin's files for each platform, and a minisign signature of
//! that archive. A source is a folder of packages with a signed index. Nothing is read from an index
//! or an archive before its signature, or a hash that the operator gave, has been verified.

mod archive;
mod download;
mod error;
mod fetch;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod index;
mod input;
mod keys;
mod lock;
mod pack;
mod platform;
mod shelf;
mod signers;
#[cfg(test)]
#[cfg(unix)]
mod tests;

pub use self::download::DownloadProgress;
pub use self::error::PackageError;
pub(crate) use self::fetch::{Fetcher, Proof, Purpose};
pub use self::fetch::{Package, Provenance};
pub(crate) use self::index::Index;
pub use self::index::{Build, Listed, Release};
pub use self::keys::{KeyPair, SigningKey};
pub(crate) use self::lock::Lock;
pub use self::lock::Locked;
pub use self::pack::{Packed, pack};
pub(crate) use self::shelf::Shelf;
pub(super) use self::signers::Signers;

type Result<T, E = PackageError> = std::result::Result<T, E>;
