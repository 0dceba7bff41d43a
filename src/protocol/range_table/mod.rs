//! Groups of read and write requests on spans of numbers, such as keys or offsets.
//!
//! The home's window lists every request that is held or waited for. A group is granted whole, when
//! no other owner holds a conflicting request and none has been waiting for one since before. Whoever
//! takes a group out of the list grants what that sets free. Waiting for a group is refused where
//! it could never end.
//!
//! [`policy`] says what conflicts, [`layout`] and [`store`] keep the requests, [`queue`] and
//! [`nesting`] have the rules, and [`steps`] and [`slots`] the transactions. [`spread`] makes one table of several.

mod holding;
mod layout;
mod ledger;
mod nesting;
mod policy;
mod queue;
mod slots;
mod spread;
#[cfg(test)]
mod spread_tests;
mod steps;
mod store;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod thread_tests;

use std::io::ErrorKind;
use std::marker::PhantomData;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::Atomic;
use sharedfp_rma::sync::Memory;

pub use self::layout::TableShape;
use self::layout::{NESTED, PASSING, SLOTS, State, WAITING};
use self::nesting::{CYCLE, UPGRADE};
use self::policy::{Entry, Owner};
pub use self::policy::{LockRequest, Mode};
use self::queue::Woken;
use self::slots::{FreeSlot, TakeSlot};
pub use self::spread::{Spread, SpreadTable};
use self::steps::{Check, FULL, GIVES_UP, Join, POLLS, Release, SLEEPS, TakeUnwoken};
use super::list::{END, Id};
use super::turnstile::Turnstile;
use super::waiting::{Attempt, Blocked, NOBODY, Timeout, await_wake_up, keep_trying, poll};
use crate::protocol::fabric::{Fabric, Layout, Payload, Registry, Transaction};
use crate::{Error, Result};

/// One rank's side of a list of requests. Any of its threads may use it at once.
#[derive(Debug)]
pub struct RangeTable<F, M = Atomic<u64>> {
    /// What carries it.
    pub fabric: F,
    shape: TableShape,
    /// No other table of this process has had it, so a forgotten guard counts in none of them.
    id: usize,
    /// A rank has one wake-up, so its other waiting threads poll for their turn.
    sleeping: Turnstile<M>,
}

impl<F: Fabric> RangeTable<F> {
    /// The window that `shape` needs.
    pub fn layout(shape: TableShape) -> Layout {
        Layout { words: 0, bytes: shape.bytes() }
    }

    /// `fabric` must have that [layout](Self::layout).
    pub fn new(fabric: F, shape: TableShape) -> Self {
        Self::with_turnstile(fabric, shape, Turnstile::default())
    }
}

impl<F: Fabric, M: Memory> RangeTable<F, M> {
    /// Like [`new`](RangeTable::new), with the turnstile that picks the thread that sleeps.
    pub fn with_turnstile(fabric: F, shape: TableShape, sleeping: Turnstile<M>) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self { fabric, shape, id: MADE.fetch_add(1, Relaxed), sleeping }
    }

    /// Takes all of `requests`, if that is possible within `timeout`.
    #[inline(always)]
    pub fn acquire(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        match self.take_slot(requests)? {
            Some(Ok(slot)) => Ok(Ok(self.granted(slot))),
            tried => self.contend(requests, timeout, tried.and_then(Attempt::err)),
        }
    }

    /// Goes on where the short way was closed, or `blocked`.
    #[inline(never)]
    fn contend(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
        blocked: Option<Blocked>,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        // Across a network a try costs a round trip, and saves none.
        if timeout == Timeout::Zero || self.fabric.is_local() {
            let tried =
                blocked.map_or_else(|| self.attempt(requests, Timeout::Zero), |it| Ok(Err(it)))?;
            if tried.is_ok() || timeout == Timeout::Zero {
                return Ok(tried);
            }
            let try_again = || self.take_slot(requests).map(|tried| tried?.ok()).transpose();
            if let Some(slot) = keep_trying(&self.fabric, try_again) {
                return Ok(Ok(self.granted(slot?)));
            }
        }
        self.queue(requests, timeout, self.waits_as())
    }

    /// The same in one step, for the only thread of its rank that waits.
    pub fn attempt(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        self.join(requests, timeout, self.waits_as(), SLEEPS)
    }

    /// Like [`acquire`](Self::acquire), but waits only for holders.
    fn pass(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        self.queue(requests, timeout, PASSING)
    }

    fn queue(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
        state: State,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        // It is an error if this thread is the sleeper, and has come here by a report of its wait.
        let sleeper = self.sleeping.enter(Timeout::Zero).ok().flatten();
        self.join(requests, timeout, state, if sleeper.is_some() { SLEEPS } else { POLLS })
    }

    fn waits_as(&self) -> State {
        if self.is_held_by_this_thread() { NESTED } else { WAITING }
    }

    /// Tries the [short way](slots), or gives `None` if that is closed.
    #[inline(always)]
    fn take_slot(&self, requests: &[LockRequest]) -> Result<Option<Attempt<Id>>> {
        let (&[request], true) = (requests, self.fabric.is_local()) else { return Ok(None) };
        let entry = Entry { request, owner: self.owner() };
        let tried = self.fabric.transact(TakeSlot { entry, room: self.shape.room_for(request) })?;
        Ok(match (tried.value, tried.blocker) {
            (END, NOBODY) => None,
            (END, holder) => Some(Err(Blocked(holder as usize))),
            (slot, _) => Some(Ok(slot)),
        })
    }

    #[inline(always)]
    fn owner(&self) -> Owner {
        Owner { rank: self.fabric.rank() as u32, thread: self.sleeping.0.this_thread() as u32 }
    }

    #[inline(always)]
    fn granted(&self, group: Id) -> Granted<'_, F, M> {
        self.count_holding(1);
        Granted { table: self, group, on_this_thread: PhantomData }
    }

    fn join(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
        state: State,
        waits_by: u32,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        if requests.is_empty() {
            return Ok(Ok(Granted { table: self, group: END, on_this_thread: PhantomData }));
        } else if requests.len() as u64 > self.shape.capacity {
            return Err(self.full());
        }
        let if_blocked = if timeout == Timeout::Zero { GIVES_UP } else { waits_by };
        let join = Join { shape: self.shape, owner: self.owner(), state: state.into(), if_blocked };
        let joined = self.step(join, requests)?;
        self.check_refusal(joined.value)?;
        let release = Release { shape: self.shape, group: joined.value };
        let check = |leaves: bool| self.step(Check { release, leaves: leaves.into() }, &[]);
        let ended = if if_blocked == POLLS {
            poll(&self.fabric, joined, timeout, check)?
        } else {
            await_wake_up(&self.fabric, joined, timeout, check)?
        };
        Ok(ended.map(|_| self.granted(joined.value)))
    }

    /// Whether this thread holds any group here.
    pub fn is_held_by_this_thread(&self) -> bool {
        self.count_holding(0) > 0
    }

    /// Runs a transaction, and wakes the ranks that it set free.
    #[inline(never)]
    fn step<T: Transaction>(&self, step: T, requests: &[LockRequest]) -> Result<T::Reply> {
        let mut woken = Woken::default();
        let (input, output) = (bytemuck::cast_slice(requests), bytemuck::bytes_of_mut(&mut woken));
        let reply = self.fabric.transact_with(step, Payload { input, output })?;
        if woken[0] != 0 {
            self.wake(&mut woken)?;
        }
        Ok(reply)
    }

    #[inline(never)]
    fn wake(&self, woken: &mut Woken) -> Result<()> {
        loop {
            for name in *woken {
                let Some(rank) = name.checked_sub(1) else { return Ok(()) };
                self.fabric.wake(rank as usize, 0)?;
            }
            let payload = Payload { input: &[], output: bytemuck::bytes_of_mut(woken) };
            self.fabric.transact_with(TakeUnwoken(self.shape), payload)?;
        }
    }

    /// Changes the number of groups that this thread holds here, and returns it.
    #[inline]
    fn count_holding(&self, change: isize) -> usize {
        holding::count((self.id, self.sleeping.0.this_thread()), change)
    }

    /// Fails if a refusal stands in place of the `group`.
    fn check_refusal(&self, group: Id) -> Result<()> {
        match group {
            FULL => Err(self.full()),
            UPGRADE | CYCLE => Err(nesting::deadlock(group)),
            _ => Ok(()),
        }
    }

    #[cold]
    fn full(&self) -> Error {
        let cause = format!("more than {} locks would be held or waited for", self.shape.capacity);
        Error::new(ErrorKind::OutOfMemory, cause)
            .hint("release some, or raise the capacity in the options")
    }
}

/// A group of requests, held until this is released or dropped.
#[derive(Debug)]
pub struct Granted<'c, F: Fabric, M: Memory = Atomic<u64>> {
    table: &'c RangeTable<F, M>,
    group: Id,
    on_this_thread: PhantomData<*const ()>,
}

impl<F: Fabric, M: Memory> Granted<'_, F, M> {
    /// Gives the requests up, if that is still to do.
    #[inline]
    pub fn release(&mut self) -> Result<()> {
        let group = mem::replace(&mut self.group, END);
        if group == END {
            return Ok(());
        }
        let RangeTable { fabric, shape, .. } = self.table;
        self.table.count_holding(-1);
        if group <= SLOTS && fabric.is_local() && fabric.transact(FreeSlot(group))? == 0 {
            return Ok(());
        }
        self.table.step(Release { shape: *shape, group }, &[])
    }
}

impl<F: Fabric, M: Memory> Drop for Granted<'_, F, M> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            error.during("release", None).report_from_drop();
        }
    }
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Join>();
    registry.add::<Check>();
    registry.add::<Release>();
    registry.add::<TakeUnwoken>();
    registry.add::<steps::IsAwaited>();
    registry.add::<ledger::Enter>();
    registry.add::<ledger::Leave>();
}
