use atomic::Atomic;
use bytemuck::Zeroable;

use super::raw::RawWindow;
use crate::collective::Collective;
use crate::sync::{Locked, Memory};
use crate::{MemoryKey, Result, SharedMemory};

/// Words from one target's lock to the next, so that each has a cache line.
const STRIDE: usize = 8;

/// Locks and addresses with which an epoch on a shared window never waits for its target.
///
/// MPICH sends the target a request for every lock, and version 4.0 for every get, even on one
/// node. A busy target would then stall everyone. So ranks settle whose epoch is next with a CPU
/// atomic, which lets them promise `MPI_MODE_NOCHECK`, and transfers are loads and stores.
#[derive(Debug)]
pub(super) struct SharedAccess {
    locks: SharedMemory,
    /// Where each rank's part of the window is mapped in this process.
    bases: Vec<*mut u8>,
}

// SAFETY: the addresses are valid in the whole process, and are used only under their lock.
unsafe impl Send for SharedAccess {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedAccess {}

impl SharedAccess {
    /// For the shared window that `call` has made.
    pub(super) fn new(call: &Collective<'_>, window: &RawWindow<u8>) -> Result<Self> {
        let comm = call.comm;
        let made = (comm.rank() == 0).then(|| SharedMemory::create(comm.size() * STRIDE));
        let made = call.agree(made.transpose())?;
        let key =
            call.broadcast(0, made.as_ref().map_or(MemoryKey::zeroed(), SharedMemory::key))?;
        call.agree(made.map_or_else(|| SharedMemory::attach(key), Ok).and_then(|locks| {
            let bases = (0..comm.size()).map(|rank| window.shared_address(rank));
            Ok(Self { locks, bases: bases.collect::<Result<_>>()? })
        }))
    }

    /// Byte `at` of `target`'s part. That part may be read and written there while the window is
    /// live, a `Permit` is held, and this rank holds the target's lock. No reference points into it.
    pub(super) fn address(&self, target: usize, at: usize) -> *mut u8 {
        self.bases[target].wrapping_add(at)
    }

    pub(super) fn lock(&self, target: usize) -> Locked<'_, Atomic<u64>> {
        self.locks.lock(target * STRIDE)
    }
}
