use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::Backoff;

use crate::node::{LINE, Memory, Word};

/// What one step of a round carries.
pub type Note = [u64; 4];

/// Two lines, of which one is used, since processors fetch them in pairs.
pub const WORDS_PER_MEMBER: usize = 2 * LINE;

/// A cache line that a member and its leader pass back and forth: a serial number, then a note.
///
/// In each round the member posts once and the leader answers, so a note is never overwritten
/// unread. One line for both ways moves between the cores half as often as two would.
#[derive(Debug)]
pub struct Mailbox<'m, M> {
    memory: &'m M,
    at: usize,
    serial: u64,
}

impl<'m, M: Memory> Mailbox<'m, M> {
    /// For the first note of `round`, which counts from 1.
    pub fn to_leader(memory: &'m M, member: usize, round: u64) -> Self {
        Self { memory, at: member * WORDS_PER_MEMBER, serial: 2 * round }
    }

    /// For the answer.
    pub fn to_member(memory: &'m M, member: usize, round: u64) -> Self {
        Self { memory, at: member * WORDS_PER_MEMBER, serial: 2 * round + 1 }
    }

    /// Leaves `note`.
    pub fn post(&self, note: Note) {
        let line = &self.memory.words()[self.at..][..LINE];
        for (word, value) in line[1..].iter().zip(note) {
            word.store(value, Relaxed);
        }
        line[0].store(self.serial, Release);
    }

    /// Waits for the note.
    pub fn take(&self, mut backoff: Backoff) -> Note {
        let line = &self.memory.words()[self.at..][..LINE];
        while line[0].load(Acquire) != self.serial {
            self.memory.pause(&mut backoff);
        }
        std::array::from_fn(|index| line[1 + index].load(Relaxed))
    }
}
