//! A window's memory: making it, finding elements in it, and freeing it.

use std::ffi::{c_int, c_void};
use std::{mem, ptr, thread};

use mpi::Threading;

use super::creation_lock::CreationLock;

use crate::collective::Collective;
use crate::error::{count, member, no_such_rank, unsigned};
use crate::memory::page_size;
use crate::runtime::{Permit, library_is, thread_level};
use crate::{Error, Result, ffi};

const CACHE_LINE: usize = 64;

/// Whom a lock on a rank's part keeps out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockKind {
    /// Holders of an exclusive lock.
    Shared,
    /// Everyone else.
    Exclusive,
}

/// The call that makes a window.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Flavor {
    Allocated,
    Shared,
}

/// A window of `T`. Each rank's memory is a header, padding, and its elements.
#[derive(Debug)]
pub(crate) struct RawWindow<T> {
    /// Invariant: live, with a displacement unit of one byte, until `free` or `leak` makes it null.
    handle: ffi::MPI_Win,
    /// Gathered within the [`Collective`] that made the window, so they are this window's.
    parts: Vec<Part>,
    /// This rank's elements, which are aligned.
    own: *mut [T],
    header_len: usize,
}

// SAFETY: the handle and the memory are valid in the whole process, and each use holds a `Permit`.
unsafe impl<T> Send for RawWindow<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for RawWindow<T> {}

/// One rank's elements. Invariant: their end is a valid displacement.
#[derive(Debug, Clone, Copy)]
struct Part {
    /// In bytes.
    start: usize,
    len: usize,
}

/// How MPI is told of some bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    pub count: c_int,
    pub datatype: ffi::MPI_Datatype,
}

impl Layout {
    #[inline(always)]
    pub(crate) fn bytes(len: usize) -> Result<Self> {
        Ok(Self { count: count(len)?, datatype: ffi::SHAREDFP_BYTE })
    }
}

/// The target's side of a transfer. Invariant: it lies within that rank's memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub rank: c_int,
    pub displacement: ffi::MPI_Aint,
    pub layout: Layout,
}

impl<T> RawWindow<T> {
    /// Exposes `len` zeroed elements on this rank, after a zeroed header of `header_len` bytes.
    /// Collective, with the same `T` and header; fails on all ranks or on none.
    pub(crate) fn allocate(
        call: &Collective<'_>,
        flavor: Flavor,
        len: usize,
        header_len: usize,
    ) -> Result<Self> {
        // The libraries align a window to as little as 8 bytes.
        let alignment = align_of::<T>().max(CACHE_LINE);
        let bytes_for = |len: usize| {
            whole_pages(len.checked_mul(size_of::<T>())?.checked_add(header_len + alignment)?)
        };
        // Asked for more than a node has, the libraries hang. Their sum of the parts can also wrap
        // around, and they then hand out memory that is not there.
        let fits = len.saturating_mul(size_of::<T>()) <= node_memory();
        let lens = call.all_gather(if fits { len } else { usize::MAX })?;
        if let Some(rank) = lens.iter().position(|&len| bytes_for(len).is_none()) {
            return Err(Error::Invalid(format!(
                "rank {rank} asks for too large a window: its node has less memory"
            )));
        }
        let _lock = CreationLock::take(call, flavor == Flavor::Allocated)?;
        let (handle, base) = call.agree(create(call, flavor, bytes_for(len).unwrap_or(0)))?;
        let start = (base.addr() + header_len).next_multiple_of(alignment) - base.addr();
        let own = ptr::slice_from_raw_parts_mut(base.wrapping_add(start).cast(), len);
        let mut window = Self { handle, parts: Vec::new(), own, header_len };
        let starts = call.agree(window.zero(call.comm.rank(), call.comm.size()));
        let starts = starts.and_then(|()| call.all_gather(start)).inspect_err(|_| window.leak())?;
        window.parts =
            starts.into_iter().zip(lens).map(|(start, len)| Part { start, len }).collect();
        Ok(window)
    }

    fn zero(&self, rank: usize, size: usize) -> Result<()> {
        let (permit, rank) = (Permit::get()?, member(rank, size)?);
        // Local stores reach the window's public copy at the end of an epoch.
        self.lock(&permit, rank, LockKind::Exclusive)?;
        let len = self.header_len + self.own.len() * size_of::<T>();
        // SAFETY: the window has these bytes, and no other rank knows yet that it exists.
        unsafe { self.own_header().write_bytes(0, len) };
        self.unlock(&permit, rank)
    }

    #[inline(always)]
    pub(crate) fn handle(&self) -> ffi::MPI_Win {
        self.handle
    }

    #[inline(always)]
    pub(crate) fn len(&self, rank: usize) -> Option<usize> {
        self.parts.get(rank).map(|part| part.len)
    }

    /// This rank's elements. They are there while the window is live and a `Permit` is held.
    #[inline(always)]
    pub(crate) fn own(&self) -> *mut [T] {
        self.own
    }

    /// This rank's header, which ends where its elements start.
    #[inline(always)]
    pub(crate) fn own_header(&self) -> *mut u8 {
        self.own.cast::<u8>().wrapping_sub(self.header_len)
    }

    /// `target` as MPI takes it, if there is such a rank.
    #[inline(always)]
    pub(crate) fn rank(&self, target: usize) -> Result<c_int> {
        member(target, self.parts.len())
    }

    /// Checks that `len` elements at `at` lie in `target`'s part, and gives their displacement.
    #[inline(always)]
    pub(crate) fn check_bounds(&self, target: usize, at: usize, len: usize) -> Result<usize> {
        match self.parts.get(target) {
            Some(part) if len <= part.len && at <= part.len - len => {
                Ok(part.start + at * size_of::<T>())
            }
            _ => Err(Error::Invalid(self.out_of_bounds(target, at, len))),
        }
    }

    #[cold]
    fn out_of_bounds(&self, target: usize, at: usize, len: usize) -> String {
        let Some(exposed) = self.len(target) else { return no_such_rank(target, self.parts.len()) };
        let unit = if size_of::<T>() == 1 { "bytes" } else { "elements" };
        format!("{len} {unit} at {at} lie outside the {exposed} that rank {target} exposes")
    }

    /// The bytes of `len` elements at `at` in `target`'s part.
    #[inline(always)]
    pub(crate) fn locate(&self, target: usize, at: usize, len: usize) -> Result<Place> {
        let layout = Layout::bytes(len.saturating_mul(size_of::<T>()))?;
        Ok(Place::new(target, self.check_bounds(target, at, len)?, layout))
    }

    /// `len` bytes at `at` in `target`'s header.
    #[inline(always)]
    pub(crate) fn locate_header(&self, target: usize, at: usize, len: usize) -> Result<Place> {
        assert!(at + len <= self.header_len);
        let header = self.check_bounds(target, 0, 0)? - self.header_len;
        Ok(Place::new(target, header + at, Layout::bytes(len)?))
    }

    /// Frees the window if that is still to do. Collective.
    pub(crate) fn free(&mut self) -> Result<()> {
        let mut handle = mem::replace(&mut self.handle, ffi::RSMPI_WIN_NULL);
        if handle == ffi::RSMPI_WIN_NULL {
            return Ok(());
        }
        // SAFETY: see `handle`.
        Permit::get()?.call("MPI_Win_free", || unsafe { ffi::MPI_Win_free(&mut handle) })
    }

    /// Moves the window out, and leaves one that has been freed.
    pub(crate) fn take(&mut self) -> Self {
        let handle = mem::replace(&mut self.handle, ffi::RSMPI_WIN_NULL);
        Self { handle, parts: mem::take(&mut self.parts), ..*self }
    }

    /// Gives the window up without a call that waits for other ranks.
    pub(crate) fn leak(&mut self) {
        self.handle = ffi::RSMPI_WIN_NULL;
    }
}

impl<T> Drop for RawWindow<T> {
    fn drop(&mut self) {
        if !thread::panicking() {
            let _ = self.free();
        }
    }
}

impl Place {
    /// Cuts a place of bytes into pieces of up to `most`, each with its distance from the start.
    #[expect(clippy::cast_possible_wrap, clippy::cast_sign_loss)]
    pub(crate) fn pieces(self, most: usize) -> impl Iterator<Item = (usize, Self)> {
        let (len, start) = (unsigned(self.layout.count), self.displacement as usize);
        (0..len).step_by(most).map(move |at| {
            let layout = Layout { count: most.min(len - at) as c_int, ..self.layout };
            (at, Self::new(unsigned(self.rank), start + at, layout))
        })
    }

    /// From a rank and a displacement that `check_bounds` has passed, so that both fit.
    #[inline(always)]
    #[expect(clippy::cast_possible_wrap)]
    pub(crate) fn new(rank: usize, displacement: usize, layout: Layout) -> Self {
        Self { rank: rank as c_int, displacement: displacement as ffi::MPI_Aint, layout }
    }
}

/// Returns a bare handle and its memory: if another rank failed, freeing would wait for that rank.
fn create(
    call: &Collective<'_>,
    flavor: Flavor,
    bytes: ffi::MPI_Aint,
) -> Result<(ffi::MPI_Win, *mut u8)> {
    let (name, allocate): (_, unsafe extern "C" fn(_, _, _, _, _, _) -> _) = match flavor {
        Flavor::Allocated => ("MPI_Win_allocate", ffi::MPI_Win_allocate),
        Flavor::Shared => ("MPI_Win_allocate_shared", ffi::MPI_Win_allocate_shared),
    };
    let (permit, mut handle, mut base) =
        (Permit::get()?, ffi::RSMPI_WIN_NULL, ptr::null_mut::<u8>());
    // SAFETY: the communicator is live, and so is `handle` after the allocation.
    unsafe {
        let made = permit.call(name, || {
            let base = (&raw mut base).cast::<c_void>();
            allocate(bytes, 1, ffi::RSMPI_INFO_NULL, call.comm.raw(), base, &mut handle)
        });
        made.map_err(|error| with_hint(error, flavor))?;
        permit.call("MPI_Win_set_errhandler", || {
            ffi::MPI_Win_set_errhandler(handle, ffi::RSMPI_ERRORS_RETURN)
        })?;
    }
    Ok((handle, base))
}

/// Open MPI's own text is "invalid window" or "internal error".
fn with_hint(mut error: Error, flavor: Flavor) -> Error {
    if let Error::Mpi { message, .. } = &mut error
        && library_is("Open MPI")
    {
        message.push_str(match flavor {
            Flavor::Shared => " (if memory is not short, add `sm` to mpiexec's `--mca osc` list)",
            // With more threads, as in `sharedfp::run`, `osc pt2pt` refuses to start.
            Flavor::Allocated
                if library_is("Open MPI v4") && thread_level() < Threading::Multiple =>
            {
                " (if memory is not short, Open MPI lacks a one-sided component for this network: \
                 give mpiexec `--mca osc sm,pt2pt` or `--mca osc sm,ucx`)"
            }
            Flavor::Allocated => {
                " (if memory is not short, Open MPI lacks a one-sided component for this network: \
                 give mpiexec `--mca osc sm,ucx`)"
            }
        });
    }
    error
}

/// The bytes of memory and swap, if the system tells. A window cannot have more, since it is zeroed.
fn node_memory() -> usize {
    // SAFETY: zeros are a valid struct of integers, and the call fills only that.
    let info = unsafe {
        let mut info: libc::sysinfo = mem::zeroed();
        (libc::sysinfo(&mut info) == 0).then_some(info)
    };
    info.map_or(usize::MAX, |info| {
        (info.totalram.saturating_add(info.totalswap) as usize)
            .saturating_mul(info.mem_unit as usize)
    })
}

/// MPICH 4.0 over UCX moves the base of a window that is not made of whole pages.
fn whole_pages(len: usize) -> Option<ffi::MPI_Aint> {
    len.checked_next_multiple_of(page_size())?.try_into().ok()
}
