//! What the user types while a turn runs.

use std::collections::VecDeque;

use crate::MAX_PROMPT_BYTES;

const ESCAPE: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const MAX_SEQUENCE_BYTES: usize = 16;

/// It outlasts the turn, so that nothing that was typed is lost.
#[derive(Default)]
pub(super) struct Typeahead {
    /// The lines that wait for the end of the turn.
    pub queued: VecDeque<String>,
    draft: Vec<u8>,
    /// The start of an escape sequence, such as that of an arrow key.
    sequence: Vec<u8>,
    is_pasting: bool,
}

impl Typeahead {
    /// The line that has not been ended yet.
    pub(super) fn draft(&self) -> String {
        String::from_utf8_lossy(&self.draft).into_owned()
    }

    pub(super) fn has_draft(&self) -> bool {
        !self.draft.is_empty()
    }

    pub(super) fn take_draft(&mut self) -> String {
        let draft = self.draft();
        *self = Self { queued: std::mem::take(&mut self.queued), ..Self::default() };
        draft
    }

    /// Puts the queued lines back into the draft, so that none is sent unless the user wants that.
    pub(super) fn unqueue(&mut self) {
        let draft = Some(self.take_draft()).filter(|draft| !draft.is_empty());
        self.draft = Vec::from_iter(self.queued.drain(..).chain(draft)).join("\n").into();
    }

    /// Edits the draft with these keys, and gives the lines that they end.
    pub(super) fn press(&mut self, keys: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for &key in keys {
            if self.is_in_sequence(key) {
                continue;
            }
            match key {
                b'\r' | b'\n' if self.is_pasting => self.draft.push(b'\n'),
                b'\r' | b'\n' => lines.push(self.take_draft()),
                // Backspace, Ctrl-W, Ctrl-U, and Ctrl-D on an empty line.
                0x08 | 0x7f => while self.draft.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
                0x17 => {
                    let word =
                        self.draft.trim_ascii_end().iter().rposition(u8::is_ascii_whitespace);
                    self.draft.truncate(word.map_or(0, |space| space + 1));
                }
                0x15 => self.draft.clear(),
                0x04 if self.draft.is_empty() => lines.push("/exit".to_owned()),
                b'\t' | b' '.. if self.draft.len() <= MAX_PROMPT_BYTES => self.draft.push(key),
                _ => {}
            }
        }
        lines.retain(|line| !line.trim().is_empty());
        lines
    }

    /// Takes the key if it belongs to an escape sequence.
    fn is_in_sequence(&mut self, key: u8) -> bool {
        match (&self.sequence[..], key) {
            (_, ESCAPE) => self.sequence = vec![ESCAPE],
            ([ESCAPE], b'[' | b'O') => self.sequence.push(key),
            ([ESCAPE, _, ..], b' '..=b'?') if self.sequence.len() < MAX_SEQUENCE_BYTES => {
                self.sequence.push(key)
            }
            ([ESCAPE, _, ..], b'@'..=b'~') => {
                self.sequence.push(key);
                let sequence = std::mem::take(&mut self.sequence);
                self.is_pasting =
                    sequence == PASTE_START || self.is_pasting && sequence != PASTE_END;
            }
            _ => {
                self.sequence.clear();
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_give_the_same_lines_however_they_are_split() {
        let keys = "no\x15café\x7fe au\x1b[A wrong\x17lait\n\n\x1b[200~one\rtwo\x1b[201~\r\x04half"
            .as_bytes();
        for size in 1..=keys.len() {
            let mut typed = Typeahead::default();
            let lines = Vec::from_iter(keys.chunks(size).flat_map(|keys| typed.press(keys)));
            assert_eq!(lines, ["cafe au lait", "one\ntwo", "/exit"]);
            assert_eq!(typed.take_draft(), "half");
        }
    }
}
