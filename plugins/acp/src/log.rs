//! Reads from an agent's log what it does not say over ACP: failed requests, usage and plans.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Seek as _, SeekFrom};
use std::path::{Path, PathBuf};

use regex::bytes::Regex;
use serde_json::Value;
use tackroom_plugin_api::{Failure, Usage};

use crate::error::quote;
use crate::profile::LogFormat;

pub struct Log {
    files: String,
    failure: Option<Regex>,
    end: Option<Regex>,
    usage: Option<Regex>,
    plan: Option<Regex>,
    /// An agent may log one plan several times.
    last_plan: Value,
    /// How much of each file has been read.
    offsets: HashMap<PathBuf, u64>,
}

#[derive(Debug, PartialEq)]
pub enum Entry {
    Failure(String),
    End,
    Usage(Usage),
    /// The steps.
    Plan(Value),
}

impl Log {
    /// Starts at the end of what earlier processes have written.
    pub fn new(format: &LogFormat, folder: &Path) -> Result<Self, Failure> {
        let compile = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(Failure::harness)
        };
        let mut log = Self {
            files: format!("{}/{}", glob::Pattern::escape(&folder.to_string_lossy()), format.files),
            failure: compile(&format.failure)?,
            end: compile(&format.end)?,
            usage: compile(&format.usage)?,
            plan: compile(&format.plan)?,
            last_plan: Value::Null,
            offsets: HashMap::new(),
        };
        let ends = log.files().filter_map(|file| Some((file.clone(), file.metadata().ok()?.len())));
        log.offsets = ends.collect();
        Ok(log)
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

    fn read_file(
        &mut self,
        file: &Path,
        offset: &mut u64,
        entries: &mut Vec<Entry>,
    ) -> io::Result<()> {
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

    pub fn entry(&mut self, line: &[u8]) -> Option<Entry> {
        let json = |pattern: &Option<Regex>| -> Option<Value> {
            serde_json::from_slice(pattern.as_ref()?.captures(line)?.get(1)?.as_bytes()).ok()
        };
        if let Some(Value::String(message)) = json(&self.failure) {
            return Some(Entry::Failure(quote(&message)));
        }
        if let Some(steps) = json(&self.plan).filter(|steps| *steps != self.last_plan) {
            self.last_plan = steps.clone();
            return Some(Entry::Plan(steps));
        }
        if self.end.as_ref().is_some_and(|end| end.is_match(line)) {
            return Some(Entry::End);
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
