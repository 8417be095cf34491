//! Passes what the user types during a turn on to that turn.

use futures_util::future::{BoxFuture, OptionFuture, pending};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt as _, StreamExt as _};
use tokio::time::{Interval, MissedTickBehavior};

use super::console::{Keys, POLL};
use super::terminal;
use super::typeahead::Typeahead;
use crate::{Error, TurnControl};

type Offer = (String, Option<Result<(), Error>>);

pub(super) struct Steering<'a> {
    pub typed: &'a mut Typeahead,
    control: TurnControl,
    /// It is `None` while a prompt has the keyboard.
    keys: Option<Keys>,
    poll: Interval,
    /// The lines on their way to the turn, in order. A line without a result was never offered.
    offers: FuturesOrdered<BoxFuture<'static, Offer>>,
    /// Whether a command has been typed. It waits for the end of the turn, as do all later lines.
    has_command: bool,
}

impl<'a> Steering<'a> {
    pub(super) fn new(typed: &'a mut Typeahead, control: TurnControl) -> Self {
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let has_command = !typed.queued.is_empty();
        Self {
            has_command,
            typed,
            control,
            keys: Keys::new().ok(),
            poll,
            offers: FuturesOrdered::new(),
        }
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
        self.typed.press(&pressed).into_iter().for_each(|line| self.offer(line));
        Vec::new()
    }

    /// Gives the remaining lines to show, once the turn has ended.
    pub(super) async fn finish(mut self) -> Vec<String> {
        let offers: Vec<_> = std::mem::take(&mut self.offers).collect().await;
        offers.into_iter().map(|offer| self.settle(offer)).collect()
    }

    fn offer(&mut self, line: String) {
        self.has_command |= super::chat::is_command(&line);
        let control = (!self.has_command).then(|| self.control.clone());
        let offer = async move {
            let steer = control.as_ref().map(|control| control.steer(super::chat::message(&line)));
            let taken = OptionFuture::from(steer).await;
            (line, taken)
        };
        self.offers.push_back(offer.boxed());
    }

    fn settle(&mut self, (line, taken): Offer) -> String {
        let fate = match taken {
            Some(Ok(())) => return format!("[steering: {}]", terminal::one_line(&line, 200)),
            Some(Err(why)) => format!("this will be the next message, because {why}"),
            None => "this waits for the end of the turn".to_owned(),
        };
        let shown = format!("[{fate}: {}]", terminal::one_line(&line, 80));
        self.typed.queued.push_back(line);
        shown
    }
}
