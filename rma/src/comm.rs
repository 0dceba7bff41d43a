use std::mem::{self, ManuallyDrop};
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::thread;

use atomic::Atomic;
use bytemuck::Pod;
use mpi::raw::FromRaw;
use mpi::topology::{Communicator, SimpleCommunicator};

use crate::error::{count, member, unsigned};
use crate::runtime::{Permit, stands_in};
use crate::{Error, Result, ffi, sync};

/// Tells kinds of message apart. Every library takes tags up to 32,767.
pub type Tag = u16;

/// A message that has arrived and has not been received.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's rank.
    pub source: usize,
    /// The length in bytes.
    pub len: usize,
}

/// A private duplicate of an intra-communicator.
///
/// Its messages cannot meet the program's own, its errors are returned, and its waits give the
/// core away. Collective calls from several threads run one after another, and a collective call
/// that differs between ranks fails on all of them. Dropping it frees it, collectively, except
/// during a panic or where MPI cannot be called.
#[derive(Debug)]
pub struct Comm {
    /// Invariant: a live intra-communicator that only this value frees.
    raw: ffi::MPI_Comm,
    rank: usize,
    size: usize,
    /// A lock word, held for the whole of a collective call. Unwinding releases it.
    pub(crate) in_collective: AssertUnwindSafe<Atomic<u64>>,
    /// The tags of the [`try_clone_tagged`](Self::try_clone_tagged) calls under way.
    cloning: Mutex<Vec<Tag>>,
}

// SAFETY: a handle is valid in the whole process, and each use holds a `Permit`.
unsafe impl Send for Comm {}
// SAFETY: as for `Send`.
unsafe impl Sync for Comm {}

impl Comm {
    /// Duplicates `comm`, which may be freed afterwards. Collective.
    ///
    /// If the library has no communicator left, it is `comm`'s own error handler that runs.
    pub fn duplicate<C: Communicator + ?Sized>(comm: &C) -> Result<Self> {
        let (original, permit, mut is_inter) = (comm.as_raw(), Permit::get()?, 0);
        // SAFETY: an rsmpi communicator holds a live handle.
        permit.call("MPI_Comm_test_inter", || unsafe {
            ffi::MPI_Comm_test_inter(original, &mut is_inter)
        })?;
        if is_inter != 0 {
            return Err(Error::Invalid("an inter-communicator will not do; merge it first".into()));
        }
        // SAFETY: `original` is live, and is an intra-communicator.
        unsafe {
            match stands_in() {
                true => Self::copy_without_attributes(&permit, original),
                false => Self::copy_of(&permit, original),
            }
        }
    }

    /// A duplication would run the program's copy callbacks, which may call the stand-in again.
    ///
    /// # Safety
    /// `original` is a live intra-communicator.
    unsafe fn copy_without_attributes(permit: &Permit, original: ffi::MPI_Comm) -> Result<Self> {
        let mut raw = ffi::RSMPI_COMM_NULL;
        // SAFETY: `original` is live, and so is `raw` after the call.
        unsafe {
            permit.call("MPI_Comm_split", || ffi::MPI_Comm_split(original, 0, 0, &mut raw))?;
            Self::adopt(permit, raw)
        }
    }

    /// # Safety
    /// `original` is a live intra-communicator.
    pub(crate) unsafe fn copy_of(permit: &Permit, original: ffi::MPI_Comm) -> Result<Self> {
        let mut raw = ffi::RSMPI_COMM_NULL;
        // SAFETY: `original` is live, and so is `raw` once the duplication is complete.
        unsafe {
            permit.complete("MPI_Comm_idup", |request| {
                ffi::MPI_Comm_idup(original, &mut raw, request)
            })?;
            Self::adopt(permit, raw)
        }
    }

    /// # Safety
    /// `raw` is a live intra-communicator that nothing else frees.
    unsafe fn adopt(permit: &Permit, raw: ffi::MPI_Comm) -> Result<Self> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the caller's promise.
        unsafe {
            permit.call("MPI_Comm_set_errhandler", || {
                ffi::MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_RETURN)
            })?;
            permit.call("MPI_Comm_rank", || ffi::MPI_Comm_rank(raw, &mut rank))?;
            permit.call("MPI_Comm_size", || ffi::MPI_Comm_size(raw, &mut size))?;
        }
        let (rank, size) = (unsigned(rank), unsigned(size));
        Ok(Self { raw, rank, size, in_collective: Default::default(), cloning: Mutex::default() })
    }

    /// Like [`try_clone`](Self::try_clone), but threads may do this in any order if their tags
    /// differ. Collective, with the same `tag` on all ranks. The library spins while it waits.
    #[doc(hidden)]
    pub fn try_clone_tagged(&self, tag: Tag) -> Result<Self> {
        let (permit, mut raw) = (Permit::get()?, ffi::RSMPI_COMM_NULL);
        // SAFETY: see `raw`; `group` is live until it is freed, and the copy once it is made.
        // `cloning` keeps the tag from other threads.
        unsafe {
            let mut group = ffi::RSMPI_GROUP_NULL;
            permit.call("MPI_Comm_group", || ffi::MPI_Comm_group(self.raw, &mut group))?;
            let made = self.with_tag(tag, || {
                permit.call("MPI_Comm_create_group", || {
                    ffi::MPI_Comm_create_group(self.raw, group, tag.into(), &mut raw)
                })
            });
            permit.call("MPI_Group_free", || ffi::MPI_Group_free(&mut group))?;
            made.and_then(|()| Self::adopt(&permit, raw))
        }
    }

    fn with_tag(&self, tag: Tag, call: impl FnOnce() -> Result<()>) -> Result<()> {
        match &mut *sync::lock(&self.cloning) {
            tags if tags.contains(&tag) => Err(Error::Invalid(format!("tag {tag} is in use")))?,
            tags => tags.push(tag),
        }
        let result = call();
        sync::lock(&self.cloning).retain(|&other| other != tag);
        result
    }

    /// Hands the communicator to rsmpi, with the fatal error handler that rsmpi relies on.
    #[doc(hidden)]
    pub fn into_rsmpi(self) -> Result<SimpleCommunicator> {
        let permit = Permit::get()?;
        // SAFETY: see `raw`. `ManuallyDrop` passes the duty to free it to the result.
        unsafe {
            permit.call("MPI_Comm_set_errhandler", || {
                ffi::MPI_Comm_set_errhandler(self.raw, ffi::RSMPI_ERRORS_ARE_FATAL)
            })?;
            drop(mem::take(&mut *sync::lock(&self.cloning)));
            Ok(SimpleCommunicator::from_raw(ManuallyDrop::new(self).raw))
        }
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Sends `data`, and returns when its memory may be used again.
    pub fn send<T: Pod>(&self, to: usize, tag: Tag, data: &[T]) -> Result<()> {
        let (to, len) = (member(to, self.size)?, count(size_of_val(data))?);
        // SAFETY: `data` is `len` initialized bytes, borrowed until the send is complete.
        Permit::get()?.complete("MPI_Isend", |request| unsafe {
            let data = data.as_ptr().cast();
            ffi::MPI_Isend(data, len, ffi::SHAREDFP_BYTE, to, tag.into(), self.raw, request)
        })
    }

    /// Looks for a message from one rank or from any, without waiting. It also lets the library
    /// make progress.
    pub fn probe(&self, from: Option<usize>, tag: Tag) -> Result<Option<Envelope>> {
        let from = from.map_or(Ok(ffi::RSMPI_ANY_SOURCE), |rank| member(rank, self.size))?;
        let permit = Permit::get()?;
        let (mut found, mut len) = (0, 0);
        // SAFETY: a status is a C struct of integers, so zeros are a valid one; see `raw`.
        unsafe {
            let mut status: ffi::MPI_Status = mem::zeroed();
            permit.call("MPI_Iprobe", || {
                ffi::MPI_Iprobe(from, tag.into(), self.raw, &mut found, &mut status)
            })?;
            if found == 0 {
                return Ok(None);
            }
            permit.call("MPI_Get_count", || {
                ffi::MPI_Get_count(&status, ffi::SHAREDFP_BYTE, &mut len)
            })?;
            Ok(Some(Envelope { source: unsigned(status.MPI_SOURCE), len: unsigned(len) }))
        }
    }

    /// Waits for a message and receives it into the start of `buffer`. A longer one is an error.
    ///
    /// To receive from any rank, [`probe`](Self::probe) first: wildcard receives lose messages on
    /// MPICH 5.0 over UCX.
    pub fn receive<T: Pod>(&self, from: usize, tag: Tag, buffer: &mut [T]) -> Result<()> {
        let (from, len) = (member(from, self.size)?, count(size_of_val(buffer))?);
        // SAFETY: `buffer` is `len` bytes that may hold any value, borrowed until the end.
        Permit::get()?.complete("MPI_Irecv", |request| unsafe {
            let buffer = buffer.as_mut_ptr().cast();
            ffi::MPI_Irecv(buffer, len, ffi::SHAREDFP_BYTE, from, tag.into(), self.raw, request)
        })
    }

    /// The handle, which stays this value's to free.
    #[doc(hidden)]
    #[inline]
    pub fn raw(&self) -> ffi::MPI_Comm {
        self.raw
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if !thread::panicking()
            && let Ok(permit) = Permit::get()
        {
            // SAFETY: see `raw`. A failure only leaks the handle.
            let _ = permit.call("MPI_Comm_free", || unsafe { ffi::MPI_Comm_free(&mut self.raw) });
        }
    }
}
