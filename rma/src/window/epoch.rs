use std::ffi::c_int;
use std::mem;
use std::ops::Range;

use atomic::Atomic;
use bytemuck::Pod;

use super::raw::{Flavor, Place, RawWindow};
use super::shared::SharedAccess;
use super::synchronize::LockKind;
use crate::collective::Operation;
use crate::runtime::Permit;
use crate::sync::Locked;
use crate::{Comm, Error, Result};

/// Bytes that an epoch has in flight at most. Longer transfers go in pieces.
const STAGING: usize = 64 << 10;
/// Puts that an epoch has in flight at most, which bounds the search for overlaps.
const PENDING_PUTS: usize = 32;

/// Memory on each rank that any rank reads and writes in exclusive epochs.
///
/// Dropping it frees it, collectively, except during a panic or where MPI cannot be called.
#[derive(Debug)]
pub struct Window {
    origin: Origin,
    shared: Option<SharedAccess>,
}

/// The part of a window that its open epoch changes.
#[derive(Debug)]
struct Origin {
    raw: RawWindow<u8>,
    /// The only origin buffer that MPI is given. Invariant: MPI may use `..staged` until the next
    /// flush or unlock succeeds, and it is leaked if that never happens. It is a `Vec` that is
    /// reached by `as_mut_ptr` alone, which makes no reference to the bytes.
    staging: Vec<u8>,
    staged: usize,
    /// The target's bytes that puts in flight will write.
    pending: Vec<Range<usize>>,
    in_epoch: bool,
}

impl Window {
    /// Exposes `len` zeroed bytes on this rank, by `MPI_Win_allocate`. Collective; lengths may
    /// differ. On many networks an epoch waits until its target enters MPI.
    pub fn allocate(comm: &Comm, len: usize) -> Result<Self> {
        let call = comm.enter(Operation::Window, [0; 2])?;
        Ok(Self::new(RawWindow::allocate(&call, Flavor::Allocated, len, 0)?, None))
    }

    /// Like [`allocate`](Self::allocate) for ranks of one node, by `MPI_Win_allocate_shared`.
    /// Collective. Its epochs never wait for their target to enter MPI.
    pub fn allocate_shared(comm: &Comm, len: usize) -> Result<Self> {
        let call = comm.enter(Operation::SharedWindow, [0; 2])?;
        if call.rank_on_node()?.1 != comm.size() {
            return Err(Error::Invalid("a shared window needs all ranks on one node".into()));
        }
        let raw = RawWindow::allocate(&call, Flavor::Shared, len, 0)?;
        let shared = SharedAccess::new(&call, &raw)?;
        Ok(Self::new(raw, Some(shared)))
    }

    fn new(raw: RawWindow<u8>, shared: Option<SharedAccess>) -> Self {
        let (staging, pending) = (vec![0; STAGING], Vec::with_capacity(PENDING_PUTS));
        Self { origin: Origin { raw, staging, staged: 0, pending, in_epoch: false }, shared }
    }

    /// The bytes that `rank` exposes, if there is such a rank.
    pub fn len_of(&self, rank: usize) -> Option<usize> {
        self.origin.raw.len(rank)
    }

    /// Opens an exclusive epoch on `target`'s memory, by `MPI_Win_lock`.
    ///
    /// Epochs on one target take effect one after another. The lock itself may be taken as late
    /// as the first transfer, so an epoch guards the window and nothing else.
    pub fn exclusive(&mut self, target: usize) -> Result<Epoch<'_>> {
        let rank = self.origin.raw.rank(target)?;
        if self.origin.in_epoch {
            return Err(Error::Invalid("an earlier epoch on this window was never closed".into()));
        }
        let permit = Permit::get()?;
        let shared = self.shared.as_ref().map(|shared| (shared, shared.lock(target)));
        match shared {
            Some(_) => self.origin.raw.lock_uncontended(&permit, rank)?,
            None => self.origin.raw.lock(&permit, rank, LockKind::Exclusive)?,
        }
        self.origin.in_epoch = true;
        Ok(Epoch { window: &mut self.origin, shared, target, rank, closed: false })
    }

    /// Frees the window, and reports what dropping it would hide. Collective.
    pub fn free(mut self) -> Result<()> {
        if self.origin.in_epoch {
            return Err(Error::Invalid("an epoch on this window was never closed".into()));
        }
        self.origin.raw.free()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.origin.in_epoch {
            mem::forget(mem::take(&mut self.origin.staging));
            self.origin.raw.leak();
        }
    }
}

/// Exclusive access to one rank's part of a [`Window`], until it is closed or dropped.
///
/// Transfers take effect in the order of the calls. MPI leaves overlapping transfers undefined,
/// so the earlier one is completed first. No call here is collective, and none allocates.
#[derive(Debug)]
#[must_use = "the epoch ends when this is dropped"]
pub struct Epoch<'w> {
    window: &'w mut Origin,
    shared: Option<(&'w SharedAccess, Locked<'w, Atomic<u64>>)>,
    target: usize,
    rank: c_int,
    closed: bool,
}

impl Epoch<'_> {
    /// Writes `data` at byte `at`. It is at the target after the next flush, or the epoch's end.
    pub fn put<T: Pod>(&mut self, at: usize, data: &[T]) -> Result<()> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.window.raw.check_bounds(self.target, at, data.len())?;
        let permit = Permit::get()?;
        if let Some((shared, _)) = &self.shared {
            let place = shared.address(self.target, at);
            // SAFETY: see `SharedAccess::address`; the range was checked and the lock is held.
            unsafe { place.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
            return Ok(());
        }
        for (piece, at) in data.chunks(STAGING).zip((at..).step_by(STAGING)) {
            let (origin, place) = self.stage(&permit, at..at + piece.len())?;
            self.window.pending.push(at..at + piece.len());
            // SAFETY: the epoch is open, and `stage` reserved the bytes at `origin`.
            unsafe {
                origin.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                self.window.raw.put(&permit, place, origin, place.layout)?;
            }
        }
        Ok(())
    }

    /// Fills `buffer` from byte `at`, and returns when the data is there.
    pub fn get<T: Pod>(&mut self, at: usize, buffer: &mut [T]) -> Result<()> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.window.raw.check_bounds(self.target, at, buffer.len())?;
        let permit = Permit::get()?;
        if let Some((shared, _)) = &self.shared {
            let place = shared.address(self.target, at);
            // SAFETY: see `SharedAccess::address`; the range was checked and the lock is held.
            unsafe { place.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
            return Ok(());
        }
        for (piece, at) in buffer.chunks_mut(STAGING).zip((at..).step_by(STAGING)) {
            let (origin, place) = self.stage(&permit, at..at + piece.len())?;
            // SAFETY: the epoch is open, and `stage` reserved the bytes at `origin`.
            unsafe { self.window.raw.get(&permit, place, origin, place.layout)? };
            self.complete(&permit)?;
            // SAFETY: the get is complete, so MPI is done with these bytes of `staging`.
            unsafe { origin.copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len()) };
        }
        Ok(())
    }

    /// Completes the puts made so far.
    pub fn flush(&mut self) -> Result<()> {
        self.complete(&Permit::get()?)
    }

    /// Ends the epoch, and reports what dropping it would hide.
    pub fn close(mut self) -> Result<()> {
        self.unlock()
    }

    /// Reserves staging bytes for a transfer of `range`, which is at most `STAGING` long.
    fn stage(&mut self, permit: &Permit, range: Range<usize>) -> Result<(*mut u8, Place)> {
        let place = self.window.raw.locate(self.target, range.start, range.len())?;
        let Origin { staged, pending, .. } = &*self.window;
        let overlaps = pending.iter().any(|put| put.start < range.end && range.start < put.end);
        if overlaps || pending.len() == PENDING_PUTS || staged + range.len() > STAGING {
            self.complete(permit)?;
        }
        let origin = self.window.staging.as_mut_ptr().wrapping_add(self.window.staged);
        self.window.staged += range.len();
        Ok((origin, place))
    }

    fn complete(&mut self, permit: &Permit) -> Result<()> {
        self.window.raw.flush(permit, self.rank)?;
        self.window.staged = 0;
        self.window.pending.clear();
        Ok(())
    }

    fn unlock(&mut self) -> Result<()> {
        if mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        let unlocked = Permit::get().and_then(|permit| self.window.raw.unlock(&permit, self.rank));
        self.shared = None;
        unlocked?;
        self.window.staged = 0;
        self.window.pending.clear();
        self.window.in_epoch = false;
        Ok(())
    }
}

impl Drop for Epoch<'_> {
    fn drop(&mut self) {
        let _ = self.unlock();
    }
}
