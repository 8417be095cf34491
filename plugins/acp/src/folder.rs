//! The private folder of a native session: the agent's home, and an empty working folder.
//!
//! The agent finds none of the user's hooks, plugins or MCP servers there, and none of the
//! workspace's. Whatever it writes is removed with the session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::error::Error;
use crate::profile::{CopiedSettings, Settings};
use crate::template::{merge, text_of};

/// The agent's working folder, inside the private folder.
pub const WORK: &str = "work";

pub fn path(agent: &Agent, session: &str) -> PathBuf {
    agent.data.join("sessions").join(session)
}

/// Creates a folder that only this user can open.
pub fn create(folder: &Path) -> Result<(), Error> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(Error::file(folder))
}

/// Writes the settings into the folder.
pub fn prepare(folder: &Path, settings: &Settings) -> Result<(), Error> {
    // Agents look upwards for instructions until they find `.git`, and for keys until `.env`.
    create(&folder.join(WORK).join(".git"))?;
    let mut files = BTreeMap::from([(Path::new(WORK).join(".env"), json!(""))]);
    for copied in &settings.copy {
        files.insert(copied.to.clone(), pick(copied)?);
    }
    for (name, content) in &settings.files {
        merge(files.entry(name.clone()).or_default(), content.clone());
    }
    for (name, content) in files {
        let file = with_parent(folder.join(name))?;
        let text = match is_toml(&file) {
            true => toml::to_string(&content).map_err(io::Error::other),
            false => Ok(text_of(&content)),
        };
        text.and_then(|text| fs::write(&file, text)).map_err(Error::file(&file))?;
    }
    for (name, target) in settings.links.iter().filter(|(_, target)| target.exists()) {
        let link = with_parent(folder.join(name))?;
        if link.symlink_metadata().is_err() {
            symlink(target, &link).map_err(Error::file(&link))?;
        }
    }
    Ok(())
}

/// Removes the folder, without following its links. It succeeds if nothing is left.
pub fn remove(folder: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::file(folder)),
    }
}

/// The chosen keys of the user's settings.
fn pick(CopiedSettings { from, text, keys, .. }: &CopiedSettings) -> Result<Value, Error> {
    let mut all = json!({});
    for file in from.iter().filter(|file| file.exists()) {
        let read = fs::read_to_string(file).and_then(|text| parse(&text, is_toml(file)));
        merge(&mut all, read.map_err(Error::file(file))?);
    }
    if let Some(text) = text {
        merge(&mut all, parse(text, false).map_err(Error::SettingsVariable)?);
    }
    let mut picked = json!({});
    for (key, value) in keys.iter().filter_map(|key| Some((key, all.pointer(key)?))) {
        let parts = key.split('/').skip(1);
        *parts.fold(&mut picked, |place, part| &mut place[part]) = value.clone();
    }
    Ok(picked)
}

fn parse(text: &str, is_toml: bool) -> io::Result<Value> {
    match text.trim_start_matches('\u{feff}') {
        blank if blank.trim().is_empty() => Ok(json!({})),
        // The error's full text quotes the line, which may hold a key.
        text if is_toml => toml::from_str(text).map_err(|it| io::Error::other(it.message())),
        text => json5::from_str(text).map_err(|error| io::Error::other(error.to_string())),
    }
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "toml")
}

fn with_parent(file: PathBuf) -> Result<PathBuf, Error> {
    file.parent().map_or(Ok(()), create).map(|()| file)
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(windows)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};
    if target.is_dir() { symlink_dir(target, link) } else { symlink_file(target, link) }
}

/// Removes a folder when it is dropped.
pub struct Temporary<'a>(pub &'a Path);

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        let _ = remove(self.0);
    }
}
