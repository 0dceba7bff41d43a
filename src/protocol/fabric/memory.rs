use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::{Memory, Word};

use super::{Epoch, Fabric, Layout, Payload, Transaction, is_past};
use crate::Result;
use crate::protocol::words::AtomicOp;
use crate::protocol::words::{self, LINE, WORD};

/// The fabric of one node: CPU atomics on shared memory, so nobody waits for the home.
///
/// Each part starts a cache line: the atomic words; the epoch's lock with the bytes that it guards;
/// and for each rank a flag with the value of its wake-up.
#[derive(Debug)]
pub struct MemoryFabric<M> {
    memory: M,
    rank: usize,
    size: usize,
    lock_at: usize,
    wake_ups_at: usize,
}

impl<M: Memory> MemoryFabric<M> {
    /// The words of memory that `size` ranks need.
    pub fn words_for(layout: Layout, size: usize) -> usize {
        Self::parts(layout).1 + size * LINE
    }

    /// One rank's way into `memory`.
    pub fn new(memory: M, layout: Layout, rank: usize, size: usize) -> Self {
        let (lock_at, wake_ups_at) = Self::parts(layout);
        Self { memory, rank, size, lock_at, wake_ups_at }
    }

    /// Takes this rank's wake-up, if it has come.
    #[inline]
    pub fn take_wake_up(&self) -> Option<u64> {
        let (flag, slot) = self.wake_up(self.rank);
        (flag.load(Acquire) != 0).then(|| {
            // Nobody wakes this rank again before its next transaction, which publishes this store.
            flag.store(0, Relaxed);
            slot.load(Relaxed)
        })
    }

    fn parts(layout: Layout) -> (usize, usize) {
        let lock_at = layout.words.next_multiple_of(LINE);
        (lock_at, (lock_at + 1 + layout.bytes.div_ceil(WORD)).next_multiple_of(LINE))
    }

    fn wake_up(&self, rank: usize) -> (&M::Word, &M::Word) {
        let line = &self.memory.words()[self.wake_ups_at + rank * LINE..];
        (&line[0], &line[1])
    }
}

impl<M: Memory> Fabric for MemoryFabric<M> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        Ok(words::apply(&self.memory.words()[word], op))
    }

    #[inline]
    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        let _locked = self.memory.lock(self.lock_at);
        transaction
            .run(&mut Bytes(&self.memory.words()[self.lock_at + 1..self.wake_ups_at]), payload)
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        let (flag, slot) = self.wake_up(rank);
        slot.store(value, Relaxed);
        flag.store(1, Release);
        Ok(())
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        let poll = || self.take_wake_up().map(Some).or_else(|| is_past(deadline).then_some(None));
        Ok(self.memory.wait_for(poll))
    }

    fn pause(&self, backoff: &mut Backoff) {
        self.memory.pause(backoff);
    }
}

/// Words as bytes, for the holder of their lock.
struct Bytes<'w, W>(&'w [W]);

impl<W: Word> Bytes<'_, W> {
    /// Each word that `len` bytes at `at` touch, with the touched range of the word and of those
    /// bytes.
    #[inline]
    fn spans(
        &self,
        at: usize,
        len: usize,
    ) -> impl Iterator<Item = (&W, Range<usize>, Range<usize>)> {
        (at / WORD..(at + len).div_ceil(WORD)).map(move |index| {
            let base = index * WORD;
            let (start, end) = (at.max(base), (at + len).min(base + WORD));
            (&self.0[index], start - base..end - base, start - at..end - at)
        })
    }

    fn read_unaligned(&self, at: usize, buffer: &mut [u8]) {
        for (word, in_word, in_buffer) in self.spans(at, buffer.len()) {
            buffer[in_buffer].copy_from_slice(&word.load(Relaxed).to_le_bytes()[in_word]);
        }
    }

    fn write_unaligned(&self, at: usize, data: &[u8]) {
        for (word, in_word, in_data) in self.spans(at, data.len()) {
            let mut bytes = word.load(Relaxed).to_le_bytes();
            bytes[in_word].copy_from_slice(&data[in_data]);
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
    }
}

/// Inlined, a transfer of a known length is a few moves.
impl<W: Word> Epoch for Bytes<'_, W> {
    #[inline(always)]
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        match (at | buffer.len()) % WORD {
            0 => words::load_bytes(&self.0[at / WORD..], buffer),
            _ => self.read_unaligned(at, buffer),
        }
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        match (at | data.len()) % WORD {
            0 => words::store_bytes(&self.0[at / WORD..], data),
            _ => self.write_unaligned(at, data),
        }
        Ok(())
    }
}
