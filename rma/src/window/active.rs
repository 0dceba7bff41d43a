//! What the modes share in which a target opens each epoch too.
//!
//! A rank whose closure fails still closes its epoch. Before that it leaves a mark in the header of
//! each rank that would otherwise wait for it in the next one. So an epoch that succeeds pays only
//! for reading its own header.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use bytemuck::Pod;

use super::datatypes::Datatypes;
use super::epoch::{Epoch, Targets};
use super::lifecycle::{Core, Mode, Window};
use super::scope::or_abort;
use crate::Result;
use crate::raw::op::Op;
use crate::runtime::Permit;

/// A mode in which targets take part in each epoch: [`Fence`](super::Fence) or
/// [`Pscw`](super::Pscw).
pub trait Active: Mode {}

/// A word of a header: 0, or one more than the rank that failed.
pub(super) type Mark = u32;

impl<T: Pod, M: Active> Window<T, M> {
    /// Lends this rank's own part to `body`. Not collective.
    ///
    /// Other ranks reach that part only while this rank is in an epoch, so this waits for nobody.
    #[inline]
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let _permit = Permit::get()?;
        // SAFETY: every rank has this mode, and this one is in no epoch while `self` is borrowed.
        // The permit keeps the memory there, and any bytes are valid elements.
        Ok(body(unsafe { &mut *self.core.raw.own() }))
    }
}

impl<T: Pod> Core<T> {
    /// Runs `body` in the epoch that is open on `targets`, and then calls `close`. If `body` fails or
    /// unwinds, word `slot` of each target's header gets this rank's mark. The caller resumes a panic.
    ///
    /// # Safety
    /// That epoch is open, and `close` ends it.
    #[inline]
    pub(super) unsafe fn run_active<'buf, M, R>(
        &self,
        permit: &Permit,
        datatypes: &RefCell<Datatypes>,
        targets: Targets<'_>,
        slot: usize,
        body: impl FnOnce(&Epoch<'_, 'buf, T, M>) -> Result<R>,
        close: impl FnOnce() -> Result<()>,
    ) -> thread::Result<Result<R>> {
        // SAFETY: the caller's promise; the epoch is closed below, within `'buf`.
        let mut epoch = unsafe { Epoch::new(self, permit, datatypes, targets) };
        epoch.is_active = true;
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&epoch)));
        let mark = self.rank as Mark + 1;
        if !matches!(outcome, Ok(Ok(_))) {
            // SAFETY: the epoch is open, and `mark` outlives it.
            or_abort(unsafe { self.mark(permit, targets, slot, &mark) });
        }
        or_abort(close());
        outcome
    }

    /// # Safety
    /// An epoch is open on `targets`, and `mark` outlives it.
    #[cold]
    unsafe fn mark(
        &self,
        permit: &Permit,
        targets: Targets<'_>,
        slot: usize,
        mark: &Mark,
    ) -> Result<()> {
        (0..self.size).filter(|&rank| targets.contains(rank)).try_for_each(|rank| {
            let place =
                self.raw.locate_header(rank, slot * size_of::<Mark>(), size_of::<Mark>())?;
            // SAFETY: the caller's promise; the place is one mark.
            unsafe { self.raw.accumulate(permit, place, Op::MAX, mark) }
        })
    }

    /// Clears word `slot` of this rank's header, and returns the rank that had marked it.
    ///
    /// # Safety
    /// The header has that word, this rank is in no epoch, and the mode is active.
    #[inline]
    pub(super) unsafe fn take_mark(&self, _: &Permit, slot: usize) -> Option<usize> {
        // SAFETY: the caller's promise. A header ends on a cache line, so its words are aligned.
        let mark = unsafe { &mut *self.raw.own_header().cast::<Mark>().add(slot) };
        let rank = mark.checked_sub(1)?;
        *mark = 0;
        Some(rank as usize)
    }
}
