//! Write-behind for ranks on several nodes, by [lending](crate::protocol::lending) the pointer.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::burst::{self, BurstDetector, Motive};
use super::rota::Step;
use crate::Result;
use crate::context::transport::{Servers, Stations};
use crate::context::{Block, Home, Latch, PastRound};
use crate::protocol::lending::{Lending, Placement};
use crate::protocol::ring::{Cursor, Sink};
use crate::store::Viewed;

/// Whose bytes a drain writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those that this node has in its memory. It takes no message.
    Ring,
    /// Also those that this node's ranks have sent to another.
    Node,
    /// Every write that has returned on any node.
    Job,
    /// The same, after a round before which each rank has drained its node. It takes no message.
    Drained,
}

/// One rank's state. One thread uses it at a time.
#[derive(Debug)]
pub struct Across {
    lending: Arc<Lending<Block, Servers>>,
    cursor: Cursor,
    queue: Option<Home>,
    bursts: BurstDetector,
    joined: Vec<u8>,
    /// Whether this host's cache may hold a write of this rank that a buffered one could replace.
    has_unpublished: bool,
    /// Whether another host may have written bytes of this rank since its last drain.
    has_buffered: bool,
    /// Whether another rank may have an ordered piece of this one, which only a drain of the job finds.
    has_given: bool,
    has_left: bool,
    /// The last ordered call, until its node is known to have buffered it.
    last_step: Option<(Step, PastRound)>,
    /// Whether any rank has ever buffered, where a program makes many calls that must know.
    is_used: Option<Latch>,
}

impl Across {
    pub fn new(Stations { lending, cursor, queue, .. }: Stations, is_used: Option<Latch>) -> Self {
        let (bursts, joined, has_unpublished, has_buffered, has_given, has_left, last_step) =
            Default::default();
        Self {
            lending,
            cursor,
            queue,
            bursts,
            joined,
            has_unpublished,
            has_buffered,
            has_given,
            has_left,
            last_step,
            is_used,
        }
    }

    /// Buffers a record and gives its offset, or `None` if it would pass the placement's limit.
    #[inline]
    pub fn write(
        &mut self,
        store: Viewed<'_>,
        placement: Placement,
        record: &[u8],
    ) -> Result<Option<u64>> {
        self.prepare(store)?;
        match self.lending.append_here(&mut self.cursor, placement, record, &sink(store)) {
            None => self.forward(store, placement, record),
            appended => Ok(appended.inspect(|_| self.bursts.note_local())),
        }
    }

    #[inline(never)]
    fn forward(
        &mut self,
        store: Viewed<'_>,
        placement: Placement,
        record: &[u8],
    ) -> Result<Option<u64>> {
        let uses_pointer = matches!(placement, Placement::Next { .. });
        if uses_pointer && self.borrow_if_due(store)? {
            let appended =
                self.lending.append_here(&mut self.cursor, placement, record, &sink(store));
            if appended.is_some() {
                return Ok(appended);
            }
        }
        let start = Instant::now();
        let offset = self.lending.forward((placement, record), &mut self.joined, &sink(store))?;
        offset.filter(|_| uses_pointer).inspect(|&it| self.bursts.note(start, it, record.len()));
        Ok(offset)
    }

    /// Runs `reserve`, which moves the pointer on by `len`, and borrows that if it pays.
    #[inline]
    pub fn reserve(
        &mut self,
        store: Viewed<'_>,
        len: usize,
        reserve: impl FnOnce() -> Result<u64>,
    ) -> Result<u64> {
        if self.lending.is_holder() || self.borrow_if_due(store)? {
            self.bursts.note_local();
            return reserve();
        }
        let start = Instant::now();
        reserve().inspect(|&offset| self.bursts.note(start, offset, len))
    }

    fn borrow_if_due(&mut self, store: Viewed<'_>) -> Result<bool> {
        let (Some(queue), Some(motive)) = (&self.queue, self.bursts.take()) else {
            return Ok(false);
        };
        // A node that others wait for fills its ring first, and writes once it has passed the pointer on.
        self.lending.ring().set_lazy(motive == Motive::Burst);
        self.lending
            .borrow(&mut self.cursor, queue, &sink(store), Some(&mut burst::defer()))
            .map(|()| true)
    }

    /// Takes the pointer at once if this node can, to buffer a run for all. A failure shows in the next call.
    pub fn take_turn(&mut self, store: Viewed<'_>) {
        let Some(queue) = &self.queue else { return };
        self.lending.ring().set_lazy(true);
        if let Err(error) = self.lending.borrow(&mut self.cursor, queue, &sink(store), None) {
            self.lending.lose(&error, 0, 0);
        }
    }

    /// Buffers the pieces of an ordered call, of any length, in parts of up to `longest`. A failure shows in
    /// the next call.
    pub fn collect(&mut self, store: Viewed<'_>, offset: u64, pieces: &[u8], longest: usize) {
        for (part, offset) in pieces.chunks(longest).zip((offset..).step_by(longest)) {
            if let Err(error) = self.write(store, Placement::At(offset), part) {
                self.lending.lose(&error, offset, part.len());
            }
        }
    }

    /// Ends this rank's part in a `step` that has no second round.
    pub fn finish_step(&mut self, step: Step, round: PastRound, is_collector: bool) {
        if is_collector {
            self.lending.finish_step(step.number);
        }
        self.last_step = (!is_collector).then_some((step, round));
    }

    /// Follows the round of an ordered call, so that another thread's drain in between cannot undo it.
    pub fn note_given(&mut self) {
        self.has_given = true;
    }

    /// Comes before this rank gives any node bytes to write.
    #[inline]
    pub fn prepare(&mut self, store: Viewed<'_>) -> Result<()> {
        self.is_used.iter().try_for_each(|latch| latch.raise(|| Ok(())))?;
        if self.has_unpublished {
            store.file.publish()?;
        }
        (self.has_unpublished, self.has_buffered) = (false, true);
        Ok(())
    }

    /// Notes that this rank has written past the buffer, at offsets that the pointer may yet reach.
    pub fn note_direct_write(&mut self) {
        self.has_unpublished = true;
    }

    /// Whether some node may have bytes of this rank.
    pub fn has_buffered(&self) -> bool {
        self.has_buffered
    }

    pub fn has_given(&self) -> bool {
        self.has_given
    }

    /// Comes before this rank's last drain.
    pub fn leave(&mut self) {
        if !mem::replace(&mut self.has_left, true) {
            self.lending.leave();
        }
    }

    /// Puts bytes into the file, where this rank can read its own.
    pub fn drain(&mut self, store: Viewed<'_>, scope: Scope) -> Result<()> {
        let Self { lending, cursor, .. } = self;
        match scope {
            _ if self.is_used.as_ref().is_some_and(|latch| !latch.is_set()) => {}
            Scope::Drained => self.last_step = None,
            Scope::Ring => lending.flush_here(cursor, &sink(store)),
            Scope::Node => lending.flush_node(cursor, &sink(store))?,
            Scope::Job => {
                if let Some((step, round)) = &self.last_step {
                    lending.await_step(step.node, step.number, || round.check())?;
                }
                self.last_step = None;
                lending.flush(cursor, &sink(store))?;
            }
        }
        let had_given =
            matches!(scope, Scope::Job | Scope::Drained) && mem::take(&mut self.has_given);
        if scope != Scope::Ring && mem::take(&mut self.has_buffered) || had_given {
            store.file.invalidate(false);
        }
        Ok(())
    }
}

/// Each write is published at once, because the next for the same bytes may be another host's.
fn sink(store: Viewed<'_>) -> impl Sink {
    move |offset, bytes: &[u8]| store.write_at(offset, bytes).and_then(|()| store.file.publish())
}
