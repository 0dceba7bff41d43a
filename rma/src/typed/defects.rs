//! Valid calls that a library gets wrong, and that are refused or avoided where it does.

use crate::error::unsigned;
use crate::runtime::Permit;
use crate::window::op::sealed::Family;
use crate::window::op::{Number, Op};
use crate::window::raw::{RawWindow, library_is};
use crate::{Error, Result, ffi};

#[derive(Debug, Clone, Copy)]
pub(super) struct Defects {
    crashes_in_wide_swaps: bool,
    compares_as_signed: bool,
    /// A fetch-and-op or a compare-and-swap takes any element for an integer of 32 or 64 bits.
    fetches_only_words: bool,
    /// An unlock or a local flush of one target waits for the fetches from all, but sends off only
    /// that target's, and so hangs.
    pub waits_for_all_targets: bool,
}

impl Defects {
    pub(super) fn of<T>(window: &RawWindow<T>) -> Result<Self> {
        let permit = Permit::get()?;
        let (mut name, mut len) = (vec![0u8; unsigned(ffi::SHAREDFP_MAX_OBJECT_NAME)], 0);
        // SAFETY: the window is live, and `name` has the bytes that the call may fill.
        permit.call("MPI_Win_get_name", || unsafe {
            ffi::MPI_Win_get_name(window.handle(), name.as_mut_ptr().cast(), &mut len)
        })?;
        let (largest, mut kept) = (u64::MAX, 0u64);
        // SAFETY: each side is one number of this type.
        permit.call("MPI_Reduce_local", || unsafe {
            let (largest, kept) = ((&raw const largest).cast(), (&raw mut kept).cast());
            ffi::MPI_Reduce_local(largest, kept, 1, ffi::RSMPI_UINT64_T, ffi::RSMPI_MAX)
        })?;
        // Open MPI's components put their names on their windows.
        let is_made_by =
            |component: &[u8]| library_is("Open MPI v4") && name.starts_with(component);
        Ok(Self {
            crashes_in_wide_swaps: is_made_by(b"rdma"),
            fetches_only_words: is_made_by(b"ucx"),
            waits_for_all_targets: is_made_by(b"pt2pt"),
            compares_as_signed: kept != largest,
        })
    }

    #[inline(always)]
    pub(super) fn check_swap<T>(&self) -> Result<()> {
        if size_of::<T>() == 8 && self.crashes_in_wide_swaps {
            return Err(refuse(
                "a 64-bit compare-and-swap would crash Open MPI 4's `osc rdma`; use 32-bit \
                 elements, or give mpiexec `--mca osc sm,ucx` or `--mca osc sm,pt2pt`",
            ));
        }
        if size_of::<T>() < 4 && self.fetches_only_words {
            return Err(refuse(
                "Open MPI 4's `osc ucx` has no compare-and-swap of under 32 bits; use wider elements",
            ));
        }
        Ok(())
    }

    /// Whether a get-accumulate must stand in for a fetch-and-op.
    #[inline(always)]
    pub(super) fn spoil_fetch_and_op<T: Number>(&self) -> bool {
        (T::FAMILY == Family::Float || size_of::<T>() < 4) && self.fetches_only_words
    }

    #[inline(always)]
    pub(super) fn check_op<T: Number>(&self, op: Op<T>) -> Result<()> {
        if op.compares_unsigned() && self.compares_as_signed {
            return Err(refuse(
                "this MPI library's MIN and MAX take large unsigned numbers for negative ones; \
                 use signed elements",
            ));
        }
        Ok(())
    }
}

#[inline(always)]
fn refuse(reason: &str) -> Error {
    Error::Invalid(reason.into())
}
