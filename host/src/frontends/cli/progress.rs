//! Progress on standard error: a bar on a terminal, and otherwise a line for each tenth.

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use super::terminal;
use crate::admin::DownloadProgress;

/// Shows activities one after another.
pub(super) struct Meter {
    bar: ProgressBar,
    /// The activity and the tenth of it that were last shown.
    shown: Option<(String, u64)>,
}

impl Meter {
    /// `counter` is the end of the bar's template.
    pub(super) fn new(counter: &str) -> Self {
        let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counter}"));
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear),
            shown: None,
        }
    }

    /// `line` gets the percentage, and gives what is printed in place of the bar.
    pub(super) fn show(
        &mut self,
        activity: &str,
        done: u64,
        total: u64,
        line: impl FnOnce(u64) -> String,
    ) {
        let percent = (done * 100).checked_div(total).unwrap_or(100);
        if self
            .shown
            .as_ref()
            .is_none_or(|(shown, tenth)| shown != activity || *tenth != percent / 10)
        {
            self.shown = Some((activity.to_owned(), percent / 10));
            if self.bar.is_hidden() {
                terminal::note(line(percent));
            }
            self.bar.set_message(terminal::flat(activity));
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
    }
}

/// Shows each download that it is told of.
pub(super) fn download_meter() -> impl Fn(DownloadProgress<'_>) + Send + Sync {
    let current = Mutex::new(None);
    move |DownloadProgress { file, done, total, .. }| {
        let activity = format!("Downloading {}", file.rsplit('/').next().unwrap_or(file));
        let line = |percent| match total {
            Some(total) => format!("{activity}: {percent}% of {}", HumanBytes(total)),
            None => activity.clone(),
        };
        let mut current = current.lock();
        let meter = current.get_or_insert_with(|| Meter::new("{bytes}"));
        meter.show(&activity, done, total.unwrap_or(0), line);
        current.take_if(|_| total == Some(done));
    }
}
