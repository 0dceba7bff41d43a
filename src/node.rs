//! What the ranks of one node have in common: an identity, and memory.

use std::fs;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::{Atomic, Backoff, Comm, SharedMemory};

use crate::team::tag;

/// Words in a cache line.
pub const LINE: usize = 8;

/// Where a process runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// Equal for processes that can share memory.
    ///
    /// `MPI_Comm_split_type` would tell the same, but it cannot give its core away while it waits.
    pub node: u64,
    /// Equal for processes under one running kernel, such as containers on one machine.
    pub kernel: u64,
    /// Different for every process.
    pub process: u64,
}

impl Place {
    pub fn here() -> Self {
        static HERE: OnceLock<Place> = OnceLock::new();
        *HERE.get_or_init(|| {
            let host = nix::sys::utsname::uname().ok().map(|names| names.nodename().to_owned());
            let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
            let ipc = fs::read_link("/proc/self/ns/ipc").ok();
            let kernel = boot.map_or_else(|| fingerprint(&host), fingerprint);
            Self { node: fingerprint((kernel, host, ipc)), kernel, process: unique_number() }
        })
    }
}

/// A hash that is the same in every rank of a job.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A number that no other call, in any process, is likely to give. It is not 0.
pub fn unique_number() -> u64 {
    RandomState::new().hash_one(()) | 1
}

/// Memory that the ranks of a node share. Protocols are generic over it so that loom can run them.
pub trait Memory {
    /// An atomic 64-bit word.
    type Word: Word;

    /// All of it, zeroed at the start.
    fn words(&self) -> &[Self::Word];

    /// Lets time pass in a wait for another rank's store.
    fn pause(&self, backoff: &mut Backoff);
}

/// The operations of `AtomicU64` that the protocols use.
pub trait Word {
    /// See `AtomicU64::load`.
    fn load(&self, order: Ordering) -> u64;
    /// See `AtomicU64::store`.
    fn store(&self, value: u64, order: Ordering);
    /// See `AtomicU64::swap`.
    fn swap(&self, value: u64, order: Ordering) -> u64;
    /// See `AtomicU64::fetch_add`.
    fn fetch_add(&self, value: u64, order: Ordering) -> u64;
}

impl Word for Atomic<u64> {
    #[inline]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline]
    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    #[inline]
    fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
        self.fetch_add(value, order)
    }
}

/// The real [`Memory`].
#[derive(Debug)]
pub struct NodeMemory {
    pub shared: SharedMemory,
    pub comm: Arc<Comm>,
}

impl Memory for NodeMemory {
    type Word = Atomic<u64>;

    #[inline]
    fn words(&self) -> &[Atomic<u64>] {
        &self.shared
    }

    #[inline]
    fn pause(&self, backoff: &mut Backoff) {
        if !backoff.is_spinning() {
            // The awaited rank may itself be waiting for a message that the program began to send
            // from here. A wait inside MPI would move it along, so this one must too.
            let _ = self.comm.probe(None, tag::NEVER_SENT);
        }
        backoff.pause();
    }
}
