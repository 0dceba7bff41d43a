use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::Backoff;

use crate::node::{LINE, Memory, Word};

/// What one step of a round carries.
pub type Note = [u64; 4];

/// Words for the two mailboxes between a group's leader and one member.
pub const WORDS_PER_MEMBER: usize = 2 * LINE;

/// A cache line that carries one note per round, one way: the round's number, then the note.
///
/// A rank posts again only after it had an answer, which the reader sent after reading. So a note
/// is never overwritten unread.
pub struct Mailbox<'m, M> {
    memory: &'m M,
    at: usize,
}

impl<'m, M: Memory> Mailbox<'m, M> {
    pub fn to_leader(memory: &'m M, member: usize) -> Self {
        Self { memory, at: member * WORDS_PER_MEMBER }
    }

    pub fn to_member(memory: &'m M, member: usize) -> Self {
        Self { memory, at: member * WORDS_PER_MEMBER + LINE }
    }

    pub fn post(&self, round: u64, note: Note) {
        let line = &self.memory.words()[self.at..][..LINE];
        for (word, value) in line[1..].iter().zip(note) {
            word.store(value, Relaxed);
        }
        line[0].store(round, Release);
    }

    pub fn take(&self, round: u64, mut backoff: Backoff) -> Note {
        let line = &self.memory.words()[self.at..][..LINE];
        while line[0].load(Acquire) != round {
            self.memory.pause(&mut backoff);
        }
        std::array::from_fn(|index| line[1 + index].load(Relaxed))
    }
}
