//! The library's own `MPI_File` calls, for benchmarks to compare with. Not a supported API.

use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use mpi::topology::Communicator;

use crate::error::{count, unsigned};
use crate::ffi::{self, SHAREDFP_BYTE as BYTE};
use crate::runtime::Permit;
use crate::{Error, Result};

/// An `MPI_File` of bytes. Each transfer returns how many it moved.
///
/// Closing is collective, so a drop does not do it: call [`close`](Self::close).
#[derive(Debug)]
pub struct StockFile {
    /// Invariant: an open file that only `close` closes. Files return their errors by default.
    raw: ffi::MPI_File,
}

impl StockFile {
    /// Opens a file for reading. Collective.
    pub fn open(comm: &impl Communicator, path: &Path) -> Result<Self> {
        Self::with_mode(comm, path, ffi::SHAREDFP_MODE_READ)
    }

    /// Opens a file for writing, and creates it if need be. Collective.
    pub fn create(comm: &impl Communicator, path: &Path) -> Result<Self> {
        Self::with_mode(comm, path, ffi::SHAREDFP_MODE_CREATE)
    }

    fn with_mode(comm: &impl Communicator, path: &Path, mode: c_int) -> Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes())
            .map_err(|_| Error::Invalid(format!("{path:?} has a NUL byte")))?;
        let mut raw = ptr::null_mut();
        // SAFETY: an rsmpi communicator holds a live handle, and `name` ends with a NUL.
        Permit::get()?.call("MPI_File_open", || unsafe {
            let hints = ffi::SHAREDFP_INFO_NULL;
            ffi::MPI_File_open(comm.as_raw(), name.as_ptr(), mode, hints, &mut raw)
        })?;
        Ok(Self { raw })
    }

    /// `MPI_File_write_shared`.
    pub fn write_shared(&mut self, data: &[u8]) -> Result<usize> {
        // SAFETY: see `raw`; `data` has `len` bytes.
        transfer("MPI_File_write_shared", data.len(), |len, status| unsafe {
            ffi::MPI_File_write_shared(self.raw, data.as_ptr().cast(), len, BYTE, status)
        })
    }

    /// `MPI_File_read_shared`.
    pub fn read_shared(&mut self, buffer: &mut [u8]) -> Result<usize> {
        // SAFETY: see `raw`; `buffer` has room for `len` bytes.
        transfer("MPI_File_read_shared", buffer.len(), |len, status| unsafe {
            ffi::MPI_File_read_shared(self.raw, buffer.as_mut_ptr().cast(), len, BYTE, status)
        })
    }

    /// `MPI_File_write_ordered`. Collective.
    pub fn write_ordered(&mut self, data: &[u8]) -> Result<usize> {
        // SAFETY: see `raw`; `data` has `len` bytes.
        transfer("MPI_File_write_ordered", data.len(), |len, status| unsafe {
            ffi::MPI_File_write_ordered(self.raw, data.as_ptr().cast(), len, BYTE, status)
        })
    }

    /// `MPI_File_write_at`.
    pub fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<usize> {
        let offset = ffi::MPI_Offset::try_from(offset)
            .map_err(|_| Error::Invalid(format!("offset {offset} is too large for MPI")))?;
        // SAFETY: see `raw`; `data` has `len` bytes.
        transfer("MPI_File_write_at", data.len(), |len, status| unsafe {
            ffi::MPI_File_write_at(self.raw, offset, data.as_ptr().cast(), len, BYTE, status)
        })
    }

    /// `MPI_File_sync`. Collective.
    pub fn sync(&mut self) -> Result<()> {
        // SAFETY: see `raw`.
        Permit::get()?.call("MPI_File_sync", || unsafe { ffi::MPI_File_sync(self.raw) })
    }

    /// `MPI_File_close`. Collective.
    pub fn close(mut self) -> Result<()> {
        // SAFETY: see `raw`, which is not used again.
        Permit::get()?.call("MPI_File_close", || unsafe { ffi::MPI_File_close(&mut self.raw) })
    }
}

/// Gives `call` the length as MPI counts it and a status to fill, and returns the status's count.
fn transfer(
    name: &'static str,
    len: usize,
    call: impl FnOnce(c_int, *mut ffi::MPI_Status) -> c_int,
) -> Result<usize> {
    let (permit, len) = (Permit::get()?, count(len)?);
    let (mut status, mut moved) = (MaybeUninit::zeroed(), 0);
    permit.call(name, || call(len, status.as_mut_ptr()))?;
    // SAFETY: the call succeeded, so it has filled `status`.
    permit.call("MPI_Get_count", || unsafe {
        ffi::MPI_Get_count(status.as_ptr(), BYTE, &mut moved)
    })?;
    Ok(unsigned(moved))
}
