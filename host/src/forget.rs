//! Resets and deletes sessions, in the store and in every harness.

use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::join_all;
use serde_json::Value;
use tackroom_plugin_api::{Failure, Reset};

use crate::delivery::media_folder;
use crate::registry::HarnessEntry;
use crate::sessions::SessionKey;
use crate::{Error, Host};

/// How long a harness has to forget a session.
const RESET_LIMIT: Duration = Duration::from_secs(10);

/// The store goes first: once its bindings are gone the next turn starts clean, whatever a
/// harness makes of its part.
pub(crate) async fn forget(host: &Host, key: &SessionKey, delete: bool) -> Result<(), Error> {
    let (store, setup) = (host.sessions()?, host.setup());
    let mut bindings = if delete { store.delete(key).await } else { store.reset(key).await }?;
    let registry = setup.registry(None).await;
    join_all(registry.harnesses.iter().map(|entry| {
        tell(entry, key.as_str(), bindings.remove(&entry.info.id).unwrap_or_default().data, delete)
    }))
    .await;
    for harness in bindings.keys() {
        tracing::warn!(target: "sessions", harness, "the harness is not loaded, so its own copy of the session stays");
    }
    if !delete {
        return Ok(());
    }
    let folder = media_folder(&setup.home, key.as_str());
    match tokio::fs::remove_dir_all(&folder).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::other(
            "delivery_failure",
            format_args!(
                "the session is deleted, but its files in {} are not: {error}",
                folder.display()
            ),
        )),
        _ => Ok(()),
    }
}

/// Calls one harness's `reset`, and logs its failure.
pub(crate) async fn tell(entry: &HarnessEntry, session: &str, binding: Value, delete: bool) {
    let reset = Reset { session: session.to_owned(), binding, delete };
    let told = AssertUnwindSafe(entry.harness.reset(&reset)).catch_unwind();
    let failure = match tokio::time::timeout(RESET_LIMIT, told).await {
        Ok(Ok(Ok(()))) => return,
        Ok(Ok(Err(failure))) => failure,
        Ok(Err(panic)) => Failure::from_panic(&*panic),
        Err(_) => Failure::harness(format_args!("it took more than {RESET_LIMIT:?}")),
    };
    let (plugin, harness) = (&entry.plugin, &entry.info.id);
    tracing::warn!(target: "sessions", plugin, harness, "the harness could not forget the session: {failure}");
}
