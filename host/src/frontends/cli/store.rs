//! `tackroom store`.

use std::process::ExitCode;

use super::output::Output;
use super::progress::Meter;
use crate::sessions::{CopyProgress, CopyStage, StoreCopy};
use crate::{Error, Host};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Copy the home's SQLite store into an empty PostgreSQL database; stop every server first
    Copy {
        /// The database, as postgres://user@host/name. PGPASSWORD may hold the password
        #[arg(long, value_name = "URL")]
        to: String,
    },
}

pub(super) async fn store(
    host: &Host,
    Command::Copy { to }: Command,
    output: &Output,
) -> Result<ExitCode, Error> {
    let mut meter = Meter::new("{human_pos}/{human_len} rows");
    let copied = host.copy_store(&to, |progress| show(&mut meter, progress)).await;
    drop(meter);
    output.result(&copied?, describe)
}

fn describe(StoreCopy { from, to, rows, .. }: &StoreCopy) -> String {
    let [sessions, turns, files, tokens] =
        ["sessions", "turns", "files", "tokens"].map(|table| rows.get(table).unwrap_or(&0));
    format!(
        "Copied the store to the database {to} and verified it (sessions: {sessions}, turns: \
         {turns}, delivered files: {files}, tokens: {tokens}).\n\
         Set `store.url` to that database in every host's configuration before you run Tackroom \
         again.\n\
         Workspaces are not copied. Other hosts need them on a shared mount.\n\
         The old store stays in {}. Later deletes do not reach it, so delete it and `search.db` \
         beside it when you no longer need them.\n",
        from.display()
    )
}

fn show(meter: &mut Meter, CopyProgress { stage, done, total, .. }: CopyProgress) {
    let activity = match stage {
        CopyStage::Writing => "Copying",
        CopyStage::Verifying => "Verifying",
        CopyStage::Committing => "Committing",
    };
    meter.show(activity, done, total, |percent| match stage {
        CopyStage::Committing => activity.to_owned(),
        _ => format!("{activity}: {percent}% of {total} rows"),
    });
}
