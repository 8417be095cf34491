//! Moving the SQLite store to a PostgreSQL database.

use std::path::Path;

use super::Host;
use crate::config::{DatabaseUrl, process_env};
use crate::store::postgres::copy::{self, CopyProgress, StoreCopy};
use crate::types::Error;

impl Host {
    /// Copies the home's SQLite store and its delivered files into the unused PostgreSQL database at
    /// `url`, whatever `store.url` says. `PGPASSWORD` has the password if the URL does not.
    ///
    /// The database gets either everything, verified, or nothing. It fails while any host has the
    /// SQLite store open, this one included. `progress` is called often and must not block.
    pub async fn copy_store(
        &self,
        url: &str,
        progress: impl FnMut(CopyProgress) + Send,
    ) -> Result<StoreCopy, Error> {
        let url = DatabaseUrl::parse(url, Path::new(""), &process_env)
            .map_err(|bad| Error::usage(format_args!("cannot copy to this URL: {bad}")))?;
        let setup = self.setup();
        copy::copy(&setup.home, &url, progress).await?.ok_or_else(|| {
            let home = setup.home.root().display();
            Error::usage(format_args!(
                "{home} has no SQLite store to copy; set TACKROOM_HOME to the server's home"
            ))
        })
    }
}
