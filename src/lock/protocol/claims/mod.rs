//! Groups of read and write claims on spans of numbers: the one mechanism behind `RwLock`, whose
//! claims are all of one number, `LockTable`, and a file's byte ranges.
//!
//! The home's window lists every claim that is held or waited for. A group is granted whole, when
//! no other owner holds a conflicting claim and none has been waiting for one since before. Whoever
//! takes a group out of the list grants what that sets free. Waiting for a group is refused where
//! it could never end. [`policy`] has the rules, [`store`] the list, and [`steps`] the transactions.

mod policy;
pub mod steps;
mod store;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io::ErrorKind;
use std::marker::PhantomData;
use std::{mem, ptr};

use sharedfp_rma::Backoff;

use self::policy::Owner;
pub use self::policy::{Claim, Mode};
use self::steps::{CYCLE, FULL, Join, Leave, Release, UPGRADE, ranks_in};
pub use self::store::Shape;
use self::store::{END, Id};
use super::{Attempt, Patience, Turnstile, settle, stand_back, this_thread};
use crate::fabric::{Fabric, Layout, Payload, Transaction};
use crate::{Error, Result};

thread_local! {
    /// The address of each [`Claims`] in which this thread holds groups, and how many.
    static HOLDING: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
}

/// One rank's side of a list of claims. Any of its threads may use it at once.
#[derive(Debug)]
pub struct Claims<F> {
    /// What carries it.
    pub fabric: F,
    shape: Shape,
    /// A rank has one place in the queue.
    queueing: Turnstile,
}

impl<F: Fabric> Claims<F> {
    /// The window that `shape` needs.
    pub fn layout(shape: Shape) -> Layout {
        Layout { words: 0, bytes: shape.bytes() }
    }

    /// `fabric` must have that [layout](Self::layout).
    pub fn new(fabric: F, shape: Shape) -> Self {
        Self { fabric, shape, queueing: Turnstile::default() }
    }

    /// Takes all of `claims`, if that is possible within `patience`.
    #[inline]
    pub fn acquire(&self, claims: &[Claim], patience: Patience) -> Result<Attempt<Granted<'_, F>>> {
        let mut backoff = Backoff::new();
        loop {
            let tried = self.attempt(claims, Patience::None)?;
            if tried.is_ok() || patience == Patience::None {
                return Ok(tried);
            }
            stand_back();
            if let Some(_pass) = self.queueing.enter(Patience::None)? {
                return self.attempt(claims, patience);
            } else if patience.is_spent() {
                return Ok(tried);
            }
            // The thread in the queue may be waiting for this one, which therefore keeps trying.
            backoff.pause();
        }
    }

    /// The protocol itself. One thread of a rank at a time may have any patience.
    #[inline]
    pub fn attempt(&self, claims: &[Claim], patience: Patience) -> Result<Attempt<Granted<'_, F>>> {
        if claims.is_empty() {
            return Ok(Ok(Granted { claims: self, group: END, on_this_thread: PhantomData }));
        } else if claims.len() as u64 > self.shape.capacity {
            return Err(self.full());
        }
        let join = Join {
            shape: self.shape,
            owner: Owner { rank: self.fabric.rank() as u32, thread: this_thread() as u32 },
            is_holding: (self.count_holding(0) > 0).into(),
            may_wait: (patience != Patience::None).into(),
        };
        let payload = Payload { input: bytemuck::cast_slice(claims), output: &mut [] };
        let joined = self.fabric.transact_with(join, payload)?;
        let deadlock = |cause| Error::new(ErrorKind::Deadlock, cause);
        match joined.value {
            FULL => return Err(self.full()),
            UPGRADE => {
                let error =
                    deadlock("upgrading a read lock that another holder shares could deadlock");
                return Err(error.cure("release it and then ask for the write lock"));
            }
            CYCLE => {
                let error = deadlock("its holder is waiting for a lock that this thread holds");
                return Err(error.cure("release that, or ask for both in one group"));
            }
            _ => {}
        }
        let leave = || self.give_up(Leave(Release { shape: self.shape, group: joined.value }));
        Ok(settle(&self.fabric, joined, patience, leave)?.map(|_| {
            self.count_holding(1);
            Granted { claims: self, group: joined.value, on_this_thread: PhantomData }
        }))
    }

    /// Runs a step that takes a group out of the list, and wakes the ranks that it set free.
    #[inline]
    fn give_up<T: Transaction>(&self, step: T) -> Result<T::Reply> {
        let len = self.fabric.size().div_ceil(8);
        let (mut few, mut many) = ([0; 32], Vec::new());
        let woken = few.get_mut(..len).unwrap_or_else(|| {
            many.resize(len, 0);
            &mut many
        });
        let reply = self.fabric.transact_with(step, Payload { input: &[], output: woken })?;
        for (byte, &mut bits) in (0..).zip(woken) {
            ranks_in(byte, bits).try_for_each(|rank| self.fabric.wake(rank as usize, 0))?;
        }
        Ok(reply)
    }

    /// Changes the number of groups that this thread holds here, and returns it.
    #[inline]
    fn count_holding(&self, change: isize) -> usize {
        let address = ptr::from_ref(self).addr();
        let update = |holding: &RefCell<Vec<(usize, usize)>>| {
            let mut holding = holding.borrow_mut();
            let known = holding.iter().position(|&(other, _)| other == address);
            let count =
                known.map_or(0, |at| holding.swap_remove(at).1).saturating_add_signed(change);
            holding.extend((count > 0).then_some((address, count)));
            count
        };
        HOLDING.try_with(update).unwrap_or(0)
    }

    #[cold]
    fn full(&self) -> Error {
        let cause = format!("more than {} locks would be held or waited for", self.shape.capacity);
        Error::new(ErrorKind::OutOfMemory, cause)
            .cure("release some; a table's `capacity` can be raised")
    }
}

/// A group of claims, held until this is released or dropped.
#[derive(Debug)]
pub struct Granted<'c, F: Fabric> {
    claims: &'c Claims<F>,
    group: Id,
    on_this_thread: PhantomData<*const ()>,
}

impl<F: Fabric> Granted<'_, F> {
    /// Gives the claims up, if that is still to do.
    #[inline]
    pub fn release(&mut self) -> Result<()> {
        let group = mem::replace(&mut self.group, END);
        if group == END {
            return Ok(());
        }
        self.claims.count_holding(-1);
        self.claims.give_up(Release { shape: self.claims.shape, group })
    }
}

impl<F: Fabric> Drop for Granted<'_, F> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            error.during("release", None).report_from_drop();
        }
    }
}
