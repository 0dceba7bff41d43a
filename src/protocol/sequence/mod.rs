//! Offsets in index order, for results that ranks finish in any order. Only lengths travel.
//!
//! A rank *offers* a result's length to a [`table`] at the home, which has a slot for each of the
//! next indices. The rank whose offer completes a run from the first slot becomes the *placer*: it
//! reserves the run's total from the shared pointer, and puts each result's offset into its owner's
//! mailbox. There is one placer at a time, so runs are reserved in order, and it stays in its call
//! until no run is left. Owners collect their offsets in their next call. So a rank that computes
//! holds up only its own results, which leave gaps in the file meanwhile.
//!
//! A result that the table has no room for is *held back*, and offered again in its rank's next
//! calls. The next in order always has room, so calls of all ranks in turn get as far as there is no
//! gap.
//!
//! Passing a turn from index to index would let that rank hold up all later results. Sending early results
//! to one writer would copy every byte, and put the whole backlog in one rank's memory.

mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;

pub use self::table::Mark;
use self::table::{
    ACCEPTED, AtMark, GIVES_UP, LATER, LOOKS, PLACES, REPEATED, SequenceShape, Step,
};
use super::fabric::{Fabric, Layout, Registry};
use super::pointer::MAX_RESERVATION;
use super::words::WORD;
use crate::error::say;
use crate::{Error, Result};

/// How much of a sequence may be unfinished.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The table's slots, which the ranks share equally.
    pub slots: usize,
    /// How many results a rank holds back before a further one waits.
    pub held_back: usize,
    /// How long that one waits while no result is placed, before it says so. It may be waiting for an
    /// index that its own rank has skipped.
    pub tell_after: Duration,
}

impl Limits {
    /// Those of a file.
    pub fn for_ranks(ranks: usize) -> Self {
        Self { slots: 2048 + 32 * ranks, held_back: 1 << 18, tell_after: Duration::from_secs(30) }
    }
}

/// One rank's side of a sequence. Any of its threads may use it at once.
#[derive(Debug)]
pub struct Sequence {
    shape: SequenceShape,
    ranks: usize,
    limits: Limits,
    holds_back: AtomicBool,
    state: Mutex<State>,
}

/// Each of a rank's results is in one of these sets, by its index.
#[derive(Debug, Default)]
struct State {
    /// With their lengths.
    held_back: BTreeMap<u64, u64>,
    offered: BTreeSet<u64>,
    /// With their offsets.
    placed: BTreeMap<u64, u64>,
    repeated: BTreeSet<u64>,
    collected: u64,
    /// The first index that had no offset when this rank last asked.
    next: u64,
    /// The results of earlier sequences, which the table counts too.
    earlier: u64,
    /// The index that this one began at.
    first: u64,
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Step>();
    registry.add::<AtMark>();
}

impl Sequence {
    /// One whose table follows the bytes of `layout` in the window.
    pub fn after(layout: Layout, ranks: usize, limits: Limits) -> Self {
        let [start, slots, quota] =
            [layout.bytes.next_multiple_of(WORD), limits.slots, limits.slots / ranks]
                .map(|it| it as u64);
        let (holds_back, state) = Default::default();
        Self { shape: SequenceShape { start, slots, quota }, ranks, limits, holds_back, state }
    }

    /// The whole window.
    pub fn layout(&self) -> Layout {
        Layout { words: 0, bytes: self.shape.count(self.ranks as u64) }
    }

    /// Adds a result of `len` bytes, and [advances](Self::advance). The outer error refuses the
    /// result; after the inner one it still waits for its offset.
    pub fn submit(
        &self,
        fabric: &impl Fabric,
        [index, len]: [u64; 2],
        reserve: impl Fn(u64) -> Result<u64>,
    ) -> Result<Result<()>> {
        if len >= MAX_RESERVATION {
            return Err(Error::invalid("a result must be shorter than 1 TiB"));
        }
        self.await_room(fabric, index, &reserve)?;
        let mut state = lock(&self.state);
        if index < state.next
            || state.offered.contains(&index)
            || state.held_back.contains_key(&index)
            || state.repeated.contains(&index)
        {
            return Err(repeated(index));
        }
        state.held_back.insert(index, len);
        drop(state);
        let advanced = self.advance(fabric, reserve);
        if lock(&self.state).repeated.remove(&index) { Err(repeated(index)) } else { Ok(advanced) }
    }

    /// Offers, places and collects all that it can, and waits for no result. `reserve` moves the
    /// shared pointer.
    pub fn advance(
        &self,
        fabric: &impl Fabric,
        reserve: impl Fn(u64) -> Result<u64>,
    ) -> Result<()> {
        let mut reserved = None;
        loop {
            let mut state = lock(&self.state);
            if reserved.is_none() && state.waiting() == 0 {
                return Ok(());
            }
            let (action, start) = match reserved {
                None => (LOOKS, 0),
                Some(Ok(start)) => (PLACES, start),
                Some(Err(_)) => (GIVES_UP, 0),
            };
            let (index, len) = state.held_back.first_key_value().unzip();
            let reply = fabric.transact(Step {
                shape: self.shape,
                rank: fabric.rank() as u64,
                action,
                start,
                index: index
                    .map_or(u64::MAX, |index| (index - state.first).saturating_add(state.earlier)),
                len: len.copied().unwrap_or(0),
                offered: state.offered.len() as u64,
                collected: state.collected,
            })?;
            state.note(&reply);
            let holds_back = !state.held_back.is_empty();
            // Another thread of the rank must not reserve ahead of a run that this one has claimed.
            let is_placing = reply.claimed > 0 || action == GIVES_UP;
            self.holds_back.store(holds_back || is_placing, Relaxed);
            // The pointer may be held by a thread that will come here.
            drop(state);
            reserved.transpose()?;
            reserved = (reply.claimed > 0).then(|| reserve(reply.total));
            let may_offer = holds_back && (reply.verdict != LATER || reply.due > 0);
            if reserved.is_none() && !may_offer && reply.due <= reply.offsets.len() as u64 {
                return Ok(());
            }
        }
    }

    /// The offsets that have come since the last call, by index.
    pub fn take_placed(&self) -> BTreeMap<u64, u64> {
        mem::take(&mut lock(&self.state).placed)
    }

    /// How many of this rank's results have no offset yet.
    pub fn waiting(&self) -> usize {
        lock(&self.state).waiting()
    }

    /// Whether the home has yet to hear of some of them, or this rank has yet to reserve for a run.
    #[inline]
    pub fn holds_back(&self) -> bool {
        self.holds_back.load(Relaxed)
    }

    /// The first index that had no offset when this rank last asked. The last placer's is the true one.
    pub fn next(&self) -> u64 {
        lock(&self.state).next
    }

    /// Starts a new sequence after one of `len` results, of which none waits. All ranks do this.
    pub fn restart(&self, len: u64) {
        let state = &mut *lock(&self.state);
        (state.earlier, state.next, state.first) = (state.earlier + len - state.first, 0, 0);
    }

    /// Has the file's first sequence begin at this index. All ranks do this.
    pub fn begin_at(&self, first: u64) {
        let state = &mut *lock(&self.state);
        (state.first, state.next) = (first, first);
    }

    /// Does an `action` with the mark of the file's first sequence. Its index is 0 until a result is before it.
    pub fn mark(&self, fabric: &impl Fabric, action: u64) -> Result<Mark> {
        let mark = fabric.transact(AtMark { shape: self.shape, action })?;
        let first = if mark.index == 0 { 0 } else { lock(&self.state).first };
        Ok(Mark { index: mark.index + first, ..mark })
    }

    /// Whether the offsets of all this rank's results before `index` have been [taken](Self::take_placed).
    pub fn has_given_before(&self, index: u64) -> bool {
        let state = lock(&self.state);
        state.offered.range(..index).next().is_none()
            && state.placed.range(..index).next().is_none()
    }

    /// Once no rank can advance, fails if a result waits, or was found to be a repeat only after its
    /// call had returned.
    pub fn check(&self) -> Result<()> {
        let state = lock(&self.state);
        match (state.repeated.first(), state.waiting()) {
            (Some(&index), _) => Err(repeated(index)),
            (None, 0) => Ok(()),
            (None, _) => Err(state.missing()),
        }
    }

    /// Bounds what a rank knows of its results. One that comes before all the others may be the one that
    /// they wait for.
    fn await_room(
        &self,
        fabric: &impl Fabric,
        index: u64,
        reserve: impl Fn(u64) -> Result<u64>,
    ) -> Result<()> {
        let (mut last_advance, mut has_told) = (None, false);
        let mut look = || {
            let state = lock(&self.state);
            if state.held_back.len() < self.limits.held_back
                || state.held_back.keys().next().is_some_and(|&first| index <= first)
            {
                return Ok(Some(()));
            }
            last_advance.take_if(|(next, _)| *next != state.next);
            let (_, since) = last_advance.get_or_insert_with(|| (state.next, Instant::now()));
            if since.elapsed() > self.limits.tell_after && !mem::replace(&mut has_told, true) {
                let (rank, next, ahead) = (fabric.rank(), state.next, state.waiting());
                say(format_args!(
                    "rank {rank} is {ahead} results ahead, and goes on waiting for index {next} of a \
                     sequence"
                ));
            }
            drop(state);
            self.advance(fabric, &reserve).map(|()| None)
        };
        Backoff::new().repeat(|_| look().transpose(), |backoff| fabric.pause(backoff))
    }
}

impl State {
    fn waiting(&self) -> usize {
        self.held_back.len() + self.offered.len()
    }

    fn note(&mut self, reply: &table::Reply) {
        self.next = reply.next - self.earlier + self.first;
        match reply.verdict {
            ACCEPTED => self.offered.extend(self.held_back.pop_first().map(|it| it.0)),
            REPEATED => self.repeated.extend(self.held_back.pop_first().map(|it| it.0)),
            _ => {}
        }
        // Offsets come in index order.
        for &offset in reply.offsets.iter().take(reply.due as usize) {
            self.placed.extend(self.offered.pop_first().map(|index| (index, offset)));
            self.collected += 1;
        }
    }

    fn missing(&self) -> Error {
        let (next, count) = (self.next, self.waiting());
        let cause = format!(
            "index {next} of the sequence is missing, so {count} later results are not written"
        );
        Error::invalid(cause).hint("write every index from 0 on, if only an empty slice")
    }
}

fn repeated(index: u64) -> Error {
    Error::invalid(format!("index {index} of the sequence was written before"))
        .hint("to count from 0 again, finish the sequence first")
}
