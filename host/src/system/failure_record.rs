//! Remembers for a while that a program hung or crashed, so that nobody waits for it again at once.
//!
//! A record is a file, because each `tackroom run` is a new process. A record that is missing or
//! torn only costs another try, so errors of the file system are ignored. A record that cannot be
//! written, for example on a full disk, is kept in memory.

use std::fs;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::home::create_private_dir;

/// Every record expires after this time at the latest. The cause of a failure may lie outside the
/// program's own files, and may have gone away.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(10 * 60);
/// Each further failure in a row makes the pause this many times as long.
const PAUSE_FACTOR: u32 = 4;

/// The recent failures of one program. `R` is the reason for the last of them.
#[derive(Clone)]
pub(crate) struct FailureRecord<R> {
    file: PathBuf,
    unwritten: Arc<Mutex<Option<Stored>>>,
    reason: PhantomData<R>,
}

/// An entry's JSON, and when it was stored.
type Stored = (Vec<u8>, SystemTime);

#[derive(Serialize, Deserialize)]
struct Entry<R> {
    /// How many failures there have been in a row.
    count: u32,
    /// How long after it was stored the entry expires.
    pause: Duration,
    reason: R,
}

impl<R: Serialize + DeserializeOwned> FailureRecord<R> {
    pub(crate) fn new(file: PathBuf) -> Self {
        Self { file, unwritten: Arc::default(), reason: PhantomData }
    }

    /// Fails with the last reason while its pause lasts. Otherwise it returns how many failures
    /// there have been in a row.
    pub(crate) fn check(&self) -> Result<u32, R> {
        let Some((entry, stored_at)) = self.read() else { return Ok(0) };
        // A file from the future has no age, and counts as expired.
        if stored_at.elapsed().is_ok_and(|age| age < entry.pause.min(MAX_PAUSE)) {
            return Err(entry.reason);
        }
        Ok(entry.count)
    }

    /// Records a failure. `earlier` is what [`check`](Self::check) returned before the try, so
    /// that processes which fail at the same time count as one failure.
    pub(crate) fn record(&self, earlier: u32, first_pause: Duration, reason: R) {
        let pause = first_pause.saturating_mul(PAUSE_FACTOR.saturating_pow(earlier));
        self.write(&Entry { count: earlier.saturating_add(1), pause, reason });
    }

    /// Starts a new pause for the last failure, without counting another.
    pub(crate) fn renew(&self, pause: Duration) {
        if let Some((entry, _)) = self.read() {
            self.write(&Entry { pause, ..entry });
        }
    }

    pub(crate) fn clear(&self) {
        self.unwritten.lock().take();
        let _ = fs::remove_file(&self.file);
    }

    fn read(&self) -> Option<(Entry<R>, SystemTime)> {
        let on_disk =
            || Some((fs::read(&self.file).ok()?, self.file.metadata().ok()?.modified().ok()?));
        let unwritten = self.unwritten.lock().clone();
        let (json, stored_at) = unwritten.or_else(on_disk)?;
        Some((serde_json::from_slice(&json).ok()?, stored_at))
    }

    fn write(&self, entry: &Entry<R>) {
        if let (Some(folder), Ok(json)) = (self.file.parent(), serde_json::to_vec(entry)) {
            let written = create_private_dir(folder).and_then(|()| fs::write(&self.file, &json));
            *self.unwritten.lock() = written.is_err().then(|| (json, SystemTime::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn dated(record: &FailureRecord<u8>, time: SystemTime) -> Result<u32, u8> {
        fs::File::options().write(true).open(&record.file).unwrap().set_modified(time).unwrap();
        record.check()
    }

    #[test]
    fn the_pause_grows_with_each_failure_in_a_row_and_always_ends() {
        let folder = tempfile::tempdir().unwrap();
        let record = FailureRecord::new(folder.path().join("new/record"));
        for (earlier, pause) in [(0, 2 * MINUTE), (1, 8 * MINUTE), (2, MAX_PAUSE), (99, MAX_PAUSE)]
        {
            record.record(earlier, 2 * MINUTE, 7);
            assert_eq!(dated(&record, SystemTime::now() - pause + MINUTE), Err(7));
            assert_eq!(dated(&record, SystemTime::now() - pause), Ok(earlier + 1));
        }
        record.clear();
        assert_eq!(record.check(), Ok(0));
    }

    #[test]
    fn a_record_that_cannot_be_written_holds_in_this_process() {
        let no_folder = tempfile::NamedTempFile::new().unwrap();
        let record = FailureRecord::new(no_folder.path().join("record"));
        record.record(0, MAX_PAUSE, 7);
        assert_eq!(record.check(), Err(7));
        record.clear();
        assert_eq!(record.check(), Ok(0));
    }

    #[test]
    fn a_record_from_the_future_or_a_torn_one_holds_nobody_up() {
        let folder = tempfile::tempdir().unwrap();
        let record = FailureRecord::new(folder.path().join("record"));
        record.record(0, MAX_PAUSE, 7);
        assert_eq!(dated(&record, SystemTime::now() + MAX_PAUSE), Ok(1));
        fs::write(&record.file, "{").unwrap();
        assert_eq!(record.check(), Ok(0));
    }
}
