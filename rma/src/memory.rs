use std::hash::{BuildHasher, RandomState};
use std::ops::{Deref, Range};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{io, mem, slice};

use atomic::Atomic;
use bytemuck::{Pod, Zeroable};
use static_assertions::{assert_eq_size, const_assert};

use crate::{Error, Result};

// The fallback would be a lock within one process, which no other process sees.
const_assert!(Atomic::<u64>::is_lock_free());
assert_eq_size!(Atomic<u64>, u64);

/// Words before the user's: the token, `MAGIC`, and padding that keeps the rest on a cache line.
const HEADER: usize = 16;
/// Keys are plain data, so this keeps a made-up one from attaching another library's segment.
const MAGIC: u64 = u64::from_le_bytes(*b"sharedfp");
/// In place of a segment's id.
const PRIVATE: i64 = -1;

/// Names a [`SharedMemory`] to other processes of the same node. Send it to them in a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryKey {
    id: i64,
    /// Tells the segment from one with the same id on another node.
    token: u64,
}

/// Atomic words that the processes of one node share. None of its calls is collective.
///
/// The memory of an MPI shared window goes away in `MPI_Finalize`, under any reference to it. This
/// is a System V segment instead, which lives as long as the value. It is marked for removal as it
/// is made, so the kernel frees it with its last user, however that process ends. It takes no
/// descriptor and no room in `/dev/shm`.
///
/// ```
/// use std::sync::atomic::Ordering::SeqCst;
/// use sharedfp_rma::SharedMemory;
///
/// let here = SharedMemory::create(4)?;
/// let there = SharedMemory::attach(here.key())?;
/// here[3].fetch_add(7, SeqCst);
/// assert_eq!(there[3].load(SeqCst), 7);
/// # Ok::<(), sharedfp_rma::Error>(())
/// ```
#[derive(Debug)]
pub struct SharedMemory {
    /// Invariant: an attachment of `HEADER + len` words that only this value detaches.
    base: NonNull<Atomic<u64>>,
    len: usize,
    key: MemoryKey,
}

// SAFETY: the attachment belongs to the process, and is reached only through atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Makes `words` zeroed words, the first of them at the start of a cache line.
    pub fn create(words: usize) -> Result<Self> {
        Self::segment(words, 0)
    }

    /// Like [`create`](Self::create), for words of which most will never be touched.
    #[doc(hidden)]
    pub fn sparse(words: usize) -> Result<Self> {
        Self::segment(words, libc::SHM_NORESERVE)
    }

    /// Like [`sparse`](Self::sparse) for this process alone. It takes no System V segment.
    #[doc(hidden)]
    pub fn private(words: usize) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let address = unsafe { libc::mmap(ptr::null_mut(), bytes(words), access, flags, -1, 0) };
        let key = MemoryKey { id: PRIVATE, token: RandomState::new().hash_one(()) };
        Ok(Self { base: mapped(address)?, len: words, key })
    }

    /// Whether it was made by [`private`](Self::private).
    #[doc(hidden)]
    pub fn is_private(&self) -> bool {
        self.key.id == PRIVATE
    }

    /// Leaves it out of this process's core dump, which would fill every page.
    #[doc(hidden)]
    pub fn keep_out_of_core_dumps(&self) {
        // SAFETY: see `base`. It changes no byte, and a failure only makes a core larger.
        unsafe { libc::madvise(self.base.as_ptr().cast(), bytes(self.len), libc::MADV_DONTDUMP) };
    }

    /// Zeroes `words` in all processes, and gives their whole pages back to the system.
    #[doc(hidden)]
    pub fn discard(&self, words: Range<usize>) {
        let (words, page) = (&self[words], page_size() / size_of::<u64>());
        let skipped = words.as_ptr().align_offset(page_size()).min(words.len());
        let (before, rest) = words.split_at(skipped);
        let (pages, after) = rest.split_at(rest.len() / page * page);
        let address = pages.as_ptr().cast_mut().cast();
        // SAFETY: the pages stay mapped, and atomics may change under a reference.
        let is_kept = unsafe { libc::madvise(address, size_of_val(pages), libc::MADV_REMOVE) } < 0;
        let rest = before.iter().chain(after).chain(if is_kept { pages } else { &[] });
        rest.for_each(|word| word.store(0, Ordering::Relaxed));
    }

    fn segment(words: usize, flags: libc::c_int) -> Result<Self> {
        // SAFETY: takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, bytes(words), 0o600 | flags) };
        if id < 0 {
            return Err(last_error());
        }
        let key = MemoryKey { id: id.into(), token: RandomState::new().hash_one(id) };
        let memory = Self::map(key);
        // SAFETY: `IPC_RMID` ignores the pointer. Linux still lets others attach afterwards.
        if unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) } < 0 {
            return Err(last_error());
        }
        let memory = memory?;
        memory.header()[0].store(key.token, Ordering::Release);
        memory.header()[1].store(MAGIC, Ordering::Release);
        Ok(memory)
    }

    /// Attaches memory that a process of this node made, and that some process still holds.
    pub fn attach(key: MemoryKey) -> Result<Self> {
        let memory = Self::map(key)?;
        if memory.header().each_ref().map(|word| word.load(Ordering::Acquire)) != [key.token, MAGIC]
        {
            return Err(foreign_key());
        }
        Ok(memory)
    }

    /// The key with which other processes attach.
    pub fn key(&self) -> MemoryKey {
        self.key
    }

    fn map(key: MemoryKey) -> Result<Self> {
        let id = libc::c_int::try_from(key.id).map_err(|_| foreign_key())?;
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let address = unsafe { libc::shmat(id, ptr::null(), 0) };
        // Even the smallest segment maps a page, which holds the header.
        let mut memory = Self { base: mapped(address)?, len: 0, key };
        // SAFETY: zeros are a valid `shmid_ds`, and the call fills only that.
        let bytes = unsafe {
            let mut status: libc::shmid_ds = mem::zeroed();
            if libc::shmctl(id, libc::IPC_STAT, &mut status) < 0 {
                return Err(last_error());
            }
            status.shm_segsz
        };
        memory.len = (bytes / size_of::<u64>()).saturating_sub(HEADER);
        Ok(memory)
    }

    fn header(&self) -> &[Atomic<u64>; 2] {
        // SAFETY: see `base`.
        unsafe { self.base.cast().as_ref() }
    }
}

impl Deref for SharedMemory {
    type Target = [Atomic<u64>];

    #[inline]
    fn deref(&self) -> &[Atomic<u64>] {
        // SAFETY: see `base`. Any bits are a valid word, and atomics may change under a reference.
        unsafe { slice::from_raw_parts(self.base.as_ptr().add(HEADER), self.len) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: see `base`; no reference into the memory outlives `self`.
        unsafe {
            match self.key.id {
                PRIVATE => libc::munmap(self.base.as_ptr().cast(), bytes(self.len)),
                _ => libc::shmdt(self.base.as_ptr().cast()),
            }
        };
    }
}

/// Some words of a [`SharedMemory`], which it keeps attached. Reaching them takes no check.
#[derive(Debug, Clone)]
pub struct SharedSlice {
    /// Invariant: within `memory`.
    words: NonNull<[Atomic<u64>]>,
    memory: Arc<SharedMemory>,
}

// SAFETY: as for `SharedMemory`.
unsafe impl Send for SharedSlice {}
// SAFETY: as for `SharedMemory`.
unsafe impl Sync for SharedSlice {}

impl SharedSlice {
    /// Panics if `words` is not within `memory`.
    pub fn new(memory: Arc<SharedMemory>, words: Range<usize>) -> Self {
        Self { words: NonNull::from(&memory[words]), memory }
    }

    /// The whole of which it is a part.
    pub fn memory(&self) -> &Arc<SharedMemory> {
        &self.memory
    }
}

impl Deref for SharedSlice {
    type Target = [Atomic<u64>];

    #[inline]
    fn deref(&self) -> &[Atomic<u64>] {
        // SAFETY: see `words`.
        unsafe { self.words.as_ref() }
    }
}

pub(crate) fn page_size() -> usize {
    // SAFETY: takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.unsigned_abs() as usize
}

fn bytes(words: usize) -> usize {
    words.saturating_add(HEADER).saturating_mul(size_of::<u64>())
}

fn mapped(address: *mut libc::c_void) -> Result<NonNull<Atomic<u64>>> {
    NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED).ok_or_else(last_error)
}

fn last_error() -> Error {
    Error::SharedMemory(io::Error::last_os_error())
}

fn foreign_key() -> Error {
    Error::SharedMemory(io::Error::new(io::ErrorKind::NotFound, "the key is not of this node"))
}
