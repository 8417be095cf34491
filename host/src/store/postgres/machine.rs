//! The name under which a machine's native threads and files are recorded.

use std::io::{self, Write as _};
use std::{fs, path::Path};

use crate::store::{Result, StoreError};
use crate::system::home::{Home, create_private_dir};

/// The host name, and an id that is kept in the home. Two homes on one computer count as two
/// machines, and so do two computers with copies of one home.
pub(super) fn name(home: &Home) -> Result<String> {
    let path = home.sessions().join("machine");
    let id = read_or_create(&path).map_err(|error| StoreError::failure(&path, error))?;
    Ok(format!("{}/{}", gethostname::gethostname().to_string_lossy(), id.trim()))
}

fn read_or_create(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let folder = path.parent().unwrap_or(path);
        create_private_dir(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{:08x}", uuid::Uuid::new_v4().as_fields().0)?;
        file.as_file().sync_data()?;
        // This fails if another process was quicker, whose id then holds.
        drop(file.persist_noclobber(path));
    }
    fs::read_to_string(path)
}
