//! Reads from an agent's log what it does not say over ACP: failed model requests, and usage.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Seek as _, SeekFrom};
use std::path::{Path, PathBuf};

use regex::bytes::Regex;
use tackroom_plugin_api::{Failure, Usage};

use crate::error::quote;
use crate::profile::LogFormat;

pub struct Log {
    files: String,
    failure: Regex,
    usage: Option<Regex>,
    /// How much of each file has been read.
    offsets: HashMap<PathBuf, u64>,
}

#[derive(Debug, PartialEq)]
pub enum Entry {
    Failure(String),
    Usage(Usage),
}

impl Log {
    /// Starts at the end of what earlier processes have written.
    pub fn new(format: &LogFormat, folder: &Path) -> Result<Self, Failure> {
        let compile = |pattern: &String| Regex::new(pattern).map_err(Failure::harness);
        let mut log = Self {
            files: format!("{}/{}", glob::Pattern::escape(&folder.to_string_lossy()), format.files),
            failure: compile(&format.failure)?,
            usage: format.usage.as_ref().map(compile).transpose()?,
            offsets: HashMap::new(),
        };
        let ends = log.files().filter_map(|file| Some((file.clone(), file.metadata().ok()?.len())));
        log.offsets = ends.collect();
        Ok(log)
    }

    pub fn has_usage(&self) -> bool {
        self.usage.is_some()
    }

    /// The entries that are new since the last call. A log that cannot be read has none.
    pub fn read(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for file in self.files() {
            let mut offset = self.offsets.get(&file).copied().unwrap_or_default();
            let _ = self.read_file(&file, &mut offset, &mut entries);
            self.offsets.insert(file, offset);
        }
        entries
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        glob::glob(&self.files).into_iter().flatten().flatten()
    }

    fn read_file(&self, file: &Path, offset: &mut u64, entries: &mut Vec<Entry>) -> io::Result<()> {
        let mut reader = BufReader::new(File::open(file)?);
        reader.seek(SeekFrom::Start(*offset))?;
        let mut line = Vec::new();
        // A line without its end is still being written.
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            *offset += line.len() as u64;
            entries.extend(self.entry(&line));
            line.clear();
        }
        Ok(())
    }

    fn entry(&self, line: &[u8]) -> Option<Entry> {
        if let Some(found) = self.failure.captures(line) {
            let message: String = serde_json::from_slice(found.get(1)?.as_bytes()).ok()?;
            return Some(Entry::Failure(quote(&message)));
        }
        let found = self.usage.as_ref()?.captures(line)?;
        let [input, output, read, written] = ["input", "output", "read", "written"].map(|name| {
            let digits = found.name(name).and_then(|it| str::from_utf8(it.as_bytes()).ok());
            digits.and_then(|it| it.parse::<u32>().ok()).map_or(0, u64::from)
        });
        Some(Entry::Usage(Usage {
            input_tokens: input + read + written,
            cached_input_tokens: read,
            cache_write_tokens: written,
            output_tokens: output,
            reasoning_tokens: 0,
        }))
    }
}
