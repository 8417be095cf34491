//! Syncing a large file in steps while it is written.
//!
//! A turn's commit waits behind any sync that the disk has begun. One sync of a whole backup would
//! hold up every turn for as long as the disk needs to write it.

use std::fs::File;
use std::io::{self, Write};

const STEP_BYTES: u64 = 8 << 20;

/// A file that is being filled, through [`Write`] or through another handle.
pub(super) struct GrowingFile {
    file: File,
    synced_length: u64,
}

impl GrowingFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, synced_length: 0 }
    }

    /// Syncs the file if it has grown by a step since the last time.
    pub(super) fn sync_if_grown(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if length >= self.synced_length + STEP_BYTES {
            self.file.sync_data()?;
            self.synced_length = length;
        }
        Ok(())
    }
}

impl Write for GrowingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sync_if_grown()?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
