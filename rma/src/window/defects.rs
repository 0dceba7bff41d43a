//! Valid calls that a library gets wrong, and that are refused or avoided where it does.

use std::{env, mem};

use crate::collective::Collective;
use crate::error::{count, unsigned};
use crate::memory::page_size;
use crate::raw::op::sealed::Family;
use crate::raw::op::{Number, Op};
use crate::raw::window::RawWindow;
use crate::runtime::{Permit, library_is};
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
    /// A later atomic call can overtake a compare-and-swap, and dozens of those in flight can hang.
    pub reorders_swaps: bool,
    /// Calls on the own rank never let the library serve the others.
    pub starves_others: bool,
    /// Each transfer in flight takes a request, and the library aborts when it has none left.
    pub runs_out_of_requests: bool,
    /// Sums of 8-bit and 16-bit elements saturate once they fill a vector register.
    saturates_sums: bool,
}

/// The most bytes that fill no vector register.
const UNVECTORIZED: usize = 15;

impl Defects {
    /// Collective, since the target adds, and its processor may have other instructions.
    pub(super) fn of<T>(call: &Collective<'_>, window: &RawWindow<T>) -> Result<Self> {
        let own = call.agree(Self::here(window))?;
        let saturates_sums = call.all_gather(u8::from(own.saturates_sums))?.contains(&1);
        Ok(Self { saturates_sums, ..own })
    }

    fn here<T>(window: &RawWindow<T>) -> Result<Self> {
        let permit = Permit::get()?;
        let (mut name, mut len) = (vec![0u8; unsigned(ffi::SHAREDFP_MAX_OBJECT_NAME)], 0);
        // SAFETY: the window is live, and `name` has the bytes that the call may fill.
        permit.call("MPI_Win_get_name", || unsafe {
            ffi::MPI_Win_get_name(window.handle(), name.as_mut_ptr().cast(), &mut len)
        })?;
        // Open MPI's components put their names on their windows.
        let is_made_by =
            |component: &[u8]| library_is("Open MPI v4") && name.starts_with(component);
        Ok(Self {
            crashes_in_wide_swaps: is_made_by(b"rdma"),
            fetches_only_words: is_made_by(b"ucx"),
            waits_for_all_targets: is_made_by(b"pt2pt"),
            reorders_swaps: is_made_by(b"pt2pt"),
            starves_others: library_is("Open MPI") && name.starts_with(b"ucx"),
            runs_out_of_requests: library_is("MPICH"),
            compares_as_signed: reduce(&permit, Op::MAX, [u64::MAX], [0])? != [u64::MAX],
            saturates_sums: reduce(&permit, Op::SUM, [200u8; 64], [100; 64])? != [44; 64],
        })
    }

    #[inline(always)]
    pub(super) fn check_swap<T>(&self) -> Result<()> {
        if size_of::<T>() == 8 && self.crashes_in_wide_swaps {
            return Err(refuse(
                "a 64-bit compare-and-swap would crash Open MPI 4's `osc rdma`; use 32-bit \
                 elements, or give mpiexec `--mca osc sm,ucx`",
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

    /// The bytes of the pieces in which an update of `len` elements must go, if it cannot go whole.
    #[inline(always)]
    pub(super) fn piece<T: Number>(&self, op: Op<T>, len: usize) -> Option<usize> {
        let most = UNVECTORIZED / size_of::<T>();
        (size_of::<T>() < 4 && op.is_sum() && len > most && self.saturates_sums)
            .then_some(most * size_of::<T>())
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

/// What the library makes of `op` on these.
fn reduce<T: Number, const N: usize>(
    permit: &Permit,
    op: Op<T>,
    operands: [T; N],
    mut elements: [T; N],
) -> Result<[T; N]> {
    let (from, into, len) = (operands.as_ptr().cast(), elements.as_mut_ptr().cast(), count(N)?);
    // SAFETY: each side has `len` numbers of this type.
    permit.call("MPI_Reduce_local", || unsafe {
        ffi::MPI_Reduce_local(from, into, len, T::datatype(), op.raw())
    })?;
    Ok(elements)
}

/// Open MPI 4 keeps the `parts` of one node, given in bytes, in a file in /dev/shm. If that has no
/// room, as in many containers, one rank fails and the others wait for it.
pub(super) fn check_backing_space(parts: &[usize]) -> Result<()> {
    // Such settings may choose another directory, or a component that needs none.
    let is_set_up =
        env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"OMPI_MCA_osc"));
    // SAFETY: zeros are a valid struct of integers, the call fills only that, and the path ends in 0.
    let room = unsafe {
        let mut info: libc::statvfs = mem::zeroed();
        let is_known = libc::statvfs(c"/dev/shm".as_ptr(), &mut info) == 0;
        is_known.then(|| (info.f_bavail as usize).saturating_mul(info.f_frsize as usize))
    };
    // Each part is padded, and the library wants a twentieth to spare.
    let padded = parts.iter().map(|part| part.saturating_add(2 * page_size()));
    let bytes = padded.fold(0, usize::saturating_add);
    match room {
        Some(room) if parts.len() > 1 && !is_set_up && bytes.saturating_add(bytes / 20) > room => {
            Err(Error::Invalid(format!(
                "too large a window for the {room} bytes that are free in /dev/shm; enlarge that, or \
                 give mpiexec `--mca osc_sm_backing_directory DIR`"
            )))
        }
        _ => Ok(()),
    }
}

#[inline(always)]
fn refuse(reason: &str) -> Error {
    Error::Invalid(reason.into())
}
