//! Making a package, and adding it to the index of a folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Write as _};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::archive::{MAX_PLATFORMS, RELEASE_FILE};
use super::index::{INDEX_FILE, Index, Listed, Release, to_json};
use super::input::{Input, add_file};
use super::keys::{SigningKey, verify};
use super::{PackageError, Result};
use crate::config::PublicKey;
use crate::plugins::Manifest;
use crate::plugins::copies::copy_and_hash;

/// What [`pack`] wrote.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Packed {
    /// The package as the index lists it.
    #[serde(flatten)]
    pub listed: Listed,
    /// The archive. Its signature is beside it.
    pub path: PathBuf,
    /// The key that verifies it.
    pub public_key: PublicKey,
    /// The files in a plugin's folder that were not packed, because they must not be published.
    pub left_out: Vec<PathBuf>,
    /// A sentence for each thing that limits where the plugin runs.
    pub limits: Vec<String>,
}

/// Packs a plugin's library or folder for each platform, signs the archive, and adds it to the signed
/// index in `out`. The same files always give the same archive. It blocks, and runs no plugin code.
pub fn pack(paths: &[PathBuf], key: &SigningKey, out: &Path) -> Result<Packed> {
    let (mut inputs, mut left_out) = (BTreeMap::<_, Input>::new(), Vec::new());
    for path in paths {
        let mut input = Input::read(path)?;
        left_out.extend(input.leave_out_private_files(key, out));
        inputs.values().try_for_each(|other| input.check_beside(other))?;
        inputs.insert(input.platform.clone(), input);
    }
    let Some(Manifest { id, version, name, description, .. }) = inputs
        .values()
        .next()
        .filter(|_| inputs.len() <= MAX_PLATFORMS)
        .map(|it| it.manifest.clone())
    else {
        return Err(PackageError::Usage(format!("a package has 1 to {MAX_PLATFORMS} platforms")));
    };
    let failed = PackageError::io(out);
    fs::create_dir_all(out).map_err(&failed)?;
    let _lock = lock_folder(out).map_err(&failed)?;
    let mut index = read_index(out, key)?;

    let (archive, mut limits) = (public_file(out).map_err(&failed)?, Vec::new());
    let mut tar = tar::Builder::new(GzEncoder::new(
        BufWriter::new(archive.as_file()),
        Compression::default(),
    ));
    let mut release = Release { id, version, name, description, platforms: BTreeMap::new() };
    for (platform, input) in inputs {
        let build = input.add_to(&mut tar, &mut limits).map_err(PackageError::io(&input.path))?;
        release.platforms.insert(platform, build);
    }
    let json = to_json(&release);
    add_file(&mut tar, Path::new(RELEASE_FILE), &json, false).map_err(&failed)?;
    tar.into_inner().and_then(|gzip| gzip.finish()?.flush()).map_err(&failed)?;

    let sha256 =
        archive.reopen().and_then(|it| copy_and_hash(it, &mut io::sink())).map_err(&failed)?;
    let size = archive.as_file().metadata().map_err(&failed)?.len();
    let comment = format!("tackroom package {} {}", release.id, release.version);
    // A release page changes a `+` in a file's name.
    let name = format!("{}-{}.tar.gz", release.id, release.version).replace('+', "_");
    let listed = Listed { release, archive: name, size, sha256 };
    let is_same_version = |other: &&Listed| {
        other.archive == listed.archive
            || other.release.id == listed.release.id
                && other.release.version.cmp_precedence(&listed.release.version).is_eq()
    };
    match index.packages.iter().find(is_same_version) {
        Some(other) if other.sha256 == listed.sha256 => {}
        Some(other) => {
            let Release { id, version, .. } = other.release.clone();
            return Err(PackageError::VersionExists { id, version });
        }
        None => index.packages.push(listed.clone()),
    }
    index.packages.sort_by_key(|it| (it.release.id.clone(), it.release.version.clone()));

    // Everything is written before anything is renamed, and the index comes last.
    let (path, index_path, index) =
        (out.join(&listed.archive), out.join(INDEX_FILE), to_json(&index));
    let signature = key.sign(archive.reopen().map_err(&failed)?, &comment)?.into_bytes();
    let index_signature = key.sign(&index[..], "tackroom index")?.into_bytes();
    let mut written = vec![(archive, path.clone())];
    for (content, path) in [
        (signature, path.with_added_extension("minisig")),
        (index_signature, index_path.with_added_extension("minisig")),
        (index, index_path),
    ] {
        let mut file = public_file(out).map_err(&failed)?;
        file.write_all(&content).map_err(&failed)?;
        written.push((file, path));
    }
    written
        .into_iter()
        .try_for_each(|(file, path)| file.persist(path).map(drop).map_err(|it| failed(it.error)))?;
    Ok(Packed { listed, path, public_key: key.public.clone(), left_out, limits })
}

/// Two commands that pack at once must not lose each other's versions. Windows cannot lock a folder.
fn lock_folder(folder: &Path) -> io::Result<Option<File>> {
    let lock = cfg!(unix).then(|| File::open(folder)).transpose()?;
    lock.iter().try_for_each(File::lock).map(|()| lock)
}

/// A temporary file that a web server can read.
fn public_file(folder: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    builder.prefix(".pack-").tempfile_in(folder)
}

/// Signing an index that somebody else has changed would vouch for that change.
fn read_index(out: &Path, key: &SigningKey) -> Result<Index> {
    let path = out.join(INDEX_FILE);
    if !path.exists() {
        return Ok(Index::default());
    }
    let read = |path: &Path| fs::read(path).map_err(PackageError::io(path));
    let (json, signature) = (read(&path)?, read(&path.with_added_extension("minisig"))?);
    let keys = std::slice::from_ref(&key.public);
    verify(keys, &signature, Cursor::new(&json), &path.display()).map_err(|error| match error {
        PackageError::WrongKey { file, .. } => PackageError::IndexOfOtherKey(file),
        error => error,
    })?;
    Index::parse(&json, path.display())
}
