//! Epochs under shared and exclusive locks, in which the targets take no part.

use std::cell::Cell;

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::epoch::{Epoch, Targets};
use super::passive::Passive;
use super::scope::{finally, or_abort};
use super::window::{Core, Mode, TypedWindow, sealed};
use crate::runtime::Permit;
use crate::window::synchronize::LockKind;
use crate::{Error, Result};

/// The mode of a [`LockWindow`].
#[derive(Debug, Default)]
pub struct Lock {
    /// The targets of the latest `lock_many`, which keeps this so as not to allocate.
    targets: Vec<usize>,
}

impl sealed::Mode for Lock {}
impl Mode for Lock {}
impl Passive for Lock {}

/// A window on whose parts any rank takes shared and exclusive locks, by `MPI_Win_lock`.
///
/// On many networks an epoch waits until its target enters MPI.
pub type LockWindow<T> = TypedWindow<T, Lock>;

impl<T: Pod> TypedWindow<T, Lock> {
    /// Exposes `len` zeroed elements on this rank. Collective; lengths may differ.
    pub fn allocate(comm: &(impl Communicator + ?Sized), len: usize) -> Result<Self> {
        // The header is a byte that can be read from any rank, however short its part.
        Self::create(comm, len, |_| 1)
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
        let (rank, datatypes) = (core.raw.rank(target)?, Cell::from_mut(&mut self.datatypes));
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
    pub fn lock_many<'buf, R>(
        &mut self,
        locks: &[(usize, LockKind)],
        body: impl FnOnce(&mut Epoch<'_, 'buf, T, Lock>) -> Result<R>,
    ) -> Result<R> {
        let (permit, core, targets) = (Permit::get()?, &self.core, &mut self.mode.targets);
        locks.iter().try_for_each(|&(target, _)| core.raw.rank(target).map(drop))?;
        targets.clear();
        targets.extend(locks.iter().map(|&(target, _)| target));
        targets.sort_unstable();
        targets.dedup();
        let is_exclusive = |target| locks.contains(&(target, LockKind::Exclusive));
        let (datatypes, taken) = (Cell::from_mut(&mut self.datatypes), Cell::new(0));
        let run = || {
            for (index, &target) in targets.iter().enumerate() {
                if index > 0 {
                    core.await_lock(&permit, targets[index - 1])?;
                }
                let kind =
                    if is_exclusive(target) { LockKind::Exclusive } else { LockKind::Shared };
                core.raw.lock(&permit, core.raw.rank(target)?, kind)?;
                taken.set(index + 1);
            }
            // SAFETY: the locks opened the epoch, which `finally` closes within `'buf`.
            let mut epoch =
                unsafe { Epoch::new(core, &permit, datatypes, Targets::Several(targets)) };
            epoch.owns_local = is_exclusive(core.rank);
            body(&mut epoch)
        };
        finally(run, || {
            if core.defects.waits_for_all_targets && taken.get() > 1 {
                or_abort(core.raw.flush_local_all(&permit));
            }
            // The last lock goes first: it may not be held yet, and the others must be until it is.
            for &target in targets[..taken.get()].iter().rev() {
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
    fn await_lock(&self, permit: &Permit, target: usize) -> Result<()> {
        if target == self.rank {
            return Ok(());
        }
        let (place, mut byte) = (self.raw.locate_header(target, 0, 1)?, 0);
        // SAFETY: an epoch is open on `target`, and the get is complete before `byte` goes.
        unsafe { self.raw.get(permit, place, &raw mut byte, place.layout)? };
        or_abort(self.raw.flush(permit, place.rank));
        Ok(())
    }
}
