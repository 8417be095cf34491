//! What Linux says about a process.

use std::fs;

/// In KiB.
pub struct Memory {
    pub resident: u64,
    /// The resident memory, with each shared page divided among its users.
    pub proportional: u64,
    /// What no other process shares.
    pub private: u64,
}

pub fn memory(process: u32) -> Memory {
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap();
    let sum = |prefix: &str| {
        let lines = rollup.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
    };
    Memory { resident: sum("Rss:"), proportional: sum("Pss:"), private: sum("Private_") }
}

/// A process and all its descendants.
pub fn family(process: u32) -> Vec<u32> {
    std::iter::once(process).chain(children(process).into_iter().flat_map(family)).collect()
}

pub fn children(process: u32) -> Vec<u32> {
    let is_child = |id: &u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        status.lines().any(|line| line == format!("PPid:\t{process}"))
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}
