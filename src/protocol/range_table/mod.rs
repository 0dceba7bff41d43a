//! Groups of read and write requests on spans of numbers: the one mechanism behind `RwLock`, whose
//! requests are all of one number, `LockTable`, and a file's byte ranges.
//!
//! The home's window lists every request that is held or waited for. A group is granted whole, when
//! no other owner holds a conflicting request and none has been waiting for one since before. Whoever
//! takes a group out of the list grants what that sets free. Waiting for a group is refused where
//! it could never end.
//!
//! [`policy`] says what conflicts, [`layout`] and [`store`] keep the requests, [`queue`] and
//! [`nesting`] have the rules, and [`steps`] the transactions.

mod layout;
mod nesting;
mod policy;
mod queue;
pub mod steps;
mod store;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod thread_tests;

use std::cell::RefCell;
use std::io::ErrorKind;
use std::marker::PhantomData;
use std::{mem, ptr};

use sharedfp_rma::Atomic;
use sharedfp_rma::sync::Memory;

pub use self::layout::Shape;
use self::layout::{NESTED, WAITING};
use self::nesting::{CYCLE, UPGRADE};
use self::policy::Owner;
pub use self::policy::{LockRequest, Mode};
use self::queue::Woken;
use self::steps::{Check, FULL, GIVES_UP, Join, POLLS, Release, SLEEPS, TakeUnwoken};
use super::list::{END, Id};
use super::turnstile::Turnstile;
use super::waiting::{Attempt, Timeout, await_wake_up, poll, stand_back};
use crate::protocol::fabric::{Fabric, Layout, Payload, Transaction};
use crate::{Error, Result};

thread_local! {
    /// For each [`RangeTable`] in which this thread holds groups: its address, the thread (loom's
    /// threads share this list), and how many.
    static HOLDING: RefCell<Vec<((usize, u64), usize)>> = const { RefCell::new(Vec::new()) };
}

/// One rank's side of a list of requests. Any of its threads may use it at once.
#[derive(Debug)]
pub struct RangeTable<F, M = Atomic<u64>> {
    /// What carries it.
    pub fabric: F,
    shape: Shape,
    /// A rank has one wake-up, so its other waiting threads poll for their turn.
    sleeping: Turnstile<M>,
}

impl<F: Fabric> RangeTable<F> {
    /// The window that `shape` needs.
    pub fn layout(shape: Shape) -> Layout {
        Layout { words: 0, bytes: shape.bytes() }
    }

    /// `fabric` must have that [layout](Self::layout).
    pub fn new(fabric: F, shape: Shape) -> Self {
        Self::with_turnstile(fabric, shape, Turnstile::default())
    }
}

impl<F: Fabric, M: Memory> RangeTable<F, M> {
    /// Like [`new`](RangeTable::new), with the turnstile that picks the thread that sleeps.
    pub fn with_turnstile(fabric: F, shape: Shape, sleeping: Turnstile<M>) -> Self {
        Self { fabric, shape, sleeping }
    }

    /// Takes all of `requests`, if that is possible within `timeout`.
    #[inline]
    pub fn acquire(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        // Elsewhere a try costs a round trip, and saves none.
        if timeout == Timeout::Zero || self.fabric.is_local() {
            let tried = self.attempt(requests, Timeout::Zero)?;
            if tried.is_ok() || timeout == Timeout::Zero {
                return Ok(tried);
            }
            stand_back();
        }
        let pass = self.sleeping.enter(Timeout::Zero)?;
        self.join(requests, timeout, if pass.is_some() { SLEEPS } else { POLLS })
    }

    /// The same in one step, for the only thread of its rank that waits.
    #[inline]
    pub fn attempt(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        self.join(requests, timeout, if timeout == Timeout::Zero { GIVES_UP } else { SLEEPS })
    }

    #[inline]
    fn join(
        &self,
        requests: &[LockRequest],
        timeout: Timeout,
        if_blocked: u32,
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        if requests.is_empty() {
            return Ok(Ok(Granted { table: self, group: END, on_this_thread: PhantomData }));
        } else if requests.len() as u64 > self.shape.capacity {
            return Err(self.full());
        }
        let join = Join {
            shape: self.shape,
            owner: Owner {
                rank: self.fabric.rank() as u32,
                thread: self.sleeping.0.this_thread() as u32,
            },
            state: if self.is_held_by_this_thread() { NESTED } else { WAITING }.into(),
            if_blocked,
        };
        let joined = self.step(join, requests)?;
        match joined.value {
            FULL => return Err(self.full()),
            UPGRADE | CYCLE => return Err(nesting::deadlock(joined.value)),
            _ => {}
        }
        let release = Release { shape: self.shape, group: joined.value };
        let check = |leaves: bool| self.step(Check { release, leaves: leaves.into() }, &[]);
        let ended = if if_blocked == POLLS {
            poll(&self.fabric, joined, timeout, check)?
        } else {
            await_wake_up(&self.fabric, joined, timeout, check)?
        };
        Ok(ended.map(|_| {
            self.count_holding(1);
            Granted { table: self, group: joined.value, on_this_thread: PhantomData }
        }))
    }

    /// Whether this thread holds any group here.
    pub fn is_held_by_this_thread(&self) -> bool {
        self.count_holding(0) > 0
    }

    /// Runs a transaction, and wakes the ranks that it set free.
    #[inline]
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
        let key = (ptr::from_ref(self).addr(), self.sleeping.0.this_thread());
        let update = |holding: &RefCell<Vec<((usize, u64), usize)>>| {
            let mut holding = holding.borrow_mut();
            let known = holding.iter().position(|&(other, _)| other == key);
            let count =
                known.map_or(0, |at| holding.swap_remove(at).1).saturating_add_signed(change);
            holding.extend((count > 0).then_some((key, count)));
            count
        };
        HOLDING.try_with(update).unwrap_or(0)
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
        self.table.count_holding(-1);
        self.table.step(Release { shape: self.table.shape, group }, &[])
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
