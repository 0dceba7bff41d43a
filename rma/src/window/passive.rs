//! Completing transfers within an epoch in which the targets take no part.

use bytemuck::Pod;

use super::epoch::{Epoch, Targets};
use super::lifecycle::{Core, Mode, Window};
use super::scope::{finally, or_abort};
use crate::error::unsigned;
use crate::raw::op::{Integer, Number, Op};
use crate::raw::window::Place;
use crate::runtime::Permit;
use crate::{Comm, Result};

/// A mode in which targets take no part, and transfers can be completed before the epoch ends:
/// [`Lock`](super::Lock) or [`LockAll`](super::LockAll).
pub trait Passive: Mode {}

impl<T: Pod, M: Passive> Window<T, M> {
    /// Like `allocate`, on a communicator that is private already. Collective.
    #[doc(hidden)]
    pub fn allocate_on(comm: Comm, len: usize) -> Result<Self> {
        // The header is a byte that can be read from any rank, however short its part.
        Self::create(comm, len, |_| 1)
    }
}

impl<T: Pod, M: Passive> Epoch<'_, '_, T, M> {
    /// Completes the transfers to `target` at both ends, by `MPI_Win_flush`.
    #[inline(always)]
    pub fn flush(&self, target: usize) -> Result<()> {
        self.window.raw.flush(self.permit, self.rank(target)?).map(|()| self.note_flush(target))
    }

    /// Completes all transfers at both ends, by `MPI_Win_flush_all`.
    #[inline(always)]
    pub fn flush_all(&self) -> Result<()> {
        match self.targets {
            // MPI has no epoch then, and would refuse.
            Targets::Locked([]) => Ok(()),
            _ => self
                .window
                .raw
                .flush_all(self.permit)
                .map(|()| self.pending.targets.borrow_mut().clear()),
        }
    }

    /// Runs `body`, whose transfers go to `target` and borrow their buffers only until this returns.
    ///
    /// It ends with `MPI_Win_flush_local`: what was fetched is there, but what was sent may not have
    /// arrived.
    #[inline(always)]
    pub fn flush_local<'batch, R>(
        &self,
        target: usize,
        body: impl FnOnce(&Epoch<'_, 'batch, T, M>) -> Result<R>,
    ) -> Result<R> {
        let (Self { window, permit, datatypes, .. }, rank) = (self, self.rank(target)?);
        // SAFETY: this epoch is open on `target`, and `finally` flushes that within `'batch`.
        let batch = unsafe { Epoch::new(window, permit, datatypes, Targets::One(target)) };
        let flush = || match window.defects.waits_for_all_targets {
            true => or_abort(window.raw.flush_local_all(permit)),
            false => or_abort(window.raw.flush_local(permit, rank)),
        };
        finally(|| body(&batch), flush)
    }

    /// Like [`flush_local`](Self::flush_local) for all targets, by `MPI_Win_flush_local_all`.
    #[inline(always)]
    pub fn flush_local_all<'batch, R>(
        &self,
        body: impl FnOnce(&Epoch<'_, 'batch, T, M>) -> Result<R>,
    ) -> Result<R> {
        let Self { window, permit, datatypes, targets, .. } = *self;
        // SAFETY: this epoch is open on `targets`, and `finally` flushes them within `'batch`.
        let batch = unsafe { Epoch::new(window, permit, datatypes, targets) };
        let flush = || match targets {
            Targets::Locked([]) => {}
            _ => or_abort(window.raw.flush_local_all(permit)),
        };
        finally(|| body(&batch), flush)
    }

    /// A [`put`](Self::put) and a [`flush`](Self::flush): returns when `data` is at `target`.
    #[inline(always)]
    pub fn write(&self, target: usize, at: usize, data: &[T]) -> Result<()> {
        let (place, data) = (self.locate(target, at, data.len())?, data.as_ptr().cast());
        // SAFETY: the epoch is open there, and the put is complete while `data` is borrowed.
        self.complete(place, unsafe { self.window.raw.put(self.permit, place, data, place.layout) })
    }

    /// A [`get`](Self::get) and a [`flush`](Self::flush): returns when `buffer` is filled.
    #[inline(always)]
    pub fn read(&self, target: usize, at: usize, buffer: &mut [T]) -> Result<()> {
        let (place, into) = (self.locate(target, at, buffer.len())?, buffer.as_mut_ptr().cast());
        // SAFETY: the epoch is open there, and the get is complete while `buffer` is borrowed.
        self.complete(place, unsafe { self.window.raw.get(self.permit, place, into, place.layout) })
    }

    /// Completes a transfer to `place`, if it has `started`.
    #[inline(always)]
    fn complete(&self, place: Place, started: Result<()>) -> Result<()> {
        started.map(|()| or_abort(self.window.raw.flush(self.permit, place.rank)))?;
        self.note_flush(unsigned(place.rank));
        Ok(())
    }
}

impl<T: Number, M: Passive> Epoch<'_, '_, T, M> {
    /// Updates one element atomically and returns its previous value, by `MPI_Fetch_and_op` and a
    /// [`flush`](Self::flush).
    #[inline(always)]
    pub fn fetch_and_op(&self, target: usize, at: usize, op: Op<T>, operand: T) -> Result<T> {
        let (place, mut old) = (self.locate_update(target, at, 1, op)?, T::zeroed());
        // SAFETY: the epoch is open there, and the call is complete before its two elements go.
        self.complete(place, unsafe {
            self.start_fetch_and_op(place, op, &raw const operand, &raw mut old)
        })?;
        Ok(old)
    }

    /// Like [`fetch_and_op`](Self::fetch_and_op), but leaves the element as it is.
    #[inline(always)]
    pub fn load(&self, target: usize, at: usize) -> Result<T> {
        self.fetch_and_op(target, at, Op::LOAD, T::zeroed())
    }
}

impl<T: Integer, M: Passive> Epoch<'_, '_, T, M> {
    /// Replaces one element by `new` if it is `expected`, and returns its previous value, by
    /// [`compare_and_swap_into`](Self::compare_and_swap_into) and a [`flush`](Self::flush).
    #[inline(always)]
    pub fn compare_and_swap(&self, target: usize, at: usize, expected: T, new: T) -> Result<T> {
        let (place, mut old) = (self.locate_swap(target, at)?, T::zeroed());
        let (expected, new) = (&raw const expected, &raw const new);
        // SAFETY: the epoch is open there, the width is safe, and the call is complete before its
        // three elements go.
        self.complete(place, unsafe {
            self.window.raw.compare_and_swap(self.permit, place, expected, new, &raw mut old)
        })?;
        Ok(old)
    }
}

impl<T: Pod> Core<T> {
    /// Lends this rank's own part to `body`, within a passive epoch on it.
    ///
    /// # Safety
    /// No transfer of any rank touches that part meanwhile.
    #[inline(always)]
    pub(super) unsafe fn lend_passive<R>(
        &self,
        permit: &Permit,
        body: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        self.raw.sync(permit)?;
        // SAFETY: the caller's promise. The permit keeps the memory there, and any bytes are valid.
        let result = body(unsafe { &mut *self.raw.own() });
        self.raw.sync(permit).map(|()| result)
    }
}
