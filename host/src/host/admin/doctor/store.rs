//! Whether sessions can be read and stored.

use std::path::Path;

use super::{Finding, Severity};
use crate::config::{DatabaseUrl, key_path};
use crate::host::Host;
use crate::store::postgres::inspect::{Inspection, inspect};
use crate::store::sqlite::export::sessions_left;

pub(super) async fn examine(host: &Host) -> Vec<Finding> {
    match &host.setup().config().store.database {
        Some(url) => database(host, url).await,
        None => Vec::from_iter(sqlite(host).await),
    }
}

async fn database(host: &Host, url: &DatabaseUrl) -> Vec<Finding> {
    let (setup, key) = (host.setup(), key_path!("store", "url"));
    let inspected = async {
        let inspection = inspect(&setup.home, url).await?;
        match host.store().shared() {
            Some(store) => store.check().await.map(|()| inspection),
            None => Ok(inspection),
        }
    };
    let Inspection { schema_version, has_sessions, awaited_machines } = match inspected.await {
        Ok(inspection) => inspection,
        Err(error) => {
            let remedy =
                "Check that the database runs, and that `store.url` and its password are right";
            let finding = Finding::new(Severity::Error, error.code(), &error, remedy);
            return vec![finding.at_key(&setup, &key)];
        }
    };
    let store = host.store();
    let machine = store.shared().map(|store| format!(". This machine is {}", store.machine()));
    let message = format!(
        "sessions are kept in the PostgreSQL database {}, which answers and has version \
         {schema_version} of the schema{}",
        url.place(),
        machine.unwrap_or_default()
    );
    let reachable = Finding::new(Severity::Info, "database", message, "Nothing");
    let mut findings = vec![reachable.at_key(&setup, &key)];
    findings.extend(waiting_cleanups(&awaited_machines));
    // A file that cannot be read is no store that anybody could miss.
    if let Ok(Some((file, sessions))) = setup.blocking(|setup| sessions_left(&setup.home)).await {
        findings.push(leftover(sessions, has_sessions).at_file(Some(&file)));
    }
    findings
}

fn waiting_cleanups(machines: &[(String, u64)]) -> Option<Finding> {
    let listed = Vec::from_iter(machines.iter().map(|(name, count)| format!("{name} ({count})")));
    let message = format!(
        "other machines have yet to remove native threads or files of deleted or reset sessions: {}",
        listed.join(", ")
    );
    let remedy = "Run `tackroom serve` on each of them, with the same home. If a machine is gone \
                  for good, forget it as docs/reference/postgres.md shows under \"Deleting\"";
    (!listed.is_empty()).then(|| Finding::new(Severity::Info, "cleanups_waiting", message, remedy))
}

/// A database without sessions has certainly not been given those of the SQLite store.
fn leftover(sessions: u64, database_has_sessions: bool) -> Finding {
    let message = format!(
        "the home has a SQLite store (sessions: {sessions}), which is not used while `store.url` \
         is set, and which deletes do not reach"
    );
    let (severity, remedy) = match database_has_sessions {
        true => {
            (Severity::Info, "Delete it and `search.db` beside it when you no longer need them")
        }
        false => {
            (Severity::Warning, "Move it over with `tackroom store copy --to URL`, or delete it")
        }
    };
    Finding::new(severity, "unused_sqlite_store", message, remedy)
}

async fn sqlite(host: &Host) -> Option<Finding> {
    let folder = host.setup().home.sessions();
    let read = async { host.sessions()?.list(1, None).await };
    let remedy = "Repair the store or its folder, or use another TACKROOM_HOME";
    if let Err(error) = read.await {
        return Some(
            Finding::new(Severity::Error, error.code(), &error, remedy).at_file(Some(&folder)),
        );
    }
    // What does not exist yet is created in the nearest folder that does.
    let needed = [folder.join("sessions.db"), folder.join("locks")];
    let nearest = needed.iter().filter_map(|path| path.ancestors().find(|path| path.exists()));
    let unwritable =
        nearest.chain(folder.exists().then_some(&*folder)).find(|path| !is_writable(path))?;
    let message =
        format!("turns cannot be stored, because {} is not writable", unwritable.display());
    Some(Finding::new(Severity::Error, "store_failure", message, remedy).at_file(Some(unwritable)))
}

/// Checks without opening the file, because closing a database file would drop this process's locks
/// on it.
fn is_writable(path: &Path) -> bool {
    #[cfg(unix)]
    return rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    #[cfg(not(unix))]
    return path.metadata().is_ok_and(|file| file.is_dir() || !file.permissions().readonly());
}
