//! Passes what the user types during a turn on to that turn.

use futures_util::future::{BoxFuture, pending};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt as _, StreamExt as _};
use tokio::time::{Interval, MissedTickBehavior};

use super::console::{Keys, POLL};
use super::terminal;
use super::typeahead::Typeahead;
use crate::{Error, TurnControl};

pub(super) struct Steering<'a> {
    pub typed: &'a mut Typeahead,
    control: TurnControl,
    /// It is `None` while a prompt has the keyboard.
    keys: Option<Keys>,
    poll: Interval,
    offers: FuturesOrdered<BoxFuture<'static, (String, Result<(), Error>)>>,
}

impl<'a> Steering<'a> {
    pub(super) fn new(typed: &'a mut Typeahead, control: TurnControl) -> Self {
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { typed, control, keys: Keys::new().ok(), poll, offers: FuturesOrdered::new() }
    }

    /// Takes the keyboard, or leaves it to a prompt.
    pub(super) fn listen(&mut self, is_wanted: bool) {
        self.keys = None;
        self.keys = is_wanted.then(Keys::new).and_then(Result::ok);
    }

    /// Resolves when the draft has changed or there are lines to show. It is cancel-safe.
    pub(super) async fn next(&mut self) -> Vec<String> {
        let Some(keys) = &mut self.keys else { return pending().await };
        let pressed = loop {
            tokio::select! {
                Some(offer) = self.offers.next() => return vec![self.settle(offer)],
                _ = self.poll.tick() => match keys.take() {
                    pressed if pressed.is_empty() => {}
                    pressed => break pressed,
                },
            }
        };
        self.typed.press(&pressed).into_iter().flat_map(|line| self.offer(line)).collect()
    }

    /// Gives the remaining lines to show, once the turn has ended.
    pub(super) async fn finish(mut self) -> Vec<String> {
        let offers: Vec<_> = std::mem::take(&mut self.offers).collect().await;
        offers.into_iter().map(|offer| self.settle(offer)).collect()
    }

    /// A command waits for the end of the turn, and so does all that follows it.
    fn offer(&mut self, line: String) -> Option<String> {
        if super::chat::is_command(&line) || !self.typed.queued.is_empty() {
            return Some(self.queue(line, "this waits for the end of the turn"));
        }
        let control = self.control.clone();
        let offer = async move {
            let taken = control.steer(super::chat::message(&line)).await;
            (line, taken)
        };
        self.offers.push_back(offer.boxed());
        None
    }

    fn settle(&mut self, (line, taken): (String, Result<(), Error>)) -> String {
        match taken {
            Ok(()) => format!("[steering: {}]", terminal::one_line(&line, 200)),
            Err(why) => self.queue(line, &format!("this will be the next message, because {why}")),
        }
    }

    fn queue(&mut self, line: String, why: &str) -> String {
        let shown = format!("[{why}: {}]", terminal::one_line(&line, 80));
        self.typed.queued.push_back(line);
        shown
    }
}
