//! Epochs that all ranks enter together.

use std::panic;

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::active::{Active, Mark};
use super::epoch::{Epoch, Targets};
use super::lifecycle::{Mode, Window, sealed};
use super::scope::or_abort;
use crate::runtime::Permit;
use crate::{Comm, Error, Result};

/// The mode of a [`FenceWindow`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Fence;

impl sealed::Mode for Fence {}
impl Mode for Fence {}
impl Active for Fence {}

/// A window whose epochs all ranks enter together, by `MPI_Win_fence`.
pub type FenceWindow<T> = Window<T, Fence>;

impl<T: Pod> Window<T, Fence> {
    /// Exposes `len` zeroed elements on this rank. Collective; lengths may differ.
    pub fn allocate(comm: &(impl Communicator + ?Sized), len: usize) -> Result<Self> {
        Self::create(Comm::duplicate(comm)?, len, |_| size_of::<Mark>())
    }

    /// Runs `body` between two fences, with every rank as a target. Collective.
    ///
    /// On return, all transfers from and to this rank are complete. If `body` fails or panics on
    /// one rank, the others get [`Error::Peer`]; the window stays usable.
    #[inline]
    pub fn fence<'buf, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'_, 'buf, T, Fence>) -> Result<R>,
    ) -> Result<R> {
        let (permit, core) = (Permit::get()?, &self.core);
        or_abort(core.raw.opening_fence(&permit));
        let close = || core.raw.closing_fence(&permit);
        // SAFETY: the fences open and end an epoch on all ranks, and the header is one mark.
        let (outcome, failed) = unsafe {
            let outcome =
                core.run_active(&permit, self.datatypes.get(), Targets::All, 0, body, close);
            (outcome, core.take_mark(&permit, 0))
        };
        let result = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        failed.map_or(Ok(result), |rank| Err(Error::Peer(rank)))
    }
}
