//! A call's result after middleware, and what the model and a script each get of it.

use std::sync::atomic::{AtomicUsize, Ordering};

use tackroom_plugin_api::ToolResult;

use crate::tools::files::Reservation;
use crate::tools::shorten::{self, details_size, is_cut_notice};

/// The most text and details that a script gets from one call. Its engine holds a few copies.
const MAX_SCRIPT_RESULT: usize = 16 << 20;
/// The most that one script gets from all its calls. The host holds it until the engine takes it.
const MAX_SCRIPT_TOTAL: usize = 256 << 20;
/// `exec` cuts no output that is shorter than this, whatever its lines say.
const MIN_CUT_OUTPUT: usize = 1 << 20;

/// A result that has passed middleware and has not been cut to size.
pub struct Answer {
    pub(super) result: ToolResult,
    /// Whether the tool itself has already left out the middle of its output.
    pub(super) lacks_middle: bool,
    /// The most bytes that the model takes.
    pub(super) limit: usize,
    /// The share of the limit on memory that the result's files take.
    pub memory: Reservation,
    /// The text for the user, if the call was one of `message`.
    pub message: Option<String>,
}

impl Answer {
    /// The result for the model, the transcript and clients.
    pub fn into_shortened(mut self) -> ToolResult {
        shorten::shorten(&mut self.result, self.limit);
        self.result
    }

    /// That result, and the one for a script, which has got `received` bytes so far. A program
    /// cannot tell that text is missing, so it gets all of it or an error.
    pub fn into_shortened_and_whole(self, received: &AtomicUsize) -> (ToolResult, ToolResult) {
        let shortened = shorten::shortened(&self.result, self.limit);
        let size = self.result.text.len() + details_size(&self.result);
        let add = |bytes: usize| Some(bytes + size).filter(|&total| total <= MAX_SCRIPT_TOTAL);
        let problem = if self.lacks_middle {
            "the command printed more than is kept. Send its output to a file, and read that in \
             parts with `offset` and `limit`"
                .to_owned()
        } else if size > MAX_SCRIPT_RESULT {
            format!(
                "it has {size} bytes, and a script takes at most {} MiB at once. Ask for less, \
                 for example with `offset` and `limit`",
                MAX_SCRIPT_RESULT >> 20
            )
        } else if received.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            format!(
                "one script takes at most {} MiB of results. Do the rest in another script",
                MAX_SCRIPT_TOTAL >> 20
            )
        } else {
            return (shortened, self.result);
        };
        let error = format!("The call ran, but its result cannot be given whole: {problem}.");
        (shortened, ToolResult::error(error))
    }
}

/// Whether `exec` left out the middle of this output.
pub(super) fn lacks_middle(output: &str) -> bool {
    output.len() >= MIN_CUT_OUTPUT && output.lines().any(is_cut_notice)
}
