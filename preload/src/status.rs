//! Statuses and requests for transfers that are over.

use std::ffi::{c_int, c_void};
use std::mem;

use mpi::ffi;

use crate::failure::{Outcome, SUCCESS, check};
use crate::library::{self, BYTE, Request, Status};

/// A finished transfer's status.
#[derive(Debug, Clone, Copy)]
pub struct Finished(Status);

impl Finished {
    /// Has `transfer` fill one in.
    pub fn by(transfer: impl FnOnce(*mut Status) -> Outcome) -> Outcome<Self> {
        // SAFETY: a status is a C struct of integers, so zeros are a valid one.
        let mut status = unsafe { mem::zeroed() };
        transfer(&raw mut status).map(|()| Self(status))
    }

    /// One for so many bytes. The libraries keep a status's count in bytes, whatever the datatype.
    pub fn of(bytes: u64) -> Outcome<Self> {
        Self::by(|status| {
            // SAFETY: `status` is a live status.
            check(unsafe { library::Status_set_elements_x(status, BYTE, bytes.cast_signed()) })
        })
    }

    pub unsafe fn report(self, status: *mut Status) {
        // SAFETY: the caller's contract: it is a live status unless it is to be ignored.
        unsafe {
            if status != ffi::RSMPI_STATUS_IGNORE
                && let Some(status) = status.as_mut()
            {
                // Only calls that complete several requests may set that field.
                *status = Status { MPI_ERROR: status.MPI_ERROR, ..self.0 };
            }
        }
    }

    /// Makes a request that is complete, and has this status.
    pub unsafe fn into_request(self, request: *mut Request) -> Outcome {
        unsafe extern "C" fn query(state: *mut c_void, status: *mut Status) -> c_int {
            // SAFETY: `state` is the box below, and MPI gives a status to fill.
            unsafe { *status = (*state.cast::<Finished>()).0 };
            SUCCESS
        }
        unsafe extern "C" fn free(state: *mut c_void) -> c_int {
            // SAFETY: `state` is the box below, and MPI calls this once, last.
            drop(unsafe { Box::from_raw(state.cast::<Finished>()) });
            SUCCESS
        }
        extern "C" fn cancel(_: *mut c_void, _: c_int) -> c_int {
            SUCCESS
        }
        let state = Box::into_raw(Box::new(self)).cast();
        // SAFETY: the caller's contract, and the callbacks fit `state`.
        unsafe {
            check(ffi::MPI_Grequest_start(Some(query), Some(free), Some(cancel), state, request))?;
            check(ffi::MPI_Grequest_complete(*request))
        }
    }
}
