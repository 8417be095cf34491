//! Step 6: saving the files that tools return for the user. Each is saved and recorded as soon as
//! its tool has ended, so that a later crash cannot lose it.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared, ready};
use parking_lot::Mutex;
use tackroom_plugin_api::Media;
use tokio::runtime::Handle;

use super::journal::Journal;
use crate::store::media::save_file;
use crate::types::{Error, ErrorCode};

/// Resolves when some files and all before them are in the journal, with the first failure.
pub(super) type Saving = Shared<BoxFuture<'static, Result<(), Error>>>;

/// The files of one attempt.
pub(super) struct Delivery {
    folder: PathBuf,
    journal: Arc<dyn Journal>,
    /// A native tool's result arrives on a thread of the plugin's.
    runtime: Handle,
    latest: Mutex<Saving>,
}

impl Delivery {
    pub(super) fn new(folder: PathBuf, journal: Arc<dyn Journal>) -> Self {
        let latest = Mutex::new(ready(Ok(())).boxed().shared());
        Self { folder, journal, runtime: Handle::current(), latest }
    }

    /// Saves the files after those that came before, whether or not the result is awaited.
    pub(super) fn save(&self, files: Vec<Media>) -> Saving {
        let mut latest = self.latest.lock();
        let (earlier, folder, journal) =
            (latest.clone(), self.folder.clone(), Arc::clone(&self.journal));
        let saving = self.runtime.spawn(async move {
            let earlier = earlier.await;
            for file in files {
                let (folder, content) = (folder.clone(), Arc::clone(&file.data));
                let saved = tokio::task::spawn_blocking(move || {
                    save_file(&folder, &file).map_err(|error| {
                        format!("cannot save the tools' files in {}: {error}", folder.display())
                    })
                });
                let saved = saved.await.map_err(|error| error.to_string()).flatten();
                let saved = saved.map_err(|why| Error::new(ErrorCode::DeliveryFailure, why))?;
                journal.deliver(saved, &content).await?;
            }
            journal.commit().await.and(earlier)
        });
        let lost = |error| Err(Error::new(ErrorCode::HostFailure, error));
        *latest = saving.map(move |saved| saved.unwrap_or_else(lost)).boxed().shared();
        latest.clone()
    }

    /// Waits for all the files.
    pub(super) fn finish(&self) -> Saving {
        self.latest.lock().clone()
    }
}
