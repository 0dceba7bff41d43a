//! The ring as a server uses it for other nodes. A server never waits and never writes the file, so
//! it appends only where there is room, and drains in steps for a rank that does the writing.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use sharedfp_rma::sync::{Memory, Word};

use super::geometry::{FAILURE_LOCK, GATHER_LOCK, IS_WANTED, WRITE_LOCK};
use super::{Cursor, Failure, Ring};

const LOCKS: [usize; 2] = [GATHER_LOCK, WRITE_LOCK];

/// A drain that lasts over several requests, and holds both locks meanwhile.
#[derive(Debug)]
pub struct RemoteDrain {
    /// Only the chunks that start below this are drained.
    before: u64,
    locks_held: usize,
    /// The offset of the chunk in the cursor's image.
    base: u64,
}

impl RemoteDrain {
    /// For all that has been appended below `before` when it gets the locks.
    pub fn new(before: u64) -> Self {
        Self { before, locks_held: 0, base: 0 }
    }

    /// The bytes of the last [run](Ring::next_run).
    pub fn bytes<'c>(&self, cursor: &'c Cursor, run: Range<u64>) -> &'c [u8] {
        &cursor.image.bytes[(run.start - self.base) as usize..(run.end - self.base) as usize]
    }
}

impl<M: Memory> Ring<M> {
    /// Like [`note_failure`](Self::note_failure), unless that would wait.
    pub fn try_note_failure(&self, failure: Failure) -> bool {
        self.memory
            .try_lock(FAILURE_LOCK, 1)
            .map(|_locked| failure.record(self.memory.words()))
            .is_ok()
    }

    /// Whether a drain has been [tried](Self::try_begin), and has not ended.
    pub fn is_wanted(&self) -> bool {
        self.word(IS_WANTED).load(Relaxed) != 0
    }

    /// Takes what it can of the locks, and tells whether it has both.
    pub fn try_begin(&self, drain: &mut RemoteDrain, cursor: &mut Cursor) -> bool {
        self.word(IS_WANTED).store(1, Relaxed);
        for &lock in &LOCKS[drain.locks_held..] {
            let Ok(locked) = self.memory.try_lock(lock, 1) else { return false };
            mem::forget(locked);
            drain.locks_held += 1;
        }
        self.note_heads(cursor);
        true
    }

    /// Takes the next bytes out of the ring, and gives their offsets.
    pub fn next_run(&self, drain: &mut RemoteDrain, cursor: &mut Cursor) -> Option<Range<u64>> {
        let Cursor { image, flush_heads, .. } = cursor;
        let run = image.take_run().or_else(|| {
            let due = |page: usize, tail, oldest| tail < flush_heads[page] && oldest < drain.before;
            drain.base = self.first_chunk(due)?;
            self.gather(drain.base, image, due);
            image.take_run()
        })?;
        Some(drain.base + run.start as u64..drain.base + run.end as u64)
    }

    /// Ends a drain that has begun, once its runs are written.
    pub fn end(&self, _: RemoteDrain) {
        for word in [WRITE_LOCK, GATHER_LOCK, IS_WANTED] {
            self.word(word).store(0, Release);
        }
    }
}
