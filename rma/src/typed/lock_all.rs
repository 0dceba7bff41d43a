//! Epochs on all ranks at once, in which the targets take no part.
//!
//! This is a mode of its own because `MPI_Win_lock_all` takes its locks in no fixed order, and so can
//! deadlock with exclusive ones. Without those it need not take any.

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::epoch::{Epoch, Targets};
use super::passive::Passive;
use super::scope::{finally, or_abort};
use super::window::{Mode, TypedWindow, sealed};
use crate::Result;
use crate::collective::Operation;
use crate::runtime::Permit;

/// The mode of a [`LockAllWindow`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LockAll;

impl sealed::Mode for LockAll {}
impl Mode for LockAll {}
impl Passive for LockAll {}

/// A window that any rank accesses at any time, by `MPI_Win_lock_all`, mostly with atomic calls.
///
/// On many networks a transfer waits until its target enters MPI.
pub type LockAllWindow<T> = TypedWindow<T, LockAll>;

impl<T: Pod> TypedWindow<T, LockAll> {
    /// Exposes `len` zeroed elements on this rank. Collective; lengths may differ.
    pub fn allocate(comm: &(impl Communicator + ?Sized), len: usize) -> Result<Self> {
        Self::create(comm, len, |_| 0)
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
