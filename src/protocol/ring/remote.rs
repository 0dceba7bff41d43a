//! The ring as a server uses it for other nodes. A server never waits and never writes the file, so
//! it appends only where there is room, and drains in steps for a rank that does the writing.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::sync::{Memory, Word};

use super::{Cursor, Failure, GATHER_LOCK, HEAD, IS_WANTED, Ring, TAIL, WRITE_LOCK, entry_words};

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
    /// Whether [`deposit`](Self::deposit) can take `data` at any offset. It is a chunk long at most.
    pub fn has_room(&self, cursor: &Cursor, data: &[u8]) -> bool {
        let (tail, capacity) =
            (self.lane(self.own_lane)[TAIL].load(Acquire), self.geometry.capacity());
        // It may cross into the next chunk.
        cursor.head + entry_words(data.len()) + entry_words(1) <= tail + capacity as u64
    }

    /// Appends without draining. Gives an offset if the chunks before that are now due.
    pub fn deposit(&self, cursor: &mut Cursor, offset: u64, data: &[u8]) -> Option<u64> {
        self.pieces(offset, data).fold(None, |due, (offset, piece, due_before)| {
            self.push(cursor, offset, piece);
            due_before.or(due)
        })
    }

    /// Takes what it can of the locks, and tells whether it has both.
    pub fn try_begin(&self, drain: &mut RemoteDrain, cursor: &mut Cursor) -> bool {
        self.memory.words()[IS_WANTED].store(1, Relaxed);
        for &lock in &LOCKS[drain.locks_held..] {
            let Ok(locked) = self.memory.try_lock(lock, 1) else { return false };
            mem::forget(locked);
            drain.locks_held += 1;
        }
        for (lane, head) in cursor.flush_heads.iter_mut().enumerate() {
            *head = self.lane(lane)[HEAD].load(Acquire);
        }
        true
    }

    /// Takes the next bytes out of the ring, and gives their offsets.
    pub fn next_run(&self, drain: &mut RemoteDrain, cursor: &mut Cursor) -> Option<Range<u64>> {
        let Cursor { image, flush_heads, .. } = cursor;
        let run = image.take_run().or_else(|| {
            let due = |lane: usize, tail, oldest| tail < flush_heads[lane] && oldest < drain.before;
            drain.base = self.first_chunk(due)?;
            (0..self.geometry.lanes)
                .for_each(|lane| self.gather(self.lane(lane), drain.base, image));
            image.take_run()
        })?;
        Some(drain.base + run.start as u64..drain.base + run.end as u64)
    }

    /// Ends a drain that has begun, once its runs are written.
    pub fn end(&self, _: RemoteDrain, failure: Option<Failure>) {
        failure.into_iter().for_each(|failure| failure.record(self.memory.words()));
        for word in [WRITE_LOCK, GATHER_LOCK, IS_WANTED] {
            self.memory.words()[word].store(0, Release);
        }
    }
}
