//! Fetching an index or a package, verifying it, and only then reading it.

use std::fs::{self, File};
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use futures_util::future::OptionFuture;
use semver::VersionReq;
use tempfile::TempDir;

use super::download::{Download, DownloadProgress, OnProgress, small_file};
use super::index::{INDEX_FILE, Index, Listed, Release};
use super::lock::Locked;
use super::shelf::Shelf;
use super::{PackageError, Result, archive, keys};
use crate::config::{PackageSource, PackageUrl, PluginsConfig, PublicKey};
use crate::plugins::abi::threads;
use crate::plugins::copies::{copy_and_hash, pin_of};
use crate::plugins::{Candidate, Refusal, Snapshot, listing};
use crate::system::home::{Home, create_private_dir};

const MAX_ARCHIVE_BYTES: u64 = 2 << 30;
const MAX_INDEX_MEBIBYTES: u64 = 64;
const MAX_SIGNATURE_MEBIBYTES: u64 = 1;
const ARCHIVE: &str = "archive";

/// A verified package, unpacked for this machine in a folder that is deleted with it. None of its
/// code has run.
#[derive(Debug)]
pub struct Package {
    /// What it says about itself.
    pub release: Release,
    /// Its entry for `plugins.lock`.
    pub locked: Locked,
    path: PathBuf,
    pub(super) signature: Option<Vec<u8>>,
    pub(crate) purpose: Purpose,
    /// Whether the operator has named its signer for this installation.
    pub(crate) is_key_given: bool,
    /// Whether this machine already has the archive and its signature.
    pub(crate) is_kept: bool,
    folder: TempDir,
}

/// Why a package was fetched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Install,
    /// It may replace only an older version.
    Update,
    Rollback,
}

impl Package {
    /// The plugin's library or folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn archive(&self) -> PathBuf {
        self.folder.path().join(ARCHIVE)
    }

    pub(super) fn given_key(&self) -> Option<&PublicKey> {
        self.locked.public_key.as_ref().filter(|_| self.is_key_given)
    }

    pub(super) fn sha256(&self) -> &str {
        self.locked.sha256.as_deref().unwrap_or_default()
    }
}

/// Where the files that are to be installed come from.
#[derive(Debug, Clone, Copy)]
pub enum Provenance<'a> {
    /// A library or a folder that the operator has named.
    Path,
    /// A package.
    Package(&'a Package),
}

impl Provenance<'_> {
    pub(crate) fn package(&self) -> Option<&Package> {
        match self {
            Self::Path => None,
            Self::Package(package) => Some(package),
        }
    }

    pub(crate) fn locked(&self) -> Option<&Locked> {
        self.package().map(|package| &package.locked)
    }

    /// Refuses a snapshot of other files than the package's.
    pub(crate) fn check(&self, snapshot: &Snapshot) -> Result<()> {
        match self.locked().filter(|locked| locked.pin() != Some(&snapshot.hashes.pin)) {
            Some(locked) => Err(PackageError::refused(&locked.from)(Refusal::Changed)),
            None => Ok(()),
        }
    }
}

/// What an archive must pass. At least one of the two is given.
#[derive(Debug, Default)]
pub(crate) struct Proof {
    /// One of these must have signed it.
    pub keys: Vec<PublicKey>,
    pub sha256: Option<String>,
}

pub(crate) struct Fetcher<'a> {
    pub home: &'a Home,
    pub config: &'a PluginsConfig,
    pub on_progress: OnProgress<'a>,
}

impl Fetcher<'_> {
    pub(crate) fn source(&self, name: &str) -> Result<&PackageSource> {
        let sources = &self.config.package_sources;
        sources.get(name).ok_or_else(|| {
            let names = Vec::from_iter(sources.keys().map(String::as_str)).join(", ");
            let known =
                if names.is_empty() { names } else { format!(", or use one of these: {names}") };
            PackageError::UnknownSource { name: name.to_owned(), known }
        })
    }

    pub(crate) async fn index(&self, source: &str) -> Result<Index> {
        let PackageSource { url, key } = self.source(source)?;
        let url = url.join(INDEX_FILE);
        let json = small_file(&url, MAX_INDEX_MEBIBYTES).await?;
        let signature = small_file(&url.signature(), MAX_SIGNATURE_MEBIBYTES).await?;
        keys::verify(std::slice::from_ref(key), &signature, Cursor::new(&json), &url)?;
        Index::parse(&json, url)
    }

    /// A package of the source's index. The lock will keep its updates within `range`.
    pub(crate) async fn fetch_listed(
        &self,
        source: &str,
        listed: &Listed,
        range: Option<VersionReq>,
    ) -> Result<Package> {
        let PackageSource { url, key } = self.source(source)?;
        let proof = Proof { keys: vec![key.clone()], sha256: Some(listed.sha256.clone()) };
        let mut package =
            self.fetch_archive(&url.join(&listed.archive), proof, Some(listed.size)).await?;
        if package.release != listed.release {
            let [expected, found] =
                [&listed.release, &package.release].map(|it| format!("{} {}", it.id, it.version));
            let found =
                if found == expected { "other builds than the index lists".into() } else { found };
            return Err(PackageError::mismatch(&package.locked.from, expected, found));
        }
        (package.locked.source, package.locked.range) = (Some(source.to_owned()), range);
        Ok(package)
    }

    /// Exactly the package of an entry of the lock. It comes from this machine if that has kept it,
    /// or else from its source as this machine knows it, or else from where it came from before.
    pub(crate) async fn fetch_locked(&self, id: &str, locked: &Locked) -> Result<Package> {
        let from = PackageUrl::parse(&locked.from, self.home.root());
        let from = from.map_err(|problem| PackageError::BadLock {
            path: self.home.plugin_lock(),
            problem: format!("the `from` of {id:?} is refused ({problem})"),
        })?;
        let source = locked.source.as_ref().and_then(|name| self.source(name).ok());
        let key = source.map(|it| &it.key).or(locked.public_key.as_ref());
        let fetch = async |url: &PackageUrl| {
            let proof = Proof { keys: Vec::from_iter(key.cloned()), sha256: locked.sha256.clone() };
            self.fetch_archive(url, proof, None).await
        };
        let download = async || {
            let Some(source) = source else { return fetch(&from).await };
            let name = from.url().path_segments().and_then(Iterator::last).unwrap_or_default();
            let url = source.url.join(name);
            match fetch(&url).await {
                Err(error @ PackageError::DownloadFailed { .. }) if url != from => {
                    fetch(&from).await.or(Err(error))
                }
                fetched => fetched,
            }
        };
        let kept = Shelf::of(self.home, id).archive(locked.sha256.as_deref().unwrap_or_default());
        let kept = PackageUrl::parse(&kept.to_string_lossy(), self.home.root()).ok();
        let mut package = match OptionFuture::from(kept.as_ref().map(&fetch)).await {
            Some(Ok(package)) => Package { is_kept: true, ..package },
            _ => download().await?,
        };
        let (release, fetched) = (&package.release, &package.locked);
        if (&*release.id, &fetched.version, &fetched.platforms)
            != (id, &locked.version, &locked.platforms)
        {
            let expected = format!("{id} {} with the hashes in plugins.lock", locked.version);
            return Err(PackageError::mismatch(
                &locked.from,
                expected,
                format_args!("{} {}", release.id, release.version),
            ));
        }
        package.locked = Locked { public_key: package.locked.public_key, ..locked.clone() };
        Ok(package)
    }

    /// The archive at `url`, which an index may have said the `size` of.
    pub(crate) async fn fetch_archive(
        &self,
        url: &PackageUrl,
        proof: Proof,
        size: Option<u64>,
    ) -> Result<Package> {
        let (root, from) = (self.home.packages(), url.to_string());
        let failed = PackageError::io(&root);
        let folder =
            create_private_dir(&root).and_then(|()| TempDir::with_prefix_in(".fetch-", &root));
        let (folder, download) = (folder.map_err(&failed)?, Download::start(url).await?);
        let mut file = File::create(folder.path().join(ARCHIVE)).map_err(&failed)?;
        let report = |progress: DownloadProgress<'_>| {
            if url.local_path().is_none() {
                (self.on_progress)(DownloadProgress { total: size.or(progress.total), ..progress });
            }
        };
        let most = size.unwrap_or(u64::MAX).min(MAX_ARCHIVE_BYTES);
        let got = match (download.save(&mut file, most, &failed, &report).await?, size) {
            (Some(got), _) => got,
            (None, Some(size)) if size == most => {
                return Err(PackageError::mismatch(from, format_args!("{size} bytes"), "more"));
            }
            (None, _) => {
                return Err(PackageError::refused(from)(Refusal::TooLarge("2 GiB in its archive")));
            }
        };
        file.sync_data().map_err(&failed)?;
        let signature = match proof.keys.is_empty() {
            true => None,
            false => Some(small_file(&url.signature(), MAX_SIGNATURE_MEBIBYTES).await?),
        };
        let opened = threads::run(move || open(folder, from, proof, signature)).await;
        opened.map_err(|error| match (error, size) {
            // A shorter archive with a good signature is another package, and is reported as that.
            (PackageError::BadSignature { file, .. }, Some(size)) if got < size => {
                PackageError::DownloadCut {
                    file,
                    got,
                    cause: format!("the index says that it has {size}"),
                }
            }
            (error, _) => error,
        })
    }
}

/// Verifies the archive in `folder`, and unpacks it there. It blocks.
fn open(
    folder: TempDir,
    from: String,
    proof: Proof,
    signature: Option<Vec<u8>>,
) -> Result<Package> {
    let (failed, path) = (PackageError::io(folder.path()), folder.path().join(ARCHIVE));
    let archive = || File::open(&path).map_err(&failed);
    let public_key = match &signature {
        Some(signature) => Some(keys::verify(&proof.keys, signature, archive()?, &from)?.clone()),
        None => None,
    };
    let found = copy_and_hash(archive()?, &mut io::sink()).map_err(&failed)?;
    match (proof.sha256, &public_key) {
        (None, None) => return Err(PackageError::Unsigned),
        (Some(expected), Some(_)) if expected != found => {
            let [expected, found] = [expected, found].map(|hash| format!("the SHA-256 {hash}"));
            return Err(PackageError::mismatch(
                from,
                expected,
                found + ", which the same key has signed",
            ));
        }
        (Some(expected), None) if expected != found => {
            return Err(PackageError::HashMismatch { file: from, expected, found });
        }
        _ => {}
    }

    let unpacked = folder.path().join("unpacked");
    let release = archive::read(archive()?, Some(&unpacked), &from)?;
    let (platform, build) = release.build_for_host().map_err(|why| {
        let reason = format!("the archive has {}, but {why}", release.version);
        PackageError::NoFittingVersion { id: release.id.clone(), reason }
    })?;
    // A plugin's folder keeps its name when it is installed.
    let named = folder.path().join("plugin").join(&release.id);
    create_private_dir(&folder.path().join("plugin")).map_err(&failed)?;
    fs::rename(unpacked.join(platform), &named)
        .map_err(|_| PackageError::malformed(&from, format_args!("it has no folder {platform}")))?;
    let path = build.file.as_ref().map_or(named.clone(), |file| named.join(file));
    let candidate = Candidate::read(&path);
    let manifest = candidate.manifest().map_err(PackageError::refused(&from))?;
    if (&manifest.id, &manifest.version) != (&release.id, &release.version) {
        let expected = format!("{} {}", release.id, release.version);
        return Err(PackageError::mismatch(
            from,
            expected,
            format_args!("the manifest of {} {}", manifest.id, manifest.version),
        ));
    }
    let source = &candidate.0.source;
    if let Some(folder) = &source.folder {
        listing::list(folder, source.layout).map_err(PackageError::refused(&from))?;
    }
    if pin_of(source).as_ref() != Some(&build.sha256) {
        return Err(PackageError::malformed(
            from,
            "its files are not those that its package.json describes",
        ));
    }
    let platforms = release
        .platforms
        .iter()
        .map(|(name, build)| (name.clone(), build.sha256.clone()))
        .collect();
    let (version, sha256) = (release.version.clone(), Some(found));
    let locked = Locked { version, source: None, range: None, from, sha256, public_key, platforms };
    drop(failed);
    let (purpose, is_key_given, is_kept) = (Purpose::Install, false, false);
    Ok(Package { release, locked, path, signature, purpose, is_key_given, is_kept, folder })
}
