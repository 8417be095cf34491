//! Turning the SQLite store and the home's files into the database's rows. All of it blocks.

use std::fs::DirEntry;
use std::ops::ControlFlow;
use std::path::Path;

use postgres_types::Type;
use rusqlite::Row;
use tackroom_plugin_api::Role;

use super::cell::Cell;
use super::tables::{Rows, Table};
use crate::store::encoding::decode;
use crate::store::postgres::arguments::NewEntry;
use crate::store::postgres::machine;
use crate::store::postgres::rows::{Columns as _, signed, to_json, without_nul};
use crate::store::sqlite::delivered;
use crate::store::sqlite::export::Export;
use crate::store::{Result, StoreError};
use crate::system::home::Home;
use crate::system::workspace_files;
use crate::types::{Entry, NumberedEntry, SessionKey, WorkspaceFiles};

/// A column of the database, by its name and its type.
pub(super) type Column = (String, Type);
/// The cells that the query's row does not have as they are, by the names of their columns.
type Derived = Vec<(&'static str, Cell)>;

pub(super) struct Source {
    pub store: Export,
    home: Home,
    machine: String,
}

impl Source {
    /// It gives `None` if nothing was ever stored.
    pub(super) fn open(home: Home) -> Result<Option<Self>> {
        let Some(store) = Export::open(&home)? else { return Ok(None) };
        Ok(Some(Self { store, machine: machine::name(&home)?, home }))
    }

    /// How many rows the table will get at most.
    pub(super) fn count(&self, table: &Table) -> Result<u64> {
        if table.rows != Rows::Files {
            return self.store.count(table.query);
        }
        let mut count = 0;
        let counted = self.store.each(table.query, [], |session| {
            count += self.files(&self.checked(session.key())?)?.len() as u64;
            Ok(ControlFlow::Continue(()))
        });
        counted.map(|_| count)
    }

    /// Hands the table's rows to `send`, until that breaks off.
    pub(super) fn read(
        &self,
        table: &Table,
        columns: &[Column],
        mut send: impl FnMut(Vec<Cell>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        self.store.each(table.query, [], |row| {
            let mut send = |derived| self.checked(self.cells(row, columns, derived)).map(&mut send);
            match table.rows {
                Rows::Same => send(Vec::new()),
                Rows::Sessions => send(self.session(row)?),
                Rows::Entries => send(self.entry(row)?),
                Rows::Files => {
                    for file in self.files(&self.checked(row.key())?)? {
                        if file_cells(&file)?
                            .map(&mut send)
                            .transpose()?
                            .is_some_and(|it| it.is_break())
                        {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                    Ok(ControlFlow::Continue(()))
                }
            }
        })
    }

    fn checked<T>(&self, read: rusqlite::Result<T>) -> Result<T> {
        read.map_err(|error| self.store.error(error))
    }

    fn cells(
        &self,
        row: &Row,
        columns: &[Column],
        mut derived: Derived,
    ) -> rusqlite::Result<Vec<Cell>> {
        let cell = |(name, kind): &Column| match derived.iter().position(|(it, _)| it == name) {
            Some(index) => Ok(derived.swap_remove(index).1),
            None if name == "machine" => Ok(Cell::Text(self.machine.clone())),
            None if name == "machines" => Ok(Cell::Texts(vec![self.machine.clone()])),
            None => same_cell(row, name, kind),
        };
        columns.iter().map(cell).collect()
    }

    fn files(&self, key: &SessionKey) -> Result<Vec<DirEntry>> {
        delivered::list(&self.home, key)
            .map_err(|error| StoreError::failure(&self.home.session_media(key), error))
    }

    fn entry(&self, row: &Row) -> Result<Derived> {
        let id = self.checked(row.number("id"))?;
        let images = match self.checked(row.number("images"))? {
            0 => Vec::new(),
            _ => self.checked(self.store.images(signed(id)))?,
        };
        let (data, text) = (self.checked(lossy(row, "data"))?, self.checked(lossy(row, "text"))?);
        let mut cells = vec![
            ("data", Cell::Text(without_nul(&data))),
            ("text", Cell::Bytes(text.clone().into_bytes())),
            ("image_types", Cell::Texts(images.iter().map(|it| without_nul(&it.mime)).collect())),
            ("image_data", Cell::Blobs(images.iter().map(|it| it.data.to_vec()).collect())),
        ];
        let numbered = |entry| NumberedEntry { event: 0, first_text_event: 0, entry };
        let (tokens, only_for, through) = match decode(id, &data, text, images).map(numbered) {
            Some(numbered) => {
                let NewEntry { tokens, only_for, through, .. } = NewEntry::new(numbered)?;
                (tokens, only_for, through)
            }
            None => {
                // A summary that cannot be read must not hide the summary before it.
                if self.checked(row.optional_text("kind"))? == Some("summary") {
                    cells.push(("kind", Cell::Text("other".into())));
                }
                (0, None, None)
            }
        };
        cells.extend([
            ("tokens", Cell::Number(tokens)),
            ("only_for", Cell::or_null(only_for, Cell::Text)),
            ("through", Cell::or_null(through, Cell::Number)),
        ]);
        Ok(cells)
    }

    fn session(&self, row: &Row) -> Result<Derived> {
        let key = self.checked(row.key())?;
        let own_folder = self.home.workspaces().join(key.file_name());
        let files = self.workspace_files(row, &own_folder)?;
        // Deleting the session on another machine must reach this folder.
        let is_here = own_folder.exists();
        Ok(vec![
            (
                "workspace_files",
                Cell::or_null(files.as_ref().map(to_json).transpose()?, Cell::Text),
            ),
            ("machines", Cell::Texts(Vec::from_iter(is_here.then(|| self.machine.clone())))),
        ])
    }

    /// What the session's last turn would have recorded of its workspace in a shared store.
    fn workspace_files(&self, session: &Row, own_folder: &Path) -> Result<Option<WorkspaceFiles>> {
        if self.checked(session.number("turns"))? == 0 {
            return Ok(None);
        }
        let (folder, is_own) = match self
            .checked(session.optional_text("workspace"))?
            .map(Path::new)
        {
            // The home may have been moved since the turn.
            Some(last) if last.file_name() == own_folder.file_name() => (own_folder.into(), true),
            Some(last) => (last.into(), false),
            // Version 1 recorded no workspace, and served every session in this one.
            None => (self.home.shared_workspace(), false),
        };
        let folder = dunce::canonicalize(&folder).unwrap_or(folder);
        let files = workspace_files::look(self.machine.clone(), &folder);
        Ok(match files.filter(|files| !files.names.is_empty()) {
            Some(files) if is_own || self.has_used_tools(session)? => Some(files),
            _ => None,
        })
    }

    /// Whether any tool has run since the session's last reset.
    fn has_used_tools(&self, session: &Row) -> Result<bool> {
        let sql = "SELECT e.id, data, after_entry IS NULL AS is_from_version_1
                   FROM entries e CROSS JOIN turns t ON t.id = turn
                   WHERE e.session = ? AND e.generation = ?";
        let number = |column| self.checked(session.number(column)).map(signed);
        let found = self.store.each(sql, (number("id")?, number("generation")?), |row| {
            let (id, data) = (self.checked(row.number("id"))?, self.checked(lossy(row, "data"))?);
            let is_tool = match decode(id, &data, String::new(), Vec::new()) {
                // Version 1 did not record where a message came from.
                Some(Entry::Message(entry)) if self.checked(row.flag("is_from_version_1"))? => {
                    entry.message.role == Role::Tool
                }
                entry => entry.is_some_and(|entry| entry.concerns_tool()),
            };
            Ok(if is_tool { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        });
        Ok(found?.is_break())
    }
}

fn file_cells(file: &DirEntry) -> Result<Option<Derived>> {
    let content =
        delivered::read(file).map_err(|error| StoreError::failure(&file.path(), error))?;
    let name = Cell::Text(file.file_name().to_string_lossy().into_owned());
    Ok(content.map(|content| vec![("name", name), ("content", Cell::Bytes(content))]))
}

/// The value of the SQLite column with this name, as a column of the type `kind` holds it.
fn same_cell(row: &Row, name: &str, kind: &Type) -> rusqlite::Result<Cell> {
    Ok(match *kind {
        Type::BOOL => Cell::Flag(row.flag(name)?),
        Type::INT4 | Type::INT8 => Cell::or_null(row.get(name)?, Cell::Number),
        Type::FLOAT8 => Cell::Real(row.real(name)?),
        Type::BYTEA => Cell::or_null(row.get(name)?, Cell::Bytes),
        Type::TIMESTAMPTZ => Cell::or_null(row.optional_time(name)?, Cell::Time),
        Type::DATE => Cell::Day(row.text(name)?.parse().map_err(|it| Row::invalid(name, it))?),
        Type::JSONB => Cell::Limits(row.text(name)?),
        _ => Cell::or_null(row.optional_text(name)?.map(without_nul), Cell::Text),
    })
}

/// A damaged entry must not keep the rest of the store from being copied.
fn lossy(row: &Row, column: &str) -> rusqlite::Result<String> {
    Ok(String::from_utf8_lossy(row.get_ref(column)?.as_bytes()?).into_owned())
}
