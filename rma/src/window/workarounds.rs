//! What an epoch does around its transfers on a library with [defects](super::defects).

use super::active::Mark;
use super::epoch::Epoch;
use super::lifecycle::Core;
use super::scope::or_abort;
use crate::raw::op::Op;
use crate::runtime::Permit;
use crate::{Error, Result};

/// Transfers between two waits for their targets. MPICH's requests suffice for 32 epochs at once.
const BATCH: usize = 4096;

impl<T> Core<T> {
    /// Comes before a call on `target`. Another rank's lock request must be served while this rank has
    /// no lock of its own, so that includes taking one.
    #[inline(always)]
    pub(super) fn serve_others(&self, permit: &Permit, target: usize) -> Result<()> {
        if self.defects.starves_others && target == self.rank {
            permit.make_progress()
        } else {
            Ok(())
        }
    }
}

impl<T, M> Epoch<'_, '_, T, M> {
    /// Comes before each transfer, once that has passed its checks.
    #[inline(always)]
    pub(super) fn prepare_transfer(&self, target: usize) -> Result<()> {
        if self.window.defects.runs_out_of_requests {
            let earlier = self.pending.started.replace(self.pending.started.get() + 1);
            if earlier >= BATCH {
                self.pace(target, earlier)?;
            }
        }
        self.window.serve_others(self.permit, target)
    }

    #[inline(never)]
    fn pace(&self, target: usize, earlier: usize) -> Result<()> {
        if earlier.is_multiple_of(BATCH) {
            self.pending.targets.take().into_iter().try_for_each(|it| self.await_target(it))?;
        }
        self.pending.targets.borrow_mut().insert(target);
        Ok(())
    }

    /// Returns once `target` has handled the transfers so far.
    fn await_target(&self, target: usize) -> Result<()> {
        let raw = &self.window.raw;
        if !self.is_active {
            return raw.flush(self.permit, raw.rank(target)?);
        }
        // Such an epoch has no flush. MPI promises requests only under a lock, but MPICH gives them here
        // too, and answers in order.
        let (place, mut mark) = (raw.locate_header(target, 0, size_of::<Mark>())?, 0);
        let mark: *mut Mark = &raw mut mark;
        // SAFETY: the epoch is open there, a load reads no operand, and it is complete before `mark` goes.
        let mut request =
            unsafe { raw.request_get_accumulate(self.permit, place, Op::LOAD, mark, mark)? };
        or_abort(self.permit.wait(&mut request));
        Ok(())
    }

    #[inline(always)]
    pub(super) fn note_flush(&self, target: usize) {
        if self.pending.started.get() > BATCH {
            self.pending.targets.borrow_mut().remove(&target);
        }
    }

    /// Comes after a compare-and-swap has started.
    #[inline(always)]
    pub(super) fn note_swap(&self, target: usize, at: usize) -> Result<()> {
        let Core { raw, defects, .. } = self.window;
        if defects.reorders_swaps && self.is_active {
            self.pending.swaps.borrow_mut().insert((target, at));
        } else if defects.reorders_swaps {
            raw.flush(self.permit, raw.rank(target)?)?;
        }
        Ok(())
    }

    /// Refuses an atomic call on `len` elements that could overtake a compare-and-swap.
    #[inline(always)]
    pub(super) fn check_order(&self, target: usize, at: usize, len: usize) -> Result<()> {
        let elements = (target, at)..(target, at.saturating_add(len));
        if self.window.defects.reorders_swaps
            && self.pending.swaps.borrow().range(elements).next().is_some()
        {
            return Err(Error::Invalid(
                "under Open MPI 4's `osc pt2pt`, this call could overtake a compare-and-swap of the \
                 same element; make it in the next epoch, or give mpiexec `--mca osc sm,ucx`"
                    .into(),
            ));
        }
        Ok(())
    }
}
