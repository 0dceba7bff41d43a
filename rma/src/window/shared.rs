use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use atomic::Atomic;
use bytemuck::Zeroable;

use super::raw::RawWindow;
use crate::error::member;
use crate::runtime::Permit;
use crate::{Backoff, Comm, MemoryKey, Result, SharedMemory, ffi};

/// Words from one target's lock to the next, so that each has a cache line.
const STRIDE: usize = 8;

/// What lets an epoch on a shared window do without its target.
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
    /// Collective, for a shared window on `comm`.
    pub(super) fn new(comm: &Comm, window: &RawWindow) -> Result<Self> {
        let made = (comm.rank() == 0).then(|| SharedMemory::create(comm.size() * STRIDE));
        let made = comm.agree(made.transpose())?;
        let key =
            comm.broadcast(0, made.as_ref().map_or(MemoryKey::zeroed(), SharedMemory::key))?;
        comm.agree(made.map_or_else(|| SharedMemory::attach(key), Ok).and_then(|locks| {
            let bases = (0..comm.size()).map(|rank| base_of(window, member(rank, comm.size())?));
            Ok(Self { locks, bases: bases.collect::<Result<_>>()? })
        }))
    }

    /// Byte `at` of `target`'s part. That part may be read and written there while the window is
    /// live, a `Permit` is held, and this rank holds the target's lock. No reference points into it.
    pub(super) fn address(&self, target: usize, at: usize) -> *mut u8 {
        self.bases[target].wrapping_add(at)
    }

    pub(super) fn lock(&self, target: usize) {
        let word = self.word(target);
        let mut backoff = Backoff::new();
        while word.load(Relaxed) != 0 || word.swap(1, Acquire) != 0 {
            backoff.pause();
        }
    }

    pub(super) fn unlock(&self, target: usize) {
        self.word(target).store(0, Release);
    }

    fn word(&self, target: usize) -> &Atomic<u64> {
        &self.locks[target * STRIDE]
    }
}

fn base_of(window: &RawWindow, rank: std::ffi::c_int) -> Result<*mut u8> {
    let (mut len, mut unit, mut base) = (0, 0, ptr::null_mut::<u8>());
    // SAFETY: the window is live, and the call fills only these three.
    Permit::get()?.call("MPI_Win_shared_query", || unsafe {
        ffi::MPI_Win_shared_query(
            window.handle(),
            rank,
            &mut len,
            &mut unit,
            (&raw mut base).cast(),
        )
    })?;
    Ok(base)
}
