//! The library's own file calls and locks, to compare ours with. Not a supported API.

use std::ffi::{CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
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
        let offset = narrow(offset)?;
        // SAFETY: see `raw`; `data` has `len` bytes.
        transfer("MPI_File_write_at", data.len(), |len, status| unsafe {
            ffi::MPI_File_write_at(self.raw, offset, data.as_ptr().cast(), len, BYTE, status)
        })
    }

    /// `MPI_File_write_at_all`. Collective.
    pub fn write_at_all(&mut self, offset: u64, data: &[u8]) -> Result<usize> {
        let offset = narrow(offset)?;
        // SAFETY: see `raw`; `data` has `len` bytes.
        transfer("MPI_File_write_at_all", data.len(), |len, status| unsafe {
            ffi::MPI_File_write_at_all(self.raw, offset, data.as_ptr().cast(), len, BYTE, status)
        })
    }

    /// `MPI_File_read_at_all`. Collective.
    pub fn read_at_all(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (offset, start) = (narrow(offset)?, buffer.as_mut_ptr().cast());
        // SAFETY: see `raw`; `buffer` has room for `len` bytes.
        transfer("MPI_File_read_at_all", buffer.len(), |len, status| unsafe {
            ffi::MPI_File_read_at_all(self.raw, offset, start, len, BYTE, status)
        })
    }

    /// `MPI_File_set_view` with an `MPI_Type_vector` of bytes, from byte `first` on. Collective.
    pub fn set_vector_view(
        &mut self,
        first: u64,
        blocks: u64,
        len: u64,
        stride: u64,
    ) -> Result<()> {
        let (blocks, len, stride) = (narrow(blocks)?, narrow(len)?, narrow(stride)?);
        // SAFETY: `BYTE` is a live type, and the new one has a place.
        self.set_view(first, "MPI_Type_vector", |made| unsafe {
            ffi::MPI_Type_vector(blocks, len, stride, BYTE, made)
        })
    }

    /// `MPI_File_set_view` with an `MPI_Type_create_indexed_block` of items of `size` bytes, whose
    /// `ids` ascend. Collective.
    pub fn set_indexed_view(&mut self, size: u64, ids: &[c_int]) -> Result<()> {
        let (permit, size, len, mut item) =
            (Permit::get()?, narrow(size)?, count(ids.len())?, BYTE);
        // SAFETY: `ids` has `len` entries, each new type has a place, and `item` is live from when it
        // is made until it is freed.
        unsafe {
            permit
                .call("MPI_Type_contiguous", || ffi::MPI_Type_contiguous(size, BYTE, &mut item))?;
            let set = self.set_view(0, "MPI_Type_create_indexed_block", |made| {
                ffi::MPI_Type_create_indexed_block(len, 1, ids.as_ptr(), item, made)
            });
            set.and(permit.call("MPI_Type_free", || ffi::MPI_Type_free(&mut item)))
        }
    }

    /// `MPI_File_set_view` with an `MPI_Type_create_subarray` of `f64`. Collective.
    pub fn set_subarray_view(
        &mut self,
        shape: &[u64; 3],
        part: &[Range<u64>; 3],
        column_major: bool,
    ) -> Result<()> {
        let [mut sizes, mut lens, mut starts] = [[0; 3]; 3];
        for (axis, range) in part.iter().enumerate() {
            sizes[axis] = narrow(shape[axis])?;
            lens[axis] = narrow(range.end.saturating_sub(range.start))?;
            starts[axis] = narrow(range.start)?;
        }
        let order = if column_major { ffi::SHAREDFP_ORDER_FORTRAN } else { ffi::SHAREDFP_ORDER_C };
        let [sizes, lens, starts] = [&sizes, &lens, &starts].map(|array| array.as_ptr());
        // SAFETY: each array has 3 entries, the element type is a C constant, and the new type has
        // a place.
        self.set_view(0, "MPI_Type_create_subarray", |made| unsafe {
            ffi::MPI_Type_create_subarray(3, sizes, lens, starts, order, ffi::RSMPI_DOUBLE, made)
        })
    }

    /// Sets a view whose file type is the one that the MPI call `make` returns.
    fn set_view(
        &mut self,
        displacement: u64,
        name: &'static str,
        make: impl FnOnce(*mut ffi::MPI_Datatype) -> c_int,
    ) -> Result<()> {
        let (permit, displacement, mut made) = (Permit::get()?, narrow(displacement)?, BYTE);
        permit.call(name, || make(&mut made))?;
        // SAFETY: see `raw`; `made` is a new type, and a view keeps its own reference to it.
        unsafe {
            permit.call("MPI_Type_commit", || ffi::MPI_Type_commit(&mut made))?;
            let set = permit.call("MPI_File_set_view", || {
                let (format, hints) = (c"native".as_ptr(), ffi::SHAREDFP_INFO_NULL);
                ffi::MPI_File_set_view(self.raw, displacement, BYTE, made, format, hints)
            });
            set.and(permit.call("MPI_Type_free", || ffi::MPI_Type_free(&mut made)))
        }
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

/// `value` in the integer type that an MPI call takes.
fn narrow<T: TryFrom<u64>>(value: u64) -> Result<T> {
    T::try_from(value).map_err(|_| Error::Invalid(format!("{value} is too large for MPI")))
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

/// A window that serves as a lock in the usual way: an exclusive epoch on rank 0.
///
/// Freeing is collective, so a drop does not do it: call [`free`](Self::free).
#[derive(Debug)]
pub struct StockLock {
    /// Invariant: a live window with a page on each rank, which only `free` frees.
    raw: ffi::MPI_Win,
    /// Where gets land. Never freed before the window, so no get can outlive it.
    landing: *mut u64,
}

impl StockLock {
    /// By `MPI_Win_allocate_shared`, or else `MPI_Win_allocate`. Collective.
    pub fn new(comm: &impl Communicator, shared: bool) -> Result<Self> {
        const PAGE: ffi::MPI_Aint = 4096;
        let (name, allocate): (_, unsafe extern "C" fn(_, _, _, _, _, _) -> _) = if shared {
            ("MPI_Win_allocate_shared", ffi::MPI_Win_allocate_shared)
        } else {
            ("MPI_Win_allocate", ffi::MPI_Win_allocate)
        };
        let (mut base, mut raw) = (ptr::null_mut::<u8>(), ffi::RSMPI_WIN_NULL);
        // SAFETY: an rsmpi communicator holds a live handle, and both results have a place.
        Permit::get()?.call(name, || unsafe {
            let hints = ffi::SHAREDFP_INFO_NULL;
            allocate(PAGE, 1, hints, comm.as_raw(), (&raw mut base).cast::<c_void>(), &mut raw)
        })?;
        Ok(Self { raw, landing: Box::into_raw(Box::new(0)) })
    }

    /// Runs `work` under the lock.
    ///
    /// `MPI_Win_lock` may return before the lock is held, so a get and a flush come first.
    pub fn locked(&mut self, work: impl FnOnce()) -> Result<()> {
        let (window, landing) = (self.raw, self.landing.cast());
        let permit = Permit::get()?;
        // SAFETY: see `raw` and `landing`.
        unsafe {
            permit.call("MPI_Win_lock", || {
                ffi::MPI_Win_lock(ffi::SHAREDFP_LOCK_EXCLUSIVE, 0, 0, window)
            })?;
            permit.call("MPI_Get", || ffi::MPI_Get(landing, 8, BYTE, 0, 0, 8, BYTE, window))?;
            permit.call("MPI_Win_flush", || ffi::MPI_Win_flush(0, window))?;
        }
        work();
        // SAFETY: see `raw`; the epoch is open.
        permit.call("MPI_Win_unlock", || unsafe { ffi::MPI_Win_unlock(0, window) })
    }

    /// `MPI_Win_free`. Collective.
    pub fn free(mut self) -> Result<()> {
        // SAFETY: see `raw`, which is not used again.
        Permit::get()?.call("MPI_Win_free", || unsafe { ffi::MPI_Win_free(&mut self.raw) })?;
        // SAFETY: `landing` came from a box, and no get is pending.
        drop(unsafe { Box::from_raw(self.landing) });
        Ok(())
    }
}
