//! The message of the reply that the host has open, whose text can still be withdrawn.

use tackroom_plugin_api::{Event, Turn};

pub struct Draft<'a> {
    turn: &'a Turn,
    blocks: Vec<TextBlock>,
    /// How many of the blocks belong to earlier replies that ran out of tokens.
    carried: usize,
}

#[derive(Default)]
struct TextBlock {
    /// Claude Code's id for the block, which it tells when the block is complete.
    id: Option<String>,
    text: String,
}

impl<'a> Draft<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        Self { turn, blocks: Vec::new(), carried: 0 }
    }

    pub fn push(&mut self, text: &str) {
        match self.blocks[self.carried..].last_mut() {
            Some(TextBlock { id: None, text: open }) => open.push_str(text),
            _ => self.blocks.push(TextBlock { id: None, text: text.to_owned() }),
        }
        self.turn.emit_text(text);
    }

    /// Gives the last block its id.
    pub fn complete_block(&mut self, id: Option<&String>) {
        if let Some(block @ TextBlock { id: None, .. }) = self.blocks.last_mut() {
            block.id = id.cloned();
        }
    }

    /// Keeps the text so far, because the next reply continues it.
    pub fn carry(&mut self) {
        self.carried = self.blocks.len();
    }

    /// Notes a call that the host records. It stores the text before the call, so it must not be sent again.
    pub fn precede_call(&mut self) {
        self.blocks.iter_mut().for_each(|block| block.text.clear());
    }

    /// Withdraws the text of the current reply.
    pub fn withdraw_reply(&mut self) {
        if self.blocks.len() > self.carried {
            self.blocks.truncate(self.carried);
            self.send_again();
        }
    }

    /// Withdraws the blocks that have these ids. Claude Code may name a block more than once.
    pub fn withdraw(&mut self, ids: &[String]) {
        let is_named = |block: &TextBlock| block.id.as_ref().is_some_and(|id| ids.contains(id));
        if self.blocks.iter().any(is_named) {
            self.carried -= self.blocks[..self.carried].iter().filter(|it| is_named(it)).count();
            self.blocks.retain(|block| !is_named(block));
            self.send_again();
        }
    }

    pub fn end(&mut self) {
        *self = Self::new(self.turn);
        self.turn.emit(Event::MessageEnd);
    }

    /// The host can only withdraw the whole message.
    fn send_again(&self) {
        self.turn.emit(Event::Supersede);
        self.blocks.iter().for_each(|block| self.turn.emit_text(&block.text));
    }
}
