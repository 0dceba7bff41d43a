//! The transfers that every epoch has.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::datatypes::Datatypes;

use super::lifecycle::Core;
use crate::raw::op::{Integer, Number, Op};
use crate::raw::window::LockKind;
use crate::raw::window::Place;
use crate::runtime::Permit;
use crate::{Error, Result};

/// An open epoch of mode `M`, which a window lends to a closure.
///
/// A transfer only starts in its call. Its buffers are borrowed for `'buf`, which lasts beyond the
/// closure, so the program gets them back when the transfer is complete. `target` is a rank, and
/// `at` the index of an element in that rank's part. No call here is collective.
///
/// Transfers complete in any order. If two overlap and one is a put, or one is a get and the other
/// an update, the elements that they share get unspecified values. Atomic calls of one rank on one
/// element take effect in the order of the calls. Open MPI's `osc pt2pt` cannot keep that order after a
/// compare-and-swap in a fence or post-start epoch, so there the later call is an error.
pub struct Epoch<'scope, 'buf, T, M> {
    pub(super) window: &'scope Core<T>,
    pub(super) permit: &'scope Permit,
    pub(super) datatypes: &'scope RefCell<Datatypes>,
    pub(super) targets: Targets<'scope>,
    /// Whether it has the exclusive lock on this rank's own part.
    pub(super) owns_local: bool,
    /// Whether the targets take part, so that it has no flush.
    pub(super) is_active: bool,
    pub(super) pending: Pending,
    /// Neither lifetime can shrink, and the epoch stays on the thread that has the permit.
    _invariant: PhantomData<*mut (&'scope M, &'buf ())>,
}

/// An epoch's transfers that may be in flight.
#[derive(Debug, Default)]
pub(super) struct Pending {
    pub started: Cell<usize>,
    /// Those of the first batch are left out, so that a short epoch allocates nothing.
    pub targets: RefCell<BTreeSet<usize>>,
    /// The target and the element of each compare-and-swap.
    pub swaps: RefCell<BTreeSet<(usize, usize)>>,
}

/// The ranks on which an epoch is open.
#[derive(Debug, Clone, Copy)]
pub(super) enum Targets<'scope> {
    All,
    One(usize),
    /// In ascending order.
    Neighbours(&'scope [usize]),
    /// In ascending order of the ranks.
    Locked(&'scope [(usize, LockKind)]),
}

impl Targets<'_> {
    #[inline(always)]
    pub(super) fn contains(self, target: usize) -> bool {
        match self {
            Self::All => true,
            Self::One(rank) => rank == target,
            Self::Neighbours(ranks) => ranks.binary_search(&target).is_ok(),
            Self::Locked(locks) => locks.binary_search_by_key(&target, |lock| lock.0).is_ok(),
        }
    }
}

impl<'scope, T, M> Epoch<'scope, '_, T, M> {
    /// # Safety
    /// An epoch is open on all of `targets` for as long as this lives. The caller completes all
    /// transfers to them before `'buf` ends, and has no reference into the window meanwhile.
    #[inline(always)]
    pub(super) unsafe fn new(
        window: &'scope Core<T>,
        permit: &'scope Permit,
        datatypes: &'scope RefCell<Datatypes>,
        targets: Targets<'scope>,
    ) -> Self {
        let (owns_local, is_active, pending, _invariant) = Default::default();
        Self { window, permit, datatypes, targets, owns_local, is_active, pending, _invariant }
    }

    /// Checks that the epoch is open on `target`, if that is a rank.
    #[inline(always)]
    pub(super) fn check_target(&self, target: usize) -> Result<()> {
        if self.targets.contains(target) {
            Ok(())
        } else {
            Err(Error::Invalid(not_a_target(target)))
        }
    }

    #[inline(always)]
    pub(super) fn rank(&self, target: usize) -> Result<c_int> {
        self.check_target(target)?;
        self.window.raw.rank(target)
    }

    #[inline(always)]
    pub(super) fn locate(&self, target: usize, at: usize, len: usize) -> Result<Place> {
        self.check_target(target)?;
        let place = self.window.raw.locate(target, at, len)?;
        self.prepare_transfer(target).map(|()| place)
    }

    /// The place of a compare-and-swap that the library can do.
    #[inline(always)]
    pub(super) fn locate_swap(&self, target: usize, at: usize) -> Result<Place> {
        self.window.defects.check_swap::<T>()?;
        self.check_order(target, at, 1)?;
        self.locate(target, at, 1)
    }

    /// The place of an update that the library can do.
    #[inline(always)]
    pub(super) fn locate_update(
        &self,
        target: usize,
        at: usize,
        len: usize,
        op: Op<T>,
    ) -> Result<Place>
    where
        T: Number,
    {
        self.window.defects.check_op(op)?;
        self.check_order(target, at, len)?;
        self.locate(target, at, len)
    }
}

impl<'buf, T: Pod, M> Epoch<'_, 'buf, T, M> {
    /// Starts to copy `data` to `target`, by `MPI_Put`.
    #[inline(always)]
    pub fn put(&self, target: usize, at: usize, data: &'buf [T]) -> Result<()> {
        let place = self.locate(target, at, data.len())?;
        // SAFETY: see `new`; the place is as long as `data`.
        unsafe { self.window.raw.put(self.permit, place, data.as_ptr().cast(), place.layout) }
    }

    /// Starts to fill `buffer` from `target`, by `MPI_Get`.
    #[inline(always)]
    pub fn get(&self, target: usize, at: usize, buffer: &'buf mut [T]) -> Result<()> {
        let place = self.locate(target, at, buffer.len())?;
        // SAFETY: see `new`; the place is as long as `buffer`, in which any bytes are valid.
        unsafe { self.window.raw.get(self.permit, place, buffer.as_mut_ptr().cast(), place.layout) }
    }
}

impl<'buf, T: Number, M> Epoch<'_, 'buf, T, M> {
    /// Starts to combine `data` into `target`'s elements, each atomically, by `MPI_Accumulate`.
    #[inline(always)]
    pub fn accumulate(&self, target: usize, at: usize, op: Op<T>, data: &'buf [T]) -> Result<()> {
        let place = self.locate_update(target, at, data.len(), op)?;
        // SAFETY: see `new`; the place is as long as `data`.
        unsafe { self.start_update(place, op, data, None) }
    }

    /// Like [`accumulate`](Self::accumulate), and fetches the previous values into `old`, which is
    /// as long as `data`. By `MPI_Get_accumulate`.
    #[inline(always)]
    pub fn get_accumulate(
        &self,
        target: usize,
        at: usize,
        op: Op<T>,
        data: &'buf [T],
        old: &'buf mut [T],
    ) -> Result<()> {
        check_same_len(data.len(), old.len())?;
        let place = self.locate_update(target, at, data.len(), op)?;
        // SAFETY: see `new`; the place is as long as each buffer.
        unsafe { self.start_update(place, op, data, Some(old.as_mut_ptr())) }
    }

    /// Starts an accumulate, or with `old` a get-accumulate, in pieces that the library gets right.
    ///
    /// # Safety
    /// As for those calls of `RawWindow`.
    #[inline(always)]
    pub(super) unsafe fn start_update(
        &self,
        place: Place,
        op: Op<T>,
        data: &[T],
        old: Option<*mut T>,
    ) -> Result<()> {
        let Core { raw, defects, .. } = self.window;
        // SAFETY: the caller's promise; a piece at byte `at` of the place is as far into each buffer.
        let start = |(at, place)| unsafe {
            let data = data.as_ptr().byte_add(at);
            match old {
                Some(old) => raw.get_accumulate(self.permit, place, op, data, old.byte_add(at)),
                None => raw.accumulate(self.permit, place, op, data),
            }
        };
        match defects.piece(op, data.len()) {
            Some(most) => place.pieces(most).try_for_each(start),
            None => start((0, place)),
        }
    }

    /// Like [`get`](Self::get), but reads each element atomically, so that it may overlap updates.
    #[inline(always)]
    pub fn get_atomic(&self, target: usize, at: usize, buffer: &'buf mut [T]) -> Result<()> {
        let place = self.locate_update(target, at, buffer.len(), Op::LOAD)?;
        let old = buffer.as_mut_ptr();
        // SAFETY: see `new`; the place is as long as `buffer`, and a load reads no operand.
        unsafe { self.window.raw.get_accumulate(self.permit, place, Op::LOAD, old, old) }
    }

    /// Starts to update one element, and to fetch its previous value into `old`, by
    /// `MPI_Fetch_and_op`. Under a lock, [`fetch_and_op`](Self::fetch_and_op) waits for that value.
    #[inline(always)]
    pub fn fetch_and_op_into(
        &self,
        target: usize,
        at: usize,
        op: Op<T>,
        operand: &'buf T,
        old: &'buf mut T,
    ) -> Result<()> {
        let place = self.locate_update(target, at, 1, op)?;
        // SAFETY: see `new`; the place and each buffer are one element.
        unsafe { self.start_fetch_and_op(place, op, operand, old) }
    }

    /// # Safety
    /// As for `RawWindow::fetch_and_op`.
    #[inline(always)]
    pub(super) unsafe fn start_fetch_and_op(
        &self,
        place: Place,
        op: Op<T>,
        operand: *const T,
        old: *mut T,
    ) -> Result<()> {
        let Core { raw, defects, .. } = self.window;
        // SAFETY: the caller's promise, which suits both calls.
        unsafe {
            match defects.spoil_fetch_and_op::<T>() {
                true => raw.get_accumulate(self.permit, place, op, operand, old),
                false => raw.fetch_and_op(self.permit, place, op, operand, old),
            }
        }
    }
}

impl<'buf, T: Integer, M> Epoch<'_, 'buf, T, M> {
    /// Starts to replace one element by `new` if it is `expected`, and to fetch its previous value
    /// into `old`, by `MPI_Compare_and_swap`. Under a lock,
    /// [`compare_and_swap`](Self::compare_and_swap) waits for that value.
    ///
    /// Elements of 32 bits work everywhere. Across nodes on Open MPI 4, this is an error with 64 bits
    /// under `osc rdma`, which would crash, and with fewer than 32 under `osc ucx`.
    #[inline(always)]
    pub fn compare_and_swap_into(
        &self,
        target: usize,
        at: usize,
        expected: &'buf T,
        new: &'buf T,
        old: &'buf mut T,
    ) -> Result<()> {
        let place = self.locate_swap(target, at)?;
        // SAFETY: see `new`; the place and each buffer are one element, of a width that is safe.
        unsafe { self.window.raw.compare_and_swap(self.permit, place, expected, new, old)? };
        self.note_swap(target, at)
    }
}

impl<T, M> fmt::Debug for Epoch<'_, '_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("targets", &self.targets).finish_non_exhaustive()
    }
}

#[inline(always)]
pub(super) fn check_same_len(one: usize, other: usize) -> Result<()> {
    #[cold]
    fn differ(one: usize, other: usize) -> String {
        format!("one side of a transfer has {one} elements, and the other {other}")
    }

    if one == other { Ok(()) } else { Err(Error::Invalid(differ(one, other))) }
}

#[cold]
fn not_a_target(rank: usize) -> String {
    format!("rank {rank} is not a target of this epoch")
}
