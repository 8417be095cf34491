//! `tackroom store`.

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};

use super::output::Output;
use super::terminal;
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
    let mut meter = Meter::new();
    let copied = host.copy_store(&to, |progress| meter.show(progress)).await;
    meter.bar.finish_and_clear();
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

/// Shows progress on standard error: a bar on a terminal, and otherwise a line for each tenth.
struct Meter {
    bar: ProgressBar,
    /// The stage and the tenth of it that were last shown.
    shown: Option<(CopyStage, u64)>,
}

impl Meter {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} rows");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::no_length().with_style(style), shown: None }
    }

    fn show(&mut self, CopyProgress { stage, done, total, .. }: CopyProgress) {
        let percent = (done * 100).checked_div(total).unwrap_or(100);
        if self.shown.replace((stage, percent / 10)) != self.shown {
            let activity = match stage {
                CopyStage::Writing => "Copying",
                CopyStage::Verifying => "Verifying",
                CopyStage::Committing => "Committing",
            };
            if !self.bar.is_hidden() {
                self.bar.set_message(activity);
                self.bar.set_length(total);
            } else if stage == CopyStage::Committing {
                terminal::note(activity);
            } else {
                terminal::note(format_args!("{activity}: {percent}% of {total} rows"));
            }
        }
        self.bar.set_position(done);
    }
}
