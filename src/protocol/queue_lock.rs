//! The queue lock: a mutex over ranks that guards one 64-bit value.
//!
//! The home's window holds the value and a waitlist byte per rank.
//!
//! - **Acquire** is one exclusive epoch, which reads the window and sets the rank's own byte. If no
//!   other byte was set, the rank holds the lock and the value that it read. Otherwise it waits for
//!   a wake-up, which carries the value; the one that it read is stale by then.
//! - **Release** is one exclusive epoch, which clears the byte and marks the next waiter after
//!   itself, in cyclic rank order, as the holder. Then it wakes that rank. With no waiter, it stores
//!   the value.
//!
//! While any byte is set, exactly one says `HOLDING`, so the lock passes from hand to hand and a
//! newcomer cannot slip in. The hand-over goes round the ranks, so a waiter sees each other rank
//! served at most once before itself. No waiter polls the window.
//!
//! What makes an epoch exclusive is up to the fabric: `MPI_Win_lock` over RMA, a CPU
//! spin lock in shared memory, or a server that runs one request at a time.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Backoff;
use static_assertions::const_assert_eq;

use super::waiting::{Attempt, Caller, LockState, NOBODY, Timeout, await_wake_up};
use crate::Result;
use crate::protocol::fabric::{Epoch, Fabric, Layout, Payload, Registry, Transaction};
use crate::tunables::POINTER_TRY;

/// The window. Its waitlist runs on for as many bytes as there are ranks.
#[repr(C)]
struct Window {
    value: u64,
    waitlist: [u8; 0],
}

const VALUE: usize = offset_of!(Window, value);
const WAITLIST: usize = offset_of!(Window, waitlist);
// One get fetches both, and the window's zeros must mean an idle lock.
const_assert_eq!(VALUE, 0);
const_assert_eq!(WAITLIST, size_of::<u64>());
const_assert_eq!(IDLE, 0);

const IDLE: u8 = 0;
const WAITING: u8 = 1;
const HOLDING: u8 = 2;

/// One rank's side of the queue lock. One thread of the rank uses it at a time.
#[derive(Debug)]
pub struct QueueLock<'f, F>(pub &'f F);

impl<F: Fabric> QueueLock<'_, F> {
    /// The window that `ranks` ranks need.
    pub fn layout(ranks: usize) -> Layout {
        Layout { words: 0, bytes: WAITLIST + ranks }
    }

    /// Waits for the lock, and returns the value that it guards.
    pub fn acquire(&self) -> Result<u64> {
        Ok(self.attempt(Timeout::Never)??)
    }

    /// The same, for a caller that holds it only for a moment. In shared memory it first tries for a
    /// while to find the lock free, and so bounds by time how far later callers get ahead.
    ///
    /// With more ranks than cores, a hand-over goes to a rank that is not running. If those that run
    /// queued behind it, the queue would never empty, and every turn would cost a context switch.
    pub fn acquire_briefly(&self) -> Result<u64> {
        let poll = |backoff: &Backoff| {
            let tries = self.0.is_local() && backoff.waited() < POINTER_TRY.get();
            if tries {
                self.attempt(Timeout::Zero).map(|it| it.ok()).transpose()
            } else {
                Some(self.acquire())
            }
        };
        Backoff::new().repeat(poll, |backoff| self.0.pause(backoff))
    }

    /// Takes the lock, if that is possible within `timeout`.
    pub fn attempt(&self, timeout: Timeout) -> Result<Attempt<u64>> {
        let caller = Caller::of(self.0);
        let joined =
            self.0.transact(Join { caller, may_wait: (timeout != Timeout::Zero).into() })?;
        let check = |leaves: bool| self.0.transact(Check { caller, leaves: leaves.into() });
        await_wake_up(self.0, joined, timeout, check)
    }

    /// Leaves `value` for the next holder.
    pub fn release(&self, value: u64) -> Result<()> {
        match self.0.transact(Release { caller: Caller::of(self.0), value })? {
            NOBODY => Ok(()),
            next => self.0.wake(next as usize, value),
        }
    }
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Join>();
    registry.add::<Check>();
    registry.add::<Release>();
}

/// What the window held at the start of an epoch.
struct Survey {
    value: u64,
    holder: u64,
    /// The first waiter after the caller.
    next: u64,
}

impl Caller {
    fn byte(self) -> usize {
        WAITLIST + self.rank as usize
    }

    fn survey(self, epoch: &mut impl Epoch) -> Result<Survey> {
        /// One get serves up to 1,024 ranks, with no allocation.
        const PIECE: usize = WAITLIST + 1024;

        let mut found = Survey { value: 0, holder: NOBODY, next: NOBODY };
        let mut buffer = [0; PIECE];
        let end = WAITLIST + self.size as usize;
        for at in (0..end).step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min(end - at)];
            epoch.read(at, piece)?;
            let (value, states) = piece.split_at(WAITLIST.saturating_sub(at));
            if at == VALUE {
                found.value = bytemuck::pod_read_unaligned(value);
            }
            let me = u64::from(self.rank);
            for (rank, &state) in (at.saturating_sub(WAITLIST) as u64..).zip(states) {
                if state == HOLDING {
                    found.holder = rank;
                } else if state == WAITING && (found.next == NOBODY || found.next < me && rank > me)
                {
                    found.next = rank;
                }
            }
        }
        Ok(found)
    }
}

/// Joins the waitlist, as the holder if it is empty.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Join {
    caller: Caller,
    may_wait: u64,
}

impl Transaction for Join {
    type Reply = LockState;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<LockState> {
        let Survey { value, holder, .. } = self.caller.survey(epoch)?;
        if holder == NOBODY {
            epoch.write(self.caller.byte(), &[HOLDING])?;
        } else if self.may_wait != 0 {
            epoch.write(self.caller.byte(), &[WAITING])?;
        }
        Ok(LockState { blocker: holder, value })
    }
}

/// Tells who holds the lock. With `leaves`, a caller that does not stops waiting.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Check {
    caller: Caller,
    leaves: u64,
}

impl Transaction for Check {
    type Reply = LockState;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<LockState> {
        let Survey { holder, .. } = self.caller.survey(epoch)?;
        if holder == self.caller.rank.into() {
            return Ok(LockState { blocker: NOBODY, value: 0 });
        } else if self.leaves != 0 {
            epoch.write(self.caller.byte(), &[IDLE])?;
        }
        Ok(LockState { blocker: holder, value: holder })
    }
}

/// Leaves the waitlist, and replies with the new holder.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Release {
    caller: Caller,
    value: u64,
}

impl Transaction for Release {
    type Reply = u64;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<u64> {
        let Survey { next, .. } = self.caller.survey(epoch)?;
        epoch.write(self.caller.byte(), &[IDLE])?;
        match next {
            NOBODY => epoch.write(VALUE, &self.value.to_ne_bytes())?,
            // The wake-up carries the value, and the last of the run of holders stores it.
            _ => epoch.write(WAITLIST + next as usize, &[HOLDING])?,
        }
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(50))]

        #[test]
        fn the_lock_goes_round_thousands_of_ranks_in_cyclic_order(
            arrivals in prop::sample::subsequence((0..2100).collect::<Vec<u32>>(), 1..40)
                .prop_shuffle()
        ) {
            let caller = |rank| Caller { rank, size: 2100 };
            let join = |rank| Join { caller: caller(rank), may_wait: 1 };
            let mut image = vec![0u8; WAITLIST + 2100];
            for &rank in &arrivals {
                let holder = join(rank).run(&mut image, Payload::default())?.blocker;
                prop_assert_eq!(holder == NOBODY, rank == arrivals[0]);
            }
            let mut expected = arrivals.clone();
            expected.sort_by_key(|&rank| (rank < arrivals[0], rank));
            for (turn, &rank) in expected.iter().enumerate() {
                let next = Release { caller: caller(rank), value: 7 }.run(&mut image, Payload::default())?;
                prop_assert_eq!(next, expected.get(turn + 1).map_or(NOBODY, |&next| next.into()));
            }
            prop_assert_eq!(join(0).run(&mut image, Payload::default())?.value, 7);
        }
    }
}
