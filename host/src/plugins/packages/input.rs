//! What goes into a package for one platform.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};
use tar::{EntryType, Header};

use super::index::Build;
use super::keys::SigningKey;
use super::platform::{self, Needs};
use super::{PackageError, Result};
use crate::plugins::copies::MAX_BYTES;
use crate::plugins::discover::{Content, Found, has_plugin_name};
use crate::plugins::library::Library;
use crate::plugins::listing::{Item, list, relative_link, size};
use crate::plugins::{Candidate, Manifest, Refusal, files, pin};

/// A file this small is searched for a secret key.
const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

/// A plugin's files for one platform.
pub(super) struct Input {
    pub path: PathBuf,
    pub manifest: Manifest,
    is_folder: bool,
    pub platform: String,
    items: Vec<Item>,
}

impl Input {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let refused = PackageError::refused(path.display());
        let absolute = path.metadata().and_then(|_| std::path::absolute(path));
        let absolute = absolute.map_err(|it| {
            PackageError::Usage(format!("cannot use {} as a plugin: {it}", path.display()))
        })?;
        let Candidate(Found { source, content, trust }) = Candidate::read(&absolute);
        let content = trust.and(content).map_err(&refused)?;
        // A library for another machine is what is expected here.
        if let Content::Library(Library {
            entry: Err(missing @ Refusal::MissingEntry(_)), ..
        }) = content
        {
            return Err(refused(missing));
        }
        let items = match &source.folder {
            Some(folder) => list(folder, source.layout),
            None => files::trusted(&source.file).map(|metadata| {
                let name = source.file.file_name().unwrap_or_default().into();
                vec![Item { path: source.file.clone(), name, metadata, link: None }]
            }),
        };
        let items = items.map_err(&refused)?;
        if size(&items) > MAX_BYTES {
            return Err(refused(Refusal::TooLarge("1 GiB")));
        }
        let at_top =
            items.iter().filter(|it| it.name.iter().count() == 1 && has_plugin_name(&it.name));
        let plugins = at_top.filter(|it| {
            !it.path.is_symlink() && Content::read(&it.path).is_ok_and(|it| it.manifest().is_ok())
        });
        if plugins.count() > 1 {
            let why =
                "holds several plugin files; name each platform's library or folder by itself";
            return Err(PackageError::Usage(format!("{} {why}", path.display())));
        }
        let platform = match content {
            Content::Acp(_) => platform::ANY.to_owned(),
            Content::Library(_) => {
                let bytes = fs::read(&source.file).map_err(PackageError::io(path))?;
                Needs::of(&bytes).ok_or_else(|| refused(Refusal::Changed))?.platform
            }
        };
        let (manifest, is_folder) =
            (content.manifest().map_err(&refused)?, source.folder.is_some());
        Ok(Self { path: path.to_owned(), manifest, is_folder, platform, items })
    }

    /// An author who packs her project's folder may keep her key, her variables and `out` in it.
    pub(super) fn leave_out_private_files(&mut self, key: &SigningKey, out: &Path) -> Vec<PathBuf> {
        let out = out
            .canonicalize()
            .ok()
            .filter(|out| self.path.canonicalize().is_ok_and(|root| !root.starts_with(out)));
        let is_private = |item: &mut Item| {
            let name = item.name.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_sample =
                [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
            let holds_key = || {
                let text = fs::read_to_string(&item.path).unwrap_or_default();
                let comment = text.lines().next().unwrap_or_default();
                text.contains(&key.spelling)
                    || comment.contains("untrusted comment:") && comment.contains("secret key")
            };
            (name == ".env" || name.starts_with(".env.")) && !is_sample
                || out
                    .as_ref()
                    .is_some_and(|out| item.path.canonicalize().is_ok_and(|it| it.starts_with(out)))
                || item.metadata.len() <= MAX_KEY_FILE_BYTES && holds_key()
        };
        match self.is_folder {
            true => self.items.extract_if(.., is_private).map(|item| item.name).collect(),
            false => Vec::new(),
        }
    }

    pub(super) fn check_beside(&self, other: &Self) -> Result<()> {
        let [this, that] =
            [self, other].map(|it| format!("{} {}", it.manifest.id, it.manifest.version));
        let problem = if this != that {
            format!("are {that} and {this}, and a package has one version of one plugin")
        } else if self.platform == other.platform {
            format!("are both for {}; name one of them", self.platform)
        } else {
            return Ok(());
        };
        Err(PackageError::Usage(format!(
            "{} and {} {problem}",
            other.path.display(),
            self.path.display()
        )))
    }

    /// Adds the files in a fixed order, without their times and owners.
    pub(super) fn add_to(
        &self,
        tar: &mut tar::Builder<impl io::Write>,
        limits: &mut Vec<String>,
    ) -> io::Result<Build> {
        let (top, mut hashes, mut needs) =
            (Path::new(&self.platform), Vec::new(), Needs::default());
        let mut machine_code = BTreeMap::new();
        for Item { path, name, metadata, link } in &self.items {
            if let Some(target) = link {
                // An empty folder has no item of its own, and the link must still lead somewhere.
                if metadata.is_dir() {
                    tar.append_data(
                        &mut header(EntryType::Directory, 0o755),
                        top.join(target),
                        io::empty(),
                    )?;
                }
                tar.append_link(
                    &mut header(EntryType::Symlink, 0o777),
                    top.join(name),
                    relative_link(name, target),
                )?;
                hashes.push((name.as_path(), pin::of_link(target)));
                continue;
            }
            let mut content = Vec::new();
            File::open(path)?.take(MAX_BYTES).read_to_end(&mut content)?;
            // Whether a lone library is executable depends on how it travelled, and changes nothing.
            add_file(
                tar,
                &top.join(name),
                &content,
                self.is_folder && files::is_executable(metadata),
            )?;
            hashes.push((name, hex::encode(Sha256::digest(&content))));
            match Needs::of(&content) {
                Some(found) if found.platform == self.platform => needs.add(found),
                Some(found) => drop(machine_code.entry(found.platform).or_insert(name)),
                None => {}
            }
        }
        self.items.iter().for_each(|item| needs.brings(&item.name));
        let Manifest { abi, acp, host, requires, .. } = self.manifest.clone();
        let program = acp.map(|acp| acp.command);
        needs.libraries.extend(program.filter(|command| !self.path.join(command).is_file()));

        let mut limit = |what: String| limits.push(format!("{}: {what}", self.platform));
        needs.glibc.iter().for_each(|version| limit(format!("it needs glibc {version} or later")));
        needs
            .libraries
            .iter()
            .for_each(|name| limit(format!("it needs {name}, which it does not bring")));
        host.iter().for_each(|range| limit(format!("it needs a host of version {range}")));
        requires.iter().for_each(|table| limit(format!("it needs a host with the table {table}")));
        for (platform, name) in machine_code {
            limit(format!(
                "it holds machine code that runs only on {platform}, such as {}",
                name.display()
            ));
        }
        let lone = hashes.first().filter(|_| !self.is_folder);
        Ok(Build {
            sha256: lone.map_or_else(|| pin::of_folder(&hashes), |(_, hash)| hash.clone()),
            file: lone.map(|(name, _)| name.display().to_string()),
            abi: Some(abi).filter(|abi| !abi.is_empty()),
            host,
            requires,
            glibc: needs.glibc,
            needs: needs.libraries,
        })
    }
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

pub(super) fn add_file(
    tar: &mut tar::Builder<impl io::Write>,
    name: &Path,
    content: &[u8],
    is_executable: bool,
) -> io::Result<()> {
    let mut header = header(EntryType::Regular, if is_executable { 0o755 } else { 0o644 });
    header.set_size(content.len() as u64);
    tar.append_data(&mut header, name, content)
}
