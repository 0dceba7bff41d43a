//! `mpi-sys`, and what `shim.c` adds to it.

use std::ffi::{c_int, c_void};

pub(crate) use mpi_sys::*;

// SAFETY: `shim.c` defines each of these with this type, and the statics are C constants.
unsafe extern "C" {
    pub(crate) safe static SHAREDFP_BYTE: MPI_Datatype;
    pub(crate) safe static SHAREDFP_REPLACE: MPI_Op;
    pub(crate) safe static SHAREDFP_NO_OP: MPI_Op;
    pub(crate) safe static SHAREDFP_LOCK_EXCLUSIVE: c_int;
    pub(crate) safe static SHAREDFP_MODE_NOCHECK: c_int;
    pub(crate) safe static SHAREDFP_MODE_NOPRECEDE: c_int;
    pub(crate) safe static SHAREDFP_MODE_NOSUCCEED: c_int;
    pub(crate) safe static SHAREDFP_LOCK_SHARED: c_int;
    pub(crate) safe static SHAREDFP_MAX_OBJECT_NAME: c_int;
    pub(crate) safe static SHAREDFP_MAX_ERROR_STRING: c_int;
    pub(crate) fn sharedfp_at_finalize(hook: extern "C" fn(c_int)) -> c_int;
    pub(crate) fn sharedfp_create_key(
        on_delete: extern "C" fn(MPI_Comm, c_int, *mut c_void, *mut c_void) -> c_int,
        key: *mut c_int,
    ) -> c_int;
}

// SAFETY: `shim.c` defines these as C constants of these types.
#[cfg(feature = "stock")]
unsafe extern "C" {
    pub(crate) safe static SHAREDFP_INFO_NULL: MPI_Info;
    pub(crate) safe static SHAREDFP_MODE_READ: c_int;
    pub(crate) safe static SHAREDFP_MODE_CREATE: c_int;
    pub(crate) safe static SHAREDFP_ORDER_C: c_int;
    pub(crate) safe static SHAREDFP_ORDER_FORTRAN: c_int;
}

// SAFETY: `mpi-sys` defines these as C constants. They are declared again so that reading one
// needs no `unsafe` block.
unsafe extern "C" {
    pub(crate) safe static RSMPI_ANY_SOURCE: c_int;
    pub(crate) safe static RSMPI_BAND: MPI_Op;
    pub(crate) safe static RSMPI_BOR: MPI_Op;
    pub(crate) safe static RSMPI_BXOR: MPI_Op;
    pub(crate) safe static RSMPI_COMM_NULL: MPI_Comm;
    pub(crate) safe static RSMPI_DOUBLE: MPI_Datatype;
    pub(crate) safe static RSMPI_ERRORS_ARE_FATAL: MPI_Errhandler;
    pub(crate) safe static RSMPI_ERRORS_RETURN: MPI_Errhandler;
    pub(crate) safe static RSMPI_FLOAT: MPI_Datatype;
    pub(crate) safe static RSMPI_INT16_T: MPI_Datatype;
    pub(crate) safe static RSMPI_INT32_T: MPI_Datatype;
    pub(crate) safe static RSMPI_INT64_T: MPI_Datatype;
    pub(crate) safe static RSMPI_INT8_T: MPI_Datatype;
    pub(crate) safe static RSMPI_LAND: MPI_Op;
    pub(crate) safe static RSMPI_LOR: MPI_Op;
    pub(crate) safe static RSMPI_LXOR: MPI_Op;
    pub(crate) safe static RSMPI_MAX: MPI_Op;
    pub(crate) safe static RSMPI_MIN: MPI_Op;
    pub(crate) safe static RSMPI_PROD: MPI_Op;
    pub(crate) safe static RSMPI_REQUEST_NULL: MPI_Request;
    pub(crate) safe static RSMPI_SUM: MPI_Op;
    pub(crate) safe static RSMPI_UINT16_T: MPI_Datatype;
    pub(crate) safe static RSMPI_UINT32_T: MPI_Datatype;
    pub(crate) safe static RSMPI_UINT64_T: MPI_Datatype;
    pub(crate) safe static RSMPI_UINT8_T: MPI_Datatype;
    pub(crate) safe static RSMPI_WIN_NULL: MPI_Win;
}
