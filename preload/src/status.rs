//! Statuses and requests for transfers that are over.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use mpi::ffi;

use crate::failure::{Failure, Outcome, SUCCESS, check};
use crate::library::{self, BYTE, Request, Status};

/// Fills in the status of a transfer of so many bytes, unless it is to be ignored.
#[inline]
pub unsafe fn report(bytes: u64, status: *mut Status) -> Outcome {
    // SAFETY: the caller's contract: it is a live status unless it is to be ignored. A status is a C
    // struct of integers, so zeros are a valid one.
    unsafe {
        if status == ffi::RSMPI_STATUS_IGNORE || status.is_null() {
            return Ok(());
        }
        // Only calls that complete several requests may set that field.
        *status = Status { MPI_ERROR: (*status).MPI_ERROR, ..mem::zeroed() };
        // The libraries keep a status's count in bytes, whatever the datatype.
        check(library::Status_set_elements_x(status, BYTE, bytes.cast_signed()))
    }
}

/// Makes a request that is complete, for a transfer of so many bytes.
pub unsafe fn complete(bytes: u64, request: *mut Request) -> Outcome {
    unsafe extern "C" fn query(bytes: *mut c_void, status: *mut Status) -> c_int {
        // SAFETY: MPI gives a status to fill.
        unsafe {
            (*status).MPI_ERROR = SUCCESS;
            report(bytes.addr() as u64, status).map_or_else(Failure::code, |()| SUCCESS)
        }
    }
    extern "C" fn free(_: *mut c_void) -> c_int {
        SUCCESS
    }
    extern "C" fn cancel(_: *mut c_void, _: c_int) -> c_int {
        SUCCESS
    }
    let bytes = ptr::without_provenance_mut(bytes as usize);
    // SAFETY: the caller's contract, and the callbacks take their state for a number.
    unsafe {
        check(ffi::MPI_Grequest_start(Some(query), Some(free), Some(cancel), bytes, request))?;
        check(ffi::MPI_Grequest_complete(*request))
    }
}
