use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use sharedfp_rma::{Atomic, Backoff, Comm, SharedMemory};

use crate::team::tag;

/// Bytes in a word.
pub const WORD: usize = size_of::<u64>();
/// Words in a cache line.
pub const LINE: usize = 8;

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

/// Holds a lock that is one word of [`Memory`].
pub struct Locked<'m, W: Word>(&'m W);

/// Takes the lock in word `at`.
#[inline]
pub fn lock<M: Memory>(memory: &M, at: usize) -> Locked<'_, M::Word> {
    let word = &memory.words()[at];
    let mut backoff = Backoff::new();
    while word.swap(1, Acquire) != 0 {
        while word.load(Relaxed) != 0 {
            memory.pause(&mut backoff);
        }
    }
    Locked(word)
}

impl<W: Word> Drop for Locked<'_, W> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

/// Copies `bytes` to the start of `words`, with no ordering.
#[inline]
pub fn store_bytes(words: &[impl Word], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks::<WORD>();
    for (word, bytes) in words[..whole.len()].iter().zip(whole) {
        word.store(u64::from_le_bytes(*bytes), Relaxed);
    }
    if !rest.is_empty() {
        let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        words[whole.len()].store(last, Relaxed);
    }
}

/// Fills `bytes` from the start of `words`, with no ordering.
#[inline]
pub fn load_bytes(words: &[impl Word], bytes: &mut [u8]) {
    let (whole, rest) = bytes.as_chunks_mut::<WORD>();
    for (word, bytes) in words[..whole.len()].iter().zip(whole.iter_mut()) {
        *bytes = word.load(Relaxed).to_le_bytes();
    }
    if !rest.is_empty() {
        let last = words[whole.len()].load(Relaxed).to_le_bytes();
        rest.iter_mut().zip(last).for_each(|(byte, loaded)| *byte = loaded);
    }
}
