//! Epochs under shared and exclusive locks, in which the targets take no part.

use std::cell::Cell;

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::epoch::{Epoch, Targets};
use super::lifecycle::{Core, Mode, Window, sealed};
use super::passive::Passive;
use super::scope::{finally, or_abort};
use crate::raw::window::LockKind;
use crate::runtime::Permit;
use crate::{Comm, Error, Result};

/// The mode of a [`LockWindow`].
#[derive(Debug, Default)]
pub struct Lock {
    /// Where `lock_many` sorts its locks, so as not to allocate each time.
    sorted: Vec<(usize, LockKind)>,
}

impl sealed::Mode for Lock {}
impl Mode for Lock {}
impl Passive for Lock {}

/// A window on whose parts any rank takes shared and exclusive locks, by `MPI_Win_lock`.
///
/// On many networks an epoch waits until its target enters MPI.
pub type LockWindow<T> = Window<T, Lock>;

impl<T: Pod> Window<T, Lock> {
    /// Exposes `len` zeroed elements on this rank. Collective; lengths may differ.
    pub fn allocate(comm: &(impl Communicator + ?Sized), len: usize) -> Result<Self> {
        Self::allocate_on(Comm::duplicate(comm)?, len)
    }

    /// Runs `body` with a lock on `target`'s part. Not collective.
    ///
    /// On return, its transfers are complete at both ends. A lock on another rank may be taken as
    /// late as the first transfer, so it guards the window and nothing else.
    #[inline]
    pub fn lock<'buf, R>(
        &mut self,
        target: usize,
        kind: LockKind,
        body: impl FnOnce(&mut Epoch<'_, 'buf, T, Lock>) -> Result<R>,
    ) -> Result<R> {
        let (permit, core) = (Permit::get()?, &self.core);
        let (rank, datatypes) = (core.raw.rank(target)?, self.datatypes.get());
        core.serve_others(&permit, target)?;
        core.raw.lock(&permit, rank, kind)?;
        // SAFETY: the lock opened the epoch, which `finally` closes within `'buf`.
        let mut epoch = unsafe { Epoch::new(core, &permit, datatypes, Targets::One(target)) };
        epoch.owns_local = target == core.rank && kind == LockKind::Exclusive;
        finally(|| body(&mut epoch), || or_abort(core.raw.unlock(&permit, rank)))
    }

    /// Like [`lock`](Self::lock), with several targets at once. Not collective.
    ///
    /// The locks are taken in the order of the ranks, so these calls cannot deadlock with each
    /// other. A rank that is named twice gets the stronger lock.
    #[inline]
    pub fn lock_many<'buf, R>(
        &mut self,
        locks: &[(usize, LockKind)],
        body: impl FnOnce(&mut Epoch<'_, 'buf, T, Lock>) -> Result<R>,
    ) -> Result<R> {
        let (permit, core) = (Permit::get()?, &self.core);
        let locks = self.mode.sort(locks);
        let (datatypes, taken) = (self.datatypes.get(), Cell::new(0));
        let run = || {
            for (index, &(target, kind)) in locks.iter().enumerate() {
                core.serve_others(&permit, target)?;
                core.raw.lock(&permit, core.raw.rank(target)?, kind)?;
                taken.set(index + 1);
                if index + 1 < locks.len() && target != core.rank {
                    core.await_lock(&permit, target)?;
                }
            }
            // SAFETY: the locks opened the epoch, which `finally` closes within `'buf`.
            let mut epoch = unsafe { Epoch::new(core, &permit, datatypes, Targets::Locked(locks)) };
            epoch.owns_local = locks.contains(&(core.rank, LockKind::Exclusive));
            body(&mut epoch)
        };
        finally(run, || {
            if core.defects.waits_for_all_targets && taken.get() > 1 {
                or_abort(core.raw.flush_local_all(&permit));
            }
            // The last lock goes first: it may not be held yet, and the others must be until it is.
            for &(target, _) in locks[..taken.get()].iter().rev() {
                or_abort(core.raw.rank(target).and_then(|rank| core.raw.unlock(&permit, rank)));
            }
        })
    }

    /// Lends this rank's own part to `body`, under an exclusive lock. Not collective.
    #[inline]
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.lock(self.rank(), LockKind::Exclusive, |epoch| epoch.local(body))
    }
}

impl Lock {
    /// The strongest of `locks` on each rank, in the order of the ranks.
    #[inline]
    fn sort<'l>(&'l mut self, locks: &'l [(usize, LockKind)]) -> &'l [(usize, LockKind)] {
        if locks.is_sorted_by(|one, next| one.0 < next.0) {
            return locks;
        }
        locks.clone_into(&mut self.sorted);
        self.sorted.sort_unstable_by_key(|&(rank, kind)| (rank, kind == LockKind::Shared));
        self.sorted.dedup_by_key(|&mut (rank, _)| rank);
        &self.sorted
    }
}

impl<T: Pod> Epoch<'_, '_, T, Lock> {
    /// Completes the transfers to this rank's own part, and lends that part to `body`. It is an
    /// error unless the epoch has the exclusive lock on it.
    #[inline]
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        if !self.owns_local {
            return Err(Error::Invalid("the epoch has no exclusive lock on this rank".into()));
        }
        self.flush(self.window.rank)?;
        // SAFETY: a lock on the own rank is held when `MPI_Win_lock` returns, and in this mode other
        // ranks need one too. This rank has no transfer there, and starts none while `self` is lent.
        unsafe { self.window.lend_passive(self.permit, body) }
    }
}

impl<T: Pod> Core<T> {
    /// Returns once the lock that was asked for on `target` is held, which a finished get proves.
    #[inline]
    fn await_lock(&self, permit: &Permit, target: usize) -> Result<()> {
        let (place, mut byte) = (self.raw.locate_header(target, 0, 1)?, 0);
        // SAFETY: an epoch is open on `target`, and the get is complete before `byte` goes.
        unsafe { self.raw.get(permit, place, &raw mut byte, place.layout)? };
        or_abort(self.raw.flush(permit, place.rank));
        Ok(())
    }
}
