use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::sync::{Memory, Word};

use crate::protocol::words::LINE;

/// Two lines, of which one is used, since processors fetch them in pairs.
pub const WORDS_PER_MAILBOX: usize = 2 * LINE;

/// A message with one run and no data, as most are.
pub type Short = [u64; 4];

/// What a mailbox holds.
pub enum Mail {
    Short(Short),
    /// A longer message of so many words is in the rank's tray, which passes back and forth with the mailbox.
    InTray(usize),
    /// It comes by the network.
    Sent,
}

/// A cache line that a rank and its parent pass back and forth: a header, then a short message.
///
/// In each round the rank posts once and the parent answers, so a message is never overwritten
/// unread. One line for both ways moves between the cores half as often as two would.
pub struct Mailbox<'m, W> {
    line: &'m [W],
    /// The header is this, plus the kind of [`Mail`].
    serial: u64,
}

impl<'m, W: Word> Mailbox<'m, W> {
    /// Mailbox `index`, for its message number `serial`, which counts from 1.
    #[inline]
    pub fn new(memory: &'m impl Memory<Word = W>, index: usize, serial: u64) -> Self {
        Self { line: &memory.words()[index * WORDS_PER_MAILBOX..][..LINE], serial: 3 * serial }
    }

    #[inline]
    pub fn post(&self, mail: Mail) {
        let (kind, words): (_, &[u64]) = match &mail {
            Mail::Short(message) => (0, message),
            Mail::InTray(len) => (1, &[*len as u64]),
            Mail::Sent => (2, &[]),
        };
        self.line[1..].iter().zip(words).for_each(|(word, &value)| word.store(value, Relaxed));
        self.line[0].store(self.serial + kind, Release);
    }

    /// What was posted, if it has come.
    #[inline]
    pub fn take(&self) -> Option<Mail> {
        let word = |index: usize| self.line[1 + index].load(Relaxed);
        match self.line[0].load(Acquire).wrapping_sub(self.serial) {
            0 => Some(Mail::Short(std::array::from_fn(word))),
            1 => Some(Mail::InTray(word(0) as usize)),
            2 => Some(Mail::Sent),
            _ => None,
        }
    }
}
