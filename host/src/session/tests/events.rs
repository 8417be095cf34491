//! The buffer of a turn's events, and their replay from the journal.

use futures_util::FutureExt as _;
use tackroom_plugin_api::{Message, Role};

use super::puppet::key;
use crate::session::events::EventLog;
use crate::session::views::Replay;
use crate::types::records::TurnUpdate;
use crate::types::{Entry, MessageEntry, NumberedEntry, Origin, Separator, TurnEvent, TurnResult};

fn text(text: impl Into<String>) -> TurnEvent {
    TurnEvent::Text { text: text.into() }
}

#[test]
fn the_owner_gets_every_event_and_a_follower_is_told_how_many_it_missed() {
    let (log, piece) = (EventLog::new(), "x".repeat(100_000));
    assert!((0..100).all(|_| log.push(text(&piece))) && log.push(TurnEvent::Compaction));
    log.end(TurnResult::default());
    let after = |seen| log.next_after(seen).now_or_never().unwrap();
    assert_eq!(after(5), Some((90, TurnUpdate::Gap { missed: 85 })));
    assert_eq!(after(90), Some((91, TurnUpdate::Event(text(&piece)))));
    assert_eq!([after(101), after(102)], [Some((102, TurnUpdate::Result(Box::default()))), None]);

    let owned: Vec<_> =
        std::iter::from_fn(|| log.next_for_owner().now_or_never().unwrap()).collect();
    assert!(owned == [text(piece.repeat(90)), text(piece.repeat(10)), TurnEvent::Compaction]);
}

#[test]
fn only_an_owner_that_still_reads_can_fall_too_far_behind() {
    let (log, large) = (EventLog::new(), text("x".repeat(40 << 20)));
    assert_eq!([(); 3].map(|()| log.push(large.clone())), [true, true, false]);
    log.release();
    assert!(log.push(large));
}

#[test]
fn a_follower_that_resumes_in_a_message_gets_exactly_the_rest_of_it() {
    let message = MessageEntry::new(Origin::Attempt, Message::new(Role::Assistant, "Grüße dich"));
    // The events 3, 5 and 6 had text, and 4 and 7 had none.
    let (reply, pieces) = (Some(Separator::Paragraph), vec![6, 0, 3, 5]);
    let entry = Entry::Message(MessageEntry { reply, pieces, ..message });
    let numbered = NumberedEntry { event: 7, first_text_event: 3, entry };
    let resume = |resumed_after| Replay::new(key(), "r".into(), resumed_after).updates(&numbered);
    for (resumed_after, rest) in
        [(2, "\n\nGrüße dich"), (3, "ße dich"), (4, "ße dich"), (5, " dich")]
    {
        assert_eq!(resume(resumed_after), [(7, TurnUpdate::Event(text(rest)))]);
    }
    assert_eq!([resume(6), resume(7)], [[], []]);
}

#[test]
fn without_the_sizes_of_its_pieces_a_follower_gets_a_whole_message_or_else_a_gap() {
    let message = MessageEntry::new(Origin::Attempt, Message::new(Role::Assistant, "Hello"));
    let entry = Entry::Message(MessageEntry { reply: Some(Separator::Paragraph), ..message });
    let streamed_as_3_to_6 = NumberedEntry { event: 6, first_text_event: 3, entry };
    let resume =
        |resumed_after| Replay::new(key(), "r".into(), resumed_after).updates(&streamed_as_3_to_6);
    assert_eq!(resume(2), [(6, TurnUpdate::Event(text("\n\nHello")))]);
    assert_eq!(resume(4), [(6, TurnUpdate::Gap { missed: 2 })]);
    assert_eq!([resume(6), resume(7)], [[], []]);

    // Here the id 6 belongs to an earlier entry too, so a follower at 6 may lack the text.
    let mut replay = Replay::new(key(), "r".into(), 6);
    let entry = Entry::Usage(Default::default());
    assert_eq!(replay.updates(&NumberedEntry { event: 6, first_text_event: 0, entry }), []);
    assert_eq!(replay.updates(&streamed_as_3_to_6), [(6, TurnUpdate::Gap { missed: 1 })]);
}
