//! Collective calls that cannot cross.
//!
//! MPI leaves it undefined what happens if two threads are in collective calls on one communicator,
//! or if the ranks' calls differ. So each call, of however many steps, first locks its [`Comm`] and
//! then compares itself with the other ranks' calls, by a reduction that is the same for all calls.

use atomic::Atomic;
use bytemuck::Pod;

use crate::error::{count, member, unsigned};
use crate::runtime::Permit;
use crate::sync::{Locked, Memory};
use crate::{Comm, Error, Result, ffi};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Barrier,
    AllGather,
    Broadcast,
    Clone,

    Window,
    Neighbours,
    LocalAccess,
    FreeWindow,
}

/// Invariant: every rank has entered this same call, and starts no other on `comm` before its end.
pub(crate) struct Collective<'c> {
    pub comm: &'c Comm,
    _locked: Locked<'c, Atomic<u64>>,
}

impl Comm {
    /// Makes another private duplicate. Collective.
    pub fn try_clone(&self) -> Result<Self> {
        let _call = self.enter(Operation::Clone, [0; 2])?;
        // SAFETY: a `Comm` is a live intra-communicator.
        unsafe { Self::copy_of(&Permit::get()?, self.raw()) }
    }

    /// Returns every rank's `value`, in rank order. Collective, with the same type on all ranks.
    pub fn all_gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        self.enter(Operation::AllGather, [size_of::<T>(), 0])?.all_gather(value)
    }

    /// Returns `root`'s `value`. Collective, with the same root and type on all ranks.
    pub fn broadcast<T: Pod>(&self, root: usize, value: T) -> Result<T> {
        self.enter(Operation::Broadcast, [size_of::<T>(), root])?.broadcast(root, value)
    }

    /// Returns once every rank has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.enter(Operation::Barrier, [0; 2]).map(drop)
    }

    /// Returns once all ranks have entered, and fails on all unless their arguments are equal.
    pub(crate) fn enter(&self, operation: Operation, [a, b]: [usize; 2]) -> Result<Collective<'_>> {
        let _locked = self.in_collective.lock_as_thread(0, || false).map_err(|_| {
            Error::Invalid("this thread is already in a collective call on the communicator".into())
        })?;
        // A bit in which ranks differ comes out set in both a word and its complement.
        let own = [operation as usize, a, b].map(|word| [word as u64, !(word as u64)]);
        let mut all = own;
        // SAFETY: both are six words, borrowed until the end.
        Permit::get()?.complete("MPI_Iallreduce", |request| unsafe {
            let (own, all) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
            let (word, or) = (ffi::RSMPI_UINT64_T, ffi::RSMPI_BOR);
            ffi::MPI_Iallreduce(own, all, 6, word, or, self.raw(), request)
        })?;
        if all != own {
            return Err(Error::Invalid("the ranks are in different collective calls".into()));
        }
        Ok(Collective { comm: self, _locked })
    }
}

/// The steps of a call. All ranks must take the same.
impl Collective<'_> {
    pub(crate) fn all_gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let (len, mut all) = (count(size_of::<T>())?, vec![value; self.comm.size()]);
        // An empty value's address may be 1, which Open MPI takes for `MPI_IN_PLACE`.
        if len > 0 {
            // SAFETY: `all` has room for `len` bytes from each rank, and any bytes are a valid `T`.
            Permit::get()?.complete("MPI_Iallgather", |request| unsafe {
                let (mine, all) = ((&raw const value).cast(), all.as_mut_ptr().cast());
                let byte = ffi::SHAREDFP_BYTE;
                ffi::MPI_Iallgather(mine, len, byte, all, len, byte, self.comm.raw(), request)
            })?;
        }
        Ok(all)
    }

    /// Sends each rank its byte of `outgoing`, and returns the byte from each.
    pub(crate) fn all_to_all(&self, outgoing: &[u8]) -> Result<Vec<u8>> {
        assert_eq!(outgoing.len(), self.comm.size());
        let mut incoming = vec![0; outgoing.len()];
        // SAFETY: both have a byte for each rank, and are borrowed until the end.
        Permit::get()?.complete("MPI_Ialltoall", |request| unsafe {
            let (from, to) = (outgoing.as_ptr().cast(), incoming.as_mut_ptr().cast());
            let byte = ffi::SHAREDFP_BYTE;
            ffi::MPI_Ialltoall(from, 1, byte, to, 1, byte, self.comm.raw(), request)
        })?;
        Ok(incoming)
    }

    pub(crate) fn broadcast<T: Pod>(&self, root: usize, mut value: T) -> Result<T> {
        let (root, len) = (member(root, self.comm.size())?, count(size_of::<T>())?);
        if len > 0 {
            // SAFETY: `value` is `len` bytes that may hold anything, borrowed until the end.
            Permit::get()?.complete("MPI_Ibcast", |request| unsafe {
                let value = (&raw mut value).cast();
                ffi::MPI_Ibcast(value, len, ffi::SHAREDFP_BYTE, root, self.comm.raw(), request)
            })?;
        }
        Ok(value)
    }

    /// Makes one rank's failure a failure of all.
    pub(crate) fn agree<T>(&self, local: Result<T>) -> Result<T> {
        let failed = self.all_gather(u8::from(local.is_err()))?;
        match failed.iter().position(|&failed| failed != 0) {
            Some(rank) if local.is_ok() => Err(Error::Peer(rank)),
            _ => local,
        }
    }

    /// This rank among those that can share a window with it, and their number.
    pub(crate) fn rank_on_node(&self) -> Result<(usize, usize)> {
        let (permit, mut node, mut rank, mut size) = (Permit::get()?, ffi::RSMPI_COMM_NULL, 0, 0);
        // SAFETY: `comm` is live, and so is `node` from the split until it is freed.
        unsafe {
            permit.call("MPI_Comm_split_type", || {
                let (kind, info) = (ffi::RSMPI_COMM_TYPE_SHARED, ffi::RSMPI_INFO_NULL);
                ffi::MPI_Comm_split_type(self.comm.raw(), kind, 0, info, &mut node)
            })?;
            permit.call("MPI_Comm_rank", || ffi::MPI_Comm_rank(node, &mut rank))?;
            permit.call("MPI_Comm_size", || ffi::MPI_Comm_size(node, &mut size))?;
            permit.call("MPI_Comm_free", || ffi::MPI_Comm_free(&mut node))?;
        }
        Ok((unsigned(rank), unsigned(size)))
    }
}
