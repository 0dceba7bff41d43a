//! The ring's record of writes that failed. A lock of its own guards stores to it.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use serde::{Deserialize, Serialize};
use sharedfp_rma::sync::Word;

use crate::Error;

const CODE: usize = 0;
const RANK: usize = 1;
const LOST_START: usize = 2;
const LOST_END: usize = 3;

/// The first write that failed, and the span of all that was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    code: i32,
    rank: usize,
    lost: [u64; 2],
}

impl Failure {
    /// For `rank`'s write of `len` bytes at `offset`.
    #[cold]
    pub fn of(error: &Error, rank: usize, offset: u64, len: usize) -> Self {
        let lost = error.unfilled().unwrap_or(offset..offset + len as u64);
        let code = error.raw_os_error().unwrap_or(rustix::io::Errno::IO.raw_os_error());
        Self { code, rank, lost: [lost.start, lost.end] }
    }

    /// Adds to `first`, if there is one.
    fn after(self, first: Option<Self>) -> Self {
        let Some(first) = first else { return self };
        Self { lost: [first.lost[0].min(self.lost[0]), first.lost[1].max(self.lost[1])], ..first }
    }

    /// The one that `words` have, if any.
    #[inline]
    pub(super) fn load(words: &[impl Word]) -> Option<Self> {
        let (word, code) = (|index: usize| words[index].load(Relaxed), words[CODE].load(Acquire));
        (code != 0).then(|| Self {
            code: code as i32,
            rank: word(RANK) as usize,
            lost: [word(LOST_START), word(LOST_END)],
        })
    }

    /// Adds it to the one that `words` have.
    #[cold]
    pub(super) fn record(self, words: &[impl Word]) {
        let Self { code, rank, lost } = self.after(Self::load(words));
        words[LOST_START].store(lost[0], Relaxed);
        words[LOST_END].store(lost[1], Relaxed);
        words[RANK].store(rank as u64, Relaxed);
        words[CODE].store(code.cast_unsigned().into(), Release);
    }

    #[cold]
    pub(super) fn error(self) -> Error {
        Error::os(io::Error::from_raw_os_error(self.code))
            .hint("that was writing buffered records out, so close the file")
            .leaving(self.lost[0]..self.lost[1])
            .on_rank(self.rank)
    }
}
