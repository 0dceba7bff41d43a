//! One request at a time from a node, which carries the additions of all its waiting ranks.
//!
//! A rank posts its addition in its *slot* of the node's memory, and then waits for a result or for
//! the combiner's lock. The lock's holder sends the sum of all that is posted, and deals out the old
//! values as if the additions had run one after another. An addition may bring a record as long as
//! its amount, and then travels only with others that do, so the records join into one.
//!
//! The request is sent after each of its calls began, and answered before any returns. So a call that
//! returned before another began has the lower value.
//!
//! The served node's own ranks use CPU atomics instead. Over RMA every node combines, since MPI's atomics
//! are not atomic beside the CPU's.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::sync::{Memory, Word};

use super::words::{self, LINE, WORD};
use crate::Result;

const LOCK: usize = 0;
const SLOTS: usize = LINE;

/// Within a slot: a lock for the rank's threads, the state, and the amount or else the result.
const OWNER: usize = 0;
const STATE: usize = 1;
const VALUE: usize = 2;
const RECORD: usize = 3;

/// The states.
const IDLE: u64 = 0;
const POSTED: u64 = 1;
const POSTED_WITH_RECORD: u64 = 2;
const TAKEN: u64 = 3;

/// One rank's side of its node's combiner.
#[derive(Debug)]
pub struct Combiner<M> {
    memory: M,
    /// Where its words start.
    start: usize,
    ranks: usize,
    own_slot: usize,
    /// The most bytes in one request.
    longest: usize,
}

impl<M: Memory> Combiner<M> {
    /// The words of memory that a node of `ranks` ranks needs.
    pub fn words_for(ranks: usize, longest: usize) -> usize {
        SLOTS + ranks * slot_words(longest)
    }

    /// For the rank that is number `own_slot` of `ranks` on its node, with its words at `start`.
    pub fn new(memory: M, start: usize, [own_slot, ranks]: [usize; 2], longest: usize) -> Self {
        Self { memory, start, ranks, own_slot, longest }
    }

    /// Adds `amount`, which is the length of `record` unless that is empty, and gives the old value.
    ///
    /// `send` does that for a sum and its records, which are put together in `joined`. If it gives no
    /// value, only this call ends so, and the others send their own.
    pub fn add(
        &self,
        amount: u64,
        record: &[u8],
        joined: &mut Vec<u8>,
        send: impl FnOnce(u64, &[u8]) -> Result<Option<u64>>,
    ) -> Result<Option<u64>> {
        self.add_when(|| true, (amount, record), joined, send)
    }

    /// The same, where this rank sends only once that `is_due`, so that more may come.
    pub fn add_when(
        &self,
        is_due: impl Fn() -> bool,
        (amount, record): (u64, &[u8]),
        joined: &mut Vec<u8>,
        send: impl FnOnce(u64, &[u8]) -> Result<Option<u64>>,
    ) -> Result<Option<u64>> {
        if self.ranks == 1 {
            return send(amount, record);
        }
        let _one_thread = self.memory.lock(self.slot_at(self.own_slot) + OWNER);
        let own = self.slot(self.own_slot);
        let posted = if record.is_empty() { POSTED } else { POSTED_WITH_RECORD };
        own[VALUE].store(amount, Relaxed);
        words::store_bytes(&own[RECORD..], record);
        own[STATE].store(posted, Release);

        let (lock, is_served) = (self.start + LOCK, || own[STATE].load(Acquire) == IDLE);
        let _combining = self.memory.wait_for(|| match is_served() {
            true => Some(None),
            false if !is_due() || self.memory.words()[lock].load(Relaxed) != 0 => None,
            false => self.memory.try_lock(lock, 1).ok().map(Some),
        });
        if is_served() {
            return Ok(Some(own[VALUE].load(Relaxed)));
        }
        own[STATE].store(IDLE, Relaxed);
        record.clone_into(joined);
        let sum =
            self.others().fold(amount, |sum, it| sum.wrapping_add(self.take(it, posted, joined)));
        let sent = send(sum, joined);

        let mut next = sent.clone().ok().flatten().map(|old| old.wrapping_add(amount));
        for slot in self.others().filter(|slot| slot[STATE].load(Relaxed) == TAKEN) {
            if let Some(next) = &mut next {
                let amount = slot[VALUE].load(Relaxed);
                slot[VALUE].store(*next, Relaxed);
                *next = next.wrapping_add(amount);
            }
            slot[STATE].store(if next.is_some() { IDLE } else { posted }, Release);
        }
        sent
    }

    /// Gives the slot's amount, or 0 if it has nothing for this request.
    fn take(&self, slot: &[M::Word], posted: u64, joined: &mut Vec<u8>) -> u64 {
        if slot[STATE].load(Acquire) != posted {
            return 0;
        }
        let (amount, filled) = (slot[VALUE].load(Relaxed), joined.len());
        if posted == POSTED_WITH_RECORD {
            if filled + amount as usize > self.longest {
                return 0;
            }
            joined.resize(filled + amount as usize, 0);
            words::load_bytes(&slot[RECORD..], &mut joined[filled..]);
        }
        slot[STATE].store(TAKEN, Relaxed);
        amount
    }

    fn others(&self) -> impl Iterator<Item = &[M::Word]> {
        (1..self.ranks).map(|step| self.slot((self.own_slot + step) % self.ranks))
    }

    fn slot(&self, index: usize) -> &[M::Word] {
        &self.memory.words()[self.slot_at(index)..]
    }

    fn slot_at(&self, index: usize) -> usize {
        self.start + SLOTS + index * slot_words(self.longest)
    }
}

fn slot_words(longest: usize) -> usize {
    (RECORD + longest.div_ceil(WORD)).next_multiple_of(LINE)
}
