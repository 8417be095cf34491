//! Arranges a request's messages in an order that its model accepts.
//!
//! It only ever adds messages, each because of those beside it. A longer conversation therefore
//! begins with the shorter one, and the prompt cache stays valid.

use std::borrow::Cow;

use sha2::Digest as _;
use tackroom_plugin_api::{Message, Role};

use super::{Api, Request};
use crate::types::Quirk;

const SHORT_ID_LEN: usize = 9;

pub(super) type Conversation<'a> = [Cow<'a, Message>];

pub(super) fn arrange<'a>(api: Api, request: &Request<'a>) -> Vec<Cow<'a, Message>> {
    let mut arranged: Vec<Cow<'a, Message>> = Vec::with_capacity(request.messages.len());
    let mut push = |message: Cow<'a, Message>| {
        if request.has(Quirk::AlternateRoles) {
            let before = arranged.last().map(|last| last.role);
            arranged.extend(filler(before, message.role).map(Cow::Owned));
        }
        arranged.push(message);
    };
    for group in request.messages.chunk_by(|a, b| (a.role, b.role) == (Role::Tool, Role::Tool)) {
        group.iter().for_each(|message| push(Cow::Borrowed(message)));
        // In this API a result cannot hold images, and nothing may come between a round's results.
        if api == Api::Chat && group[0].role == Role::Tool {
            let images: Vec<_> = group.iter().flat_map(|result| result.images.clone()).collect();
            if !images.is_empty() {
                let label = Message::new(Role::User, "[The images from the tool results above]");
                push(Cow::Owned(Message { images, ..label }));
            }
        }
    }
    arranged
}

/// The message that must stand between these two roles, for user and assistant to take turns.
fn filler(before: Option<Role>, next: Role) -> Option<Message> {
    match (before, next) {
        (Some(Role::User | Role::Tool), Role::User) => {
            Some(Message::new(Role::Assistant, "[Waiting for the next message.]"))
        }
        (None | Some(Role::Assistant), Role::Assistant) => {
            Some(Message::new(Role::User, "[Go on.]"))
        }
        _ => None,
    }
}

/// The id itself if it is nine letters or digits, and otherwise nine that follow from it.
pub(super) fn short_id(id: &str) -> Cow<'_, str> {
    const ALPHABET: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    if id.len() == SHORT_ID_LEN && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.into();
    }
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
    sha2::Sha256::digest(id)[..SHORT_ID_LEN].iter().map(letter).collect()
}
