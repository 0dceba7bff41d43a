//! The calls that open, flush and close epochs (MPI 5.0, "Synchronization Calls").
//!
//! None takes a buffer, and the libraries refuse one that comes out of turn.

use std::ffi::c_int;

use super::window::{LockKind, RawWindow};
use crate::error::count;
use crate::runtime::Permit;
use crate::{Result, ffi};

/// Calls an MPI function whose last argument is the window.
macro_rules! call {
    ($window:ident, $permit:ident, $function:ident($($argument:expr),*)) => {
        // SAFETY: the window is live, as is any group, and the other arguments are integers.
        $permit.call(stringify!($function), || unsafe {
            ffi::$function($($argument,)* $window.handle())
        })
    };
}

impl<T> RawWindow<T> {
    /// May return before the lock is held, unless `rank` is this one.
    #[inline(always)]
    pub(crate) fn lock(&self, permit: &Permit, rank: c_int, kind: LockKind) -> Result<()> {
        let kind = match kind {
            LockKind::Shared => ffi::SHAREDFP_LOCK_SHARED,
            LockKind::Exclusive => ffi::SHAREDFP_LOCK_EXCLUSIVE,
        };
        call!(self, permit, MPI_Win_lock(kind, rank, 0))
    }

    #[inline(always)]
    pub(crate) fn unlock(&self, permit: &Permit, rank: c_int) -> Result<()> {
        call!(self, permit, MPI_Win_unlock(rank))
    }

    /// For a window on which no rank holds an exclusive lock meanwhile.
    #[inline(always)]
    pub(crate) fn lock_all(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_lock_all(ffi::SHAREDFP_MODE_NOCHECK))
    }

    #[inline(always)]
    pub(crate) fn unlock_all(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_unlock_all())
    }

    #[inline(always)]
    pub(crate) fn flush(&self, permit: &Permit, rank: c_int) -> Result<()> {
        call!(self, permit, MPI_Win_flush(rank))
    }

    #[inline(always)]
    pub(crate) fn flush_all(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_flush_all())
    }

    #[inline(always)]
    pub(crate) fn flush_local(&self, permit: &Permit, rank: c_int) -> Result<()> {
        call!(self, permit, MPI_Win_flush_local(rank))
    }

    #[inline(always)]
    pub(crate) fn flush_local_all(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_flush_local_all())
    }

    /// Makes this rank's loads and stores agree with the transfers that are complete.
    #[inline(always)]
    pub(crate) fn sync(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_sync())
    }

    #[inline(always)]
    pub(crate) fn opening_fence(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_fence(ffi::SHAREDFP_MODE_NOPRECEDE))
    }

    #[inline(always)]
    pub(crate) fn closing_fence(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_fence(ffi::SHAREDFP_MODE_NOSUCCEED))
    }

    #[inline(always)]
    pub(crate) fn post_and_start(&self, permit: &Permit, group: &Group) -> Result<()> {
        call!(self, permit, MPI_Win_post(group.0, 0))?;
        call!(self, permit, MPI_Win_start(group.0, 0))
    }

    #[inline(always)]
    pub(crate) fn complete_and_wait(&self, permit: &Permit) -> Result<()> {
        call!(self, permit, MPI_Win_complete())?;
        call!(self, permit, MPI_Win_wait())
    }

    /// The group of `ranks`, which all differ.
    pub(crate) fn group(&self, permit: &Permit, ranks: &[usize]) -> Result<Group> {
        let ranks = ranks.iter().map(|&rank| self.rank(rank)).collect::<Result<Vec<_>>>()?;
        let len = count(ranks.len())?;
        // SAFETY: the window is live, and so is each group once it is made; `ranks` has `len` of
        // its ranks.
        unsafe {
            let [mut all, mut some] = [ffi::RSMPI_GROUP_NULL; 2];
            permit.call("MPI_Win_get_group", || ffi::MPI_Win_get_group(self.handle(), &mut all))?;
            let all = Group(all);
            permit.call("MPI_Group_incl", || {
                ffi::MPI_Group_incl(all.0, len, ranks.as_ptr(), &mut some)
            })?;
            Ok(Group(some))
        }
    }
}

/// Invariant: a live group that only this value frees.
#[derive(Debug)]
pub(crate) struct Group(ffi::MPI_Group);

// SAFETY: a handle is valid in the whole process, and each use holds a `Permit`.
unsafe impl Send for Group {}
// SAFETY: as for `Send`.
unsafe impl Sync for Group {}

impl Drop for Group {
    fn drop(&mut self) {
        if let Ok(permit) = Permit::get() {
            // SAFETY: see the invariant. A failure only leaks the handle.
            let _ = permit.call("MPI_Group_free", || unsafe { ffi::MPI_Group_free(&mut self.0) });
        }
    }
}
