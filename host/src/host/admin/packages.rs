//! Finding and fetching packages. [`Host::install_package`] installs what has been fetched.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use semver::{Version, VersionReq};
use serde::Serialize;

use crate::config::{PackageUrl, PublicKey, fold_id};
use crate::host::Host;
use crate::plugins::install::Installed;
use crate::plugins::packages::{
    DownloadProgress, Fetcher, Index, Listed, Lock, Locked, Package, PackageError, Proof, Purpose,
    Shelf,
};
use crate::turn::setup::Setup;
use crate::types::{Error, ErrorCode};

/// The packages of a host's sources, and those in its `plugins.lock`.
pub struct Packages {
    setup: Arc<Setup>,
    on_progress: Box<dyn Fn(DownloadProgress<'_>) + Send + Sync>,
}

/// What `plugins install` has been given.
#[derive(Debug, Clone, PartialEq)]
pub enum PackageSpec {
    /// `SOURCE/ID[@RANGE]`.
    Listed {
        /// The source's name.
        source: String,
        /// The plugin's id.
        id: String,
        /// The versions that will do.
        range: Option<VersionReq>,
    },
    /// An archive's path or URL.
    Archive(String),
    /// A library or a plugin's folder, which is no package.
    Path(PathBuf),
}

/// A plugin that a source offers.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Available {
    /// The source's name.
    pub source: String,
    /// The plugin's id.
    pub id: String,
    /// The version that an installation would take, or else the newest.
    pub version: Version,
    /// Its name for people.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The version in `plugins.lock`, if it came from this source.
    pub installed: Option<Version>,
    /// Why no version can be installed here without naming it, if none can.
    pub problem: Option<String>,
}

/// An installed plugin whose source has a newer version that fits this host.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Outdated {
    /// The plugin's id.
    pub id: String,
    /// The source's name.
    pub source: String,
    /// The version in `plugins.lock`.
    pub installed: Version,
    /// What an update takes, which is the newest version in the plugin's range.
    pub wanted: Version,
    /// The newest version of all.
    pub latest: Version,
    #[serde(skip)]
    update: Option<(Listed, Option<VersionReq>)>,
}

/// A source whose index cannot be had, with the reason.
pub type SourceFailure = (String, Error);

/// What makes one entry of `plugins.lock` true on this machine.
#[derive(Debug)]
pub enum SyncStep {
    /// The plugin with this id is installed as the lock says.
    Keep(String),
    /// This package is to be installed.
    Install(Box<Package>),
    /// The library or folder at `path` is to be installed, if it has the hash `sha256`.
    Copy {
        /// Where it was installed from.
        path: PathBuf,
        /// The hash that pins it.
        sha256: String,
    },
}

impl Host {
    /// The packages that this host can install.
    pub fn packages(&self) -> Packages {
        Packages { setup: self.setup(), on_progress: Box::new(|_| ()) }
    }
}

impl Packages {
    /// Has each download of an archive report to `on_progress`.
    pub fn with_progress(
        self,
        on_progress: impl Fn(DownloadProgress<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self { on_progress: Box::new(on_progress), ..self }
    }

    fn fetcher(&self) -> Fetcher<'_> {
        Fetcher {
            home: &self.setup.home,
            config: &self.setup.config().plugins,
            on_progress: &*self.on_progress,
        }
    }

    /// Tells what the text names. A configured source wins over a folder with its name.
    pub fn parse(&self, text: &Path) -> Result<PackageSpec, Error> {
        let (path, text) = (text, text.to_string_lossy());
        let is_archive = [".tar.gz", ".tgz"].iter().any(|end| text.to_lowercase().ends_with(end));
        if text.contains("://") || is_archive && !path.is_dir() {
            return Ok(PackageSpec::Archive(text.into()));
        }
        let is_name = |it: &str| it.starts_with(char::is_alphanumeric) && !it.contains(['/', '\\']);
        let Some((source, rest)) = text.split_once('/').filter(|(a, b)| is_name(a) && is_name(b))
        else {
            let sources = &self.setup.config().plugins.package_sources;
            return match sources.keys().next().filter(|_| is_name(&text) && !path.exists()) {
                Some(source) => Err(Error::new(
                    ErrorCode::PathMissing,
                    format_args!(
                        "there is no file {text}; to install from a source, write `{source}/{text}`"
                    ),
                )),
                None => Ok(PackageSpec::Path(path.into())),
            };
        };
        let (id, range) =
            rest.split_once('@').map_or((rest, None), |(id, range)| (id, Some(range)));
        let source = fold_id(source);
        match self.fetcher().source(&source) {
            Err(_) if path.parent().is_some_and(Path::exists) => Ok(PackageSpec::Path(path.into())),
            Err(unknown) => Err(unknown.into()),
            Ok(_) => {
                let range = range.map(parse_range).transpose()?.flatten();
                Ok(PackageSpec::Listed { source, id: fold_id(id), range })
            }
        }
    }

    /// The newest version in the range that fits this platform, ABI and host.
    pub async fn fetch(
        &self,
        source: &str,
        id: &str,
        range: Option<VersionReq>,
    ) -> Result<Package, Error> {
        let (fetcher, name) = (self.fetcher(), source.to_owned());
        let index = fetcher.index(source).await?;
        if index.versions(id).is_empty() {
            return Err(PackageError::NotListed { name, id: id.to_owned() }.into());
        }
        Ok(fetcher.fetch_listed(source, index.newest(id, range.as_ref())?, range).await?)
    }

    /// The archive at a path or a URL. It must be signed with `key`, have the hash `sha256`, or both.
    /// Without a key, one of the configured sources must have signed it, unless it has a hash and
    /// the configuration requires no signature.
    pub async fn fetch_archive(
        &self,
        place: &str,
        key: Option<PublicKey>,
        sha256: Option<&str>,
    ) -> Result<Package, Error> {
        let url = PackageUrl::parse(place, Path::new(".")).map_err(|problem| {
            Error::usage(format_args!("cannot use the archive's address: {problem}"))
        })?;
        let sha256 = sha256.map(|hash| hash.trim().to_lowercase().replacen("sha256:", "", 1));
        if sha256.as_ref().is_some_and(|hash| hex::decode_to_slice(hash, &mut [0; 32]).is_err()) {
            return Err(Error::usage("--sha256 takes 64 hexadecimal digits"));
        }
        let plugins = &self.setup.config().plugins;
        let is_hash_enough =
            sha256.is_some() && (!plugins.require_signature || plugins.package_sources.is_empty());
        let mut proof = Proof { keys: Vec::from_iter(key), sha256 };
        if !proof.keys.is_empty() || is_hash_enough {
            let mut package = self.fetcher().fetch_archive(&url, proof, None).await?;
            package.is_key_given = true;
            return Ok(package);
        }
        let sources = &plugins.package_sources;
        proof.keys.extend(sources.values().map(|source| source.key.clone()));
        if proof.keys.is_empty() {
            return Err(Error::usage(
                "an archive needs its author's public key with --key, or its hash with --sha256",
            ));
        }
        // The package is trusted for as long as that source is.
        let mut package = self.fetcher().fetch_archive(&url, proof, None).await?;
        let signer = sources
            .iter()
            .find(|(_, source)| Some(&source.key) == package.locked.public_key.as_ref());
        package.locked.source = signer.map(|(name, _)| name.clone());
        Ok(package)
    }

    /// The package that was installed on this machine before the current one.
    pub async fn fetch_earlier(&self, id: &str) -> Result<Package, Error> {
        let (id, lock) = (without_source(id), Lock::read(&self.setup.home)?);
        let current = lock.plugins.get(&id).ok_or_else(|| not_locked(&id))?;
        let earlier = Shelf::of(&self.setup.home, &id).before(current);
        let earlier = earlier.ok_or_else(|| PackageError::NoEarlierVersion(id.clone()))?;
        let mut package = self.fetcher().fetch_locked(&id, &earlier).await?;
        package.purpose = Purpose::Rollback;
        Ok(package)
    }

    /// The update of an outdated plugin, if its range allows one.
    pub async fn fetch_update(&self, outdated: &Outdated) -> Result<Option<Package>, Error> {
        let Some((listed, range)) = &outdated.update else { return Ok(None) };
        let mut package =
            self.fetcher().fetch_listed(&outdated.source, listed, range.clone()).await?;
        package.purpose = Purpose::Update;
        Ok(Some(package))
    }

    /// The plugins whose id, name or description has every word, in all sources that answer.
    pub async fn search(
        &self,
        words: &[String],
    ) -> Result<(Vec<Available>, Vec<SourceFailure>), Error> {
        let sources = &self.setup.config().plugins.package_sources;
        if sources.is_empty() {
            return Err(Error::new(
                ErrorCode::UnknownSource,
                "there is no source to search; add one under plugins.sources",
            ));
        }
        let (indexes, failures) = self.indexes(sources.keys().collect()).await;
        let (lock, mut found) = (Lock::read(&self.setup.home)?, Vec::new());
        for (source, index) in indexes {
            for id in BTreeSet::from_iter(index.packages.iter().map(|it| &it.release.id)) {
                let newest = index.newest(id, None);
                let problem = newest.as_ref().err().map(ToString::to_string);
                let release = newest.unwrap_or_else(|_| index.versions(id)[0]).release.clone();
                let text = format!("{source}/{id} {} {}", release.name, release.description)
                    .to_lowercase();
                let locked = lock.plugins.get(id).filter(|it| it.source.as_ref() == Some(&source));
                if words.iter().all(|word| text.contains(&word.to_lowercase())) {
                    found.push(Available {
                        source: source.clone(),
                        id: release.id,
                        version: release.version,
                        name: release.name,
                        description: release.description,
                        installed: locked.map(|it| it.version.clone()),
                        problem,
                    });
                }
            }
        }
        Ok((found, failures))
    }

    /// Those of the plugins with these ids, or of all, that have a newer version. An older index
    /// therefore never brings an older version.
    pub async fn outdated(
        &self,
        ids: &[String],
    ) -> Result<(Vec<Outdated>, Vec<SourceFailure>), Error> {
        let (mut plugins, ids) = (
            Lock::read(&self.setup.home)?.plugins,
            Vec::from_iter(ids.iter().map(|id| without_source(id))),
        );
        for id in &ids {
            let Locked { source, from, .. } = plugins.get(id).ok_or_else(|| not_locked(id))?;
            source.as_ref().ok_or_else(|| {
                Error::usage(format_args!("{id:?} was installed from {from}, which is no source; install its new version in the same way"))
            })?;
        }
        plugins.retain(|id, _| ids.is_empty() || ids.contains(id));
        let (indexes, failures) =
            self.indexes(plugins.values().flat_map(|it| &it.source).collect()).await;
        let outdated = |(id, locked): (String, Locked)| {
            let Locked { version: installed, source, range, .. } = locked;
            let index = indexes.get(source.as_ref()?)?;
            let newer =
                |range| index.newest(&id, range).ok().filter(|it| it.release.version > installed);
            let update = newer(range.as_ref());
            let latest =
                update.into_iter().chain(newer(None)).map(|it| it.release.version.clone()).max()?;
            let wanted = update.map_or(&installed, |it| &it.release.version).clone();
            let update = update.cloned().map(|listed| (listed, range.clone()));
            Some(Outdated { id, source: source?, installed, wanted, latest, update })
        };
        Ok((plugins.into_iter().filter_map(outdated).collect(), failures))
    }

    async fn indexes(
        &self,
        sources: BTreeSet<&String>,
    ) -> (BTreeMap<String, Index>, Vec<SourceFailure>) {
        let (fetcher, mut indexes, mut failures) = (self.fetcher(), BTreeMap::new(), Vec::new());
        let fetched = join_all(sources.iter().map(|source| fetcher.index(source))).await;
        for (source, index) in sources.into_iter().cloned().zip(fetched) {
            match index {
                Ok(index) => drop(indexes.insert(source, index)),
                Err(error) => failures.push((source, error.into())),
            }
        }
        (indexes, failures)
    }

    /// Fetches what `plugins.lock` lists and this machine lacks. It changes no plugin.
    pub async fn plan_sync(&self) -> Result<Vec<SyncStep>, Error> {
        let home = &self.setup.home;
        let lock = Lock::read_if_written(home)?.ok_or_else(|| {
            let path = home.plugin_lock();
            Error::usage(format_args!(
                "{} is missing or empty; copy it from the other machine's home",
                path.display()
            ))
        })?;
        let (installed, mut steps) =
            (self.setup.blocking(|setup| setup.plugins.installed()).await, Vec::new());
        for (id, locked) in lock.plugins {
            let Some(pin) = locked.pin() else {
                let built = Vec::from_iter(locked.platforms.into_keys()).join(", ");
                let reason = format!("plugins.lock has {} only for {built}", locked.version);
                return Err(PackageError::NoFittingVersion { id, reason }.into());
            };
            let here = Vec::from_iter(
                installed.iter().filter(|(it, _)| it.id == id).map(|(_, pin)| pin.as_deref()),
            );
            let package = match locked.sha256 {
                Some(_) => Some(self.fetcher().fetch_locked(&id, &locked).await?),
                None => None,
            };
            self.setup.plugins.check_may_install(package.as_ref()).map_err(|error| {
                let source = locked.source.as_ref().map(|it| format!(" from the source {it:?}"));
                Error::new(
                    error.code(),
                    format_args!("cannot install {id:?}{}: {error}", source.unwrap_or_default()),
                )
            })?;
            steps.push(if here == [Some(pin)] && package.as_ref().is_none_or(|it| it.is_kept) {
                SyncStep::Keep(id)
            } else if let Some(package) = package {
                SyncStep::Install(package.into())
            } else if Path::new(&locked.from).exists() {
                SyncStep::Copy { sha256: pin.to_owned(), path: locked.from.into() }
            } else {
                let why = format!(
                    "{id:?} is no package. It was installed from {}, which this machine lacks; put \
                     it there, or install it from a source",
                    locked.from
                );
                return Err(Error::new(ErrorCode::PathMissing, why));
            });
        }
        Ok(steps)
    }

    /// Moves the plugins that `plugins.lock` does not list into a hidden folder within the plugin
    /// folder, and gives their new places. It blocks.
    pub fn set_aside_unlisted(&self) -> Result<Vec<Installed>, Error> {
        Ok(self.setup.plugins.set_aside_unlisted()?)
    }
}

/// A bare version means that version, as `1.2` means any `1.2.x`. `latest` is no range.
fn parse_range(text: &str) -> Result<Option<VersionReq>, Error> {
    let bare = text.trim().trim_start_matches('v');
    let is_bare = bare.starts_with(|it: char| it.is_ascii_digit());
    match if is_bare { format!("={bare}").parse() } else { text.parse() } {
        _ if text.eq_ignore_ascii_case("latest") => Ok(None),
        Ok(range) => Ok(Some(range)),
        Err(error) => Err(Error::usage(format_args!(
            "{text:?} is no range of versions ({error}); write one such as `1.2.3`, `^1.2` or `>=1, <3`"
        ))),
    }
}

/// The id in `ID` or `SOURCE/ID`.
fn without_source(name: &str) -> String {
    fold_id(name.rsplit('/').next().unwrap_or(name))
}

fn not_locked(id: &str) -> Error {
    let why = format_args!(
        "plugins.lock has no plugin {id:?}; `tackroom plugins list` shows what is installed"
    );
    Error::new(ErrorCode::PluginNotInstalled, why)
}
