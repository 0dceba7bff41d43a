//! The calls that start transfers (MPI 5.0, "Communication Calls").
//!
//! # Safety
//! All have one contract. An epoch is open on the place's rank, and the place is this window's. Each
//! pointer has as many bytes as the place, in a row or in the layout that comes with it. Until the
//! transfer is complete they stay valid, Rust writes none, and it reads none that MPI writes.

use std::ffi::c_int;

use super::op::{Integer, Number, Op};
use super::window::{Layout, Place, RawWindow};
use crate::request::Request;
use crate::runtime::Permit;
use crate::{Result, ffi};

impl<T> RawWindow<T> {
    #[inline(always)]
    pub(crate) unsafe fn put(
        &self,
        permit: &Permit,
        Place { rank, displacement: at, layout: there }: Place,
        data: *const u8,
        here: Layout,
    ) -> Result<()> {
        let (Layout { count, datatype }, window) = (there, self.handle());
        // SAFETY: the module's contract.
        permit.call("MPI_Put", || unsafe {
            ffi::MPI_Put(data.cast(), here.count, here.datatype, rank, at, count, datatype, window)
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn get(
        &self,
        permit: &Permit,
        Place { rank, displacement: at, layout: there }: Place,
        into: *mut u8,
        here: Layout,
    ) -> Result<()> {
        let (Layout { count, datatype }, window) = (there, self.handle());
        // SAFETY: the module's contract.
        permit.call("MPI_Get", || unsafe {
            ffi::MPI_Get(into.cast(), here.count, here.datatype, rank, at, count, datatype, window)
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn request_put(
        &self,
        permit: &Permit,
        Place { rank, displacement: at, layout }: Place,
        data: *const T,
    ) -> Result<Request> {
        let (Layout { count, datatype }, window) = (layout, self.handle());
        // SAFETY: the module's contract.
        permit.start("MPI_Rput", |request| unsafe {
            ffi::MPI_Rput(data.cast(), count, datatype, rank, at, count, datatype, window, request)
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn request_get(
        &self,
        permit: &Permit,
        Place { rank, displacement: at, layout }: Place,
        into: *mut T,
    ) -> Result<Request> {
        let (Layout { count, datatype }, window) = (layout, self.handle());
        // SAFETY: the module's contract.
        permit.start("MPI_Rget", |request| unsafe {
            ffi::MPI_Rget(into.cast(), count, datatype, rank, at, count, datatype, window, request)
        })
    }

    /// The numbers need not be elements, since a header has its own.
    #[inline(always)]
    pub(crate) unsafe fn accumulate<N: Number>(
        &self,
        permit: &Permit,
        place: Place,
        op: Op<N>,
        data: *const N,
    ) -> Result<()> {
        let ((rank, at, len, number), window) = (numbers::<N>(place), self.handle());
        // SAFETY: the module's contract.
        permit.call("MPI_Accumulate", || unsafe {
            ffi::MPI_Accumulate(data.cast(), len, number, rank, at, len, number, op.raw(), window)
        })
    }

    #[inline(always)]
    pub(crate) unsafe fn request_get_accumulate<N: Number>(
        &self,
        permit: &Permit,
        place: Place,
        op: Op<N>,
        data: *const N,
        old: *mut N,
    ) -> Result<Request> {
        let ((rank, at, len, number), window) = (numbers::<N>(place), self.handle());
        let (data, old, op) = (data.cast(), old.cast(), op.raw());
        // SAFETY: the module's contract.
        permit.start("MPI_Rget_accumulate", |request| unsafe {
            ffi::MPI_Rget_accumulate(
                data, len, number, old, len, number, rank, at, len, number, op, window, request,
            )
        })
    }
}

impl<T: Number> RawWindow<T> {
    #[inline(always)]
    pub(crate) unsafe fn request_accumulate(
        &self,
        permit: &Permit,
        place: Place,
        op: Op<T>,
        data: *const T,
    ) -> Result<Request> {
        let ((rank, at, len, number), window) = (numbers::<T>(place), self.handle());
        let (data, op) = (data.cast(), op.raw());
        // SAFETY: the module's contract.
        permit.start("MPI_Raccumulate", |request| unsafe {
            ffi::MPI_Raccumulate(data, len, number, rank, at, len, number, op, window, request)
        })
    }

    /// `Op::LOAD` does not read `data`.
    #[inline(always)]
    pub(crate) unsafe fn get_accumulate(
        &self,
        permit: &Permit,
        place: Place,
        op: Op<T>,
        data: *const T,
        old: *mut T,
    ) -> Result<()> {
        let ((rank, at, len, number), window) = (numbers::<T>(place), self.handle());
        let (data, old, op) = (data.cast(), old.cast(), op.raw());
        // SAFETY: the module's contract.
        permit.call("MPI_Get_accumulate", || unsafe {
            ffi::MPI_Get_accumulate(
                data, len, number, old, len, number, rank, at, len, number, op, window,
            )
        })
    }

    /// The place is one element.
    #[inline(always)]
    pub(crate) unsafe fn fetch_and_op(
        &self,
        permit: &Permit,
        Place { rank, displacement: at, .. }: Place,
        op: Op<T>,
        operand: *const T,
        old: *mut T,
    ) -> Result<()> {
        let (operand, old) = (operand.cast(), old.cast());
        // SAFETY: the module's contract.
        permit.call("MPI_Fetch_and_op", || unsafe {
            ffi::MPI_Fetch_and_op(operand, old, T::datatype(), rank, at, op.raw(), self.handle())
        })
    }
}

impl<T: Integer> RawWindow<T> {
    /// The place is one element, of under 64 bits where the library crashes on wider ones.
    #[inline(always)]
    pub(crate) unsafe fn compare_and_swap(
        &self,
        permit: &Permit,
        Place { rank, displacement: at, .. }: Place,
        expected: *const T,
        new: *const T,
        old: *mut T,
    ) -> Result<()> {
        let (expected, new, old) = (expected.cast(), new.cast(), old.cast());
        // SAFETY: the module's contract, and the caller's promise about the width.
        permit.call("MPI_Compare_and_swap", || unsafe {
            ffi::MPI_Compare_and_swap(new, expected, old, T::datatype(), rank, at, self.handle())
        })
    }
}

/// The rank, displacement, count and datatype of a place of bytes that hold numbers.
#[inline(always)]
fn numbers<N: Number>(place: Place) -> (c_int, ffi::MPI_Aint, c_int, ffi::MPI_Datatype) {
    (place.rank, place.displacement, place.layout.count >> size_of::<N>().ilog2(), N::datatype())
}
