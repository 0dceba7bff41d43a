//! Epochs on all ranks at once, in which the targets take no part.
//!
//! This is a mode of its own because `MPI_Win_lock_all` takes its locks in no fixed order, and so can
//! deadlock with exclusive ones. Without those it need not take any.

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::epoch::{Epoch, Targets};
use super::lifecycle::{Mode, Window, sealed};
use super::passive::Passive;
use super::scope::{finally, or_abort};
use crate::collective::Operation;
use crate::raw::op::{Number, Op};
use crate::runtime::Permit;
use crate::{Comm, Result};

/// The mode of a [`LockAllWindow`].
#[derive(Debug, Default)]
pub struct LockAll {
    /// Whether `fetch_and_op` has opened its standing epoch.
    is_open: bool,
}

impl sealed::Mode for LockAll {
    fn leave<T: Pod>(window: &mut LockAllWindow<T>) -> Result<()> {
        if window.mode.is_open { window.core.raw.unlock_all(&Permit::get()?) } else { Ok(()) }
    }
}
impl Mode for LockAll {}
impl Passive for LockAll {}

/// A window that any rank accesses at any time, by `MPI_Win_lock_all`, mostly with atomic calls.
///
/// On many networks a transfer waits until its target enters MPI.
pub type LockAllWindow<T> = Window<T, LockAll>;

impl<T: Pod> Window<T, LockAll> {
    /// Exposes `len` zeroed elements on this rank. Collective; lengths may differ.
    pub fn allocate(comm: &(impl Communicator + ?Sized), len: usize) -> Result<Self> {
        Self::allocate_on(Comm::duplicate(comm)?, len)
    }

    /// Runs `body` with every rank as a target. Not collective, and it keeps no rank out.
    ///
    /// On return, its transfers are complete at both ends.
    #[inline]
    pub fn lock_all<'buf, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'_, 'buf, T, LockAll>) -> Result<R>,
    ) -> Result<R> {
        let (permit, core) = (Permit::get()?, &self.core);
        core.raw.lock_all(&permit)?;
        let datatypes = self.datatypes.get();
        // SAFETY: the epoch is open on all ranks, and `finally` closes it within `'buf`.
        let epoch = unsafe { Epoch::new(core, &permit, datatypes, Targets::All) };
        finally(|| body(&epoch), || or_abort(core.raw.unlock_all(&permit)))
    }

    /// Lends this rank's own part to `body`, between two barriers. Collective, since nothing else
    /// keeps the other ranks out.
    pub fn local_all<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (permit, core, call) =
            (Permit::get()?, &self.core, self.enter(Operation::LocalAccess)?);
        let lend = || {
            core.raw.lock_all(&permit)?;
            finally(
                // SAFETY: every rank is in this call, where it has no transfer and starts none, and
                // stays there until this one has joined the gathering below.
                || unsafe { core.lend_passive(&permit, body) },
                || or_abort(core.raw.unlock_all(&permit)),
            )
        };
        finally(lend, || drop(or_abort(call.all_gather(0u8))))
    }
}

impl<T: Number> Window<T, LockAll> {
    /// An [`Epoch::fetch_and_op`] in an epoch that stays open, since opening one can take a message to
    /// every rank. The library refuses the window's other epochs from then on. Not collective.
    #[doc(hidden)]
    pub fn fetch_and_op(&mut self, target: usize, at: usize, op: Op<T>, operand: T) -> Result<T> {
        let (permit, core) = (Permit::get()?, &self.core);
        if !self.mode.is_open {
            core.raw.lock_all(&permit)?;
            self.mode.is_open = true;
        }
        // SAFETY: the epoch is open on all ranks, and the one transfer is complete on return.
        let epoch: Epoch<'_, '_, T, LockAll> =
            unsafe { Epoch::new(core, &permit, self.datatypes.get(), Targets::All) };
        epoch.fetch_and_op(target, at, op, operand)
    }
}
