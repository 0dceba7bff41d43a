//! The memory that a node's ranks share, from which every handle takes blocks.
//!
//! It starts as one small System V segment, and grows by further ones. None is part of a core dump.
//! The node's leader hands blocks out. Each rank counts itself out of a block as it drops it, and the
//! last one zeroes it, which frees it for the leader's next use.
//!
//! An MPI shared window would not do: `MPI_Finalize` unmaps it under any handle that still exists. A segment
//! can also be marked for removal before it is used, so a kill leaves nothing.

use std::collections::BTreeMap;
use std::iter::repeat_with;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::sync::{Memory, lock};
use sharedfp_rma::{Atomic, Backoff, MemoryKey, SharedMemory, SharedSlice};

use super::inbox::Inbox;
use crate::protocol::recycle;
use crate::protocol::words::{LINE, WORD};
use crate::{Result, wire};

/// It holds a few files. All of a segment counts under `mlockall`, strict overcommit and `ulimit -v`.
const SMALLEST_SEGMENT: usize = (1 << 20) / WORD;
/// Zeroing fewer words than this is faster than a system call.
const KEPT_PAGES: usize = (16 << 10) / WORD;
/// The words at a block's start, of which the first counts the ranks that have dropped it.
const HEADER: usize = 2 * LINE;

/// The segments that this process has made or attached.
static SEGMENTS: Mutex<Vec<Weak<SharedMemory>>> = Mutex::new(Vec::new());

/// Where the leader has put a block.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    key: MemoryKey,
    start: usize,
}

impl Address {
    /// That of no block.
    pub fn none() -> Self {
        Self { key: MemoryKey::zeroed(), start: usize::MAX }
    }
}

#[derive(Debug)]
pub struct Arena {
    ranks: usize,
    inbox: Arc<Inbox>,
    state: Mutex<State>,
    dropped: Arc<Dropped>,
}

#[derive(Debug, Default)]
struct State {
    segments: Vec<Arc<SharedMemory>>,
    /// On the leader, the words of the last segment that were ever handed out.
    used: usize,
    /// Those that all ranks of the node have agreed that they have.
    common: Vec<MemoryKey>,
}

/// By size, the blocks that the leader has dropped.
type Dropped = Mutex<BTreeMap<usize, Vec<(Arc<SharedMemory>, usize)>>>;

impl Arena {
    /// For a node of so many ranks.
    pub fn new(ranks: usize, inbox: Arc<Inbox>) -> Self {
        Self { ranks, inbox, state: Mutex::default(), dropped: Arc::default() }
    }

    /// For the leader: `words` zeroed words. With `has_guest`, a process that is none of the node's
    /// ranks may [map](Mapping) them.
    pub fn allocate(&self, words: usize, has_guest: bool) -> Result<Block> {
        let (size, is_shared) = (size_of_block(words), has_guest || self.ranks > 1);
        let reused = self.reuse(size, is_shared);
        let (segment, start) = reused.map_or_else(|| self.extend(size, is_shared), Ok)?;
        Ok(self.block(segment, start, words, Some(Arc::clone(&self.dropped))))
    }

    /// For the node's other ranks: the leader's block of `words` words.
    pub fn attach(&self, Address { key, start }: Address, words: usize) -> Result<Block> {
        let segments = &mut lock(&self.state).segments;
        let index = segments.iter().position(|it| it.key() == key).unwrap_or(segments.len());
        if index == segments.len() {
            segments.push(segment(key)?);
        }
        Ok(self.block(Arc::clone(&segments[index]), start, words, None))
    }

    pub fn is_attached_by_all(&self, address: Address) -> bool {
        lock(&self.state).common.contains(&address.key)
    }

    pub fn note_attached_by_all(&self, address: Address) {
        if !self.is_attached_by_all(address) {
            lock(&self.state).common.push(address.key);
        }
    }

    fn block(
        &self,
        segment: Arc<SharedMemory>,
        start: usize,
        words: usize,
        dropped: Option<Arc<Dropped>>,
    ) -> Block {
        let words = SharedSlice::new(segment, start + HEADER..start + HEADER + words);
        let (ranks, inbox) = (self.ranks, Arc::clone(&self.inbox));
        Block {
            share: Arc::new(Share { words: words.clone(), start, ranks, inbox, dropped }),
            words,
        }
    }

    fn reuse(&self, size: usize, is_shared: bool) -> Option<(Arc<SharedMemory>, usize)> {
        let mut dropped = lock(&self.dropped);
        let blocks = dropped.get_mut(&size)?;
        let index = blocks.iter().rposition(|(segment, at)| {
            !(is_shared && segment.is_private()) && recycle::try_reuse(&segment[*at])
        })?;
        Some(blocks.swap_remove(index))
    }

    fn extend(&self, size: usize, is_shared: bool) -> Result<(Arc<SharedMemory>, usize)> {
        let State { segments, used, .. } = &mut *lock(&self.state);
        let last = segments.last().filter(|segment| !(is_shared && segment.is_private()));
        let last = last.map_or(0, |segment| segment.len());
        if *used + size > last {
            let make = if is_shared { SharedMemory::sparse } else { SharedMemory::private };
            // A node has few segments to give, so they grow with the arena.
            let total: usize = segments.iter().map(|segment| segment.len()).sum();
            let ample = SMALLEST_SEGMENT.max(total / 4).max(size);
            // Under a low `kernel.shmmax` or strict overcommit, a smaller one may still be had.
            segments.push(listed(make(ample).or_else(|_| make(size))?));
            *used = 0;
        }
        *used += size;
        Ok((Arc::clone(&segments[segments.len() - 1]), *used - size))
    }
}

/// With the header. Blocks come in four sizes for each power of two, so that dropped ones fit again.
fn size_of_block(words: usize) -> usize {
    let size = HEADER + words;
    size.next_multiple_of(HEADER.max(size.next_power_of_two() / 8))
}

fn listed(segment: SharedMemory) -> Arc<SharedMemory> {
    segment.keep_out_of_core_dumps();
    let (segment, mut segments) = (Arc::new(segment), lock(&SEGMENTS));
    segments.retain(|other| other.strong_count() > 0);
    segments.push(Arc::downgrade(&segment));
    segment
}

/// The segment with `key`, which is attached unless this process has it.
fn segment(key: MemoryKey) -> Result<Arc<SharedMemory>> {
    let found = lock(&SEGMENTS).iter().filter_map(Weak::upgrade).find(|it| it.key() == key);
    found.map_or_else(|| Ok(listed(SharedMemory::attach(key)?)), Ok)
}

/// Words that the ranks of a node share.
#[derive(Debug, Clone)]
pub struct Block {
    words: SharedSlice,
    share: Arc<Share>,
}

/// A rank's hold on a block, which ends with the last clone.
#[derive(Debug)]
struct Share {
    words: SharedSlice,
    /// Where its header is in the segment.
    start: usize,
    ranks: usize,
    inbox: Arc<Inbox>,
    /// On the leader.
    dropped: Option<Arc<Dropped>>,
}

impl Block {
    pub fn address(&self) -> Address {
        Address { key: self.words.memory().key(), start: self.share.start }
    }
}

impl Memory for Block {
    type Word = Atomic<u64>;

    #[inline]
    fn words(&self) -> &[Atomic<u64>] {
        &self.words
    }

    #[inline]
    fn pause(&self, backoff: &mut Backoff) {
        if !backoff.is_spinning() {
            self.share.inbox.make_progress();
        }
        backoff.pause();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (segment, start) = (self.words.memory(), self.start);
        recycle::leave(&segment[start], self.ranks, || {
            if self.words.len() < KEPT_PAGES {
                self.words.iter().for_each(|word| word.store(0, Relaxed));
            } else {
                segment.discard(start + HEADER..start + HEADER + self.words.len());
            }
        });
        if let Some(dropped) = &self.dropped {
            let size = size_of_block(self.words.len());
            lock(dropped).entry(size).or_default().push((Arc::clone(segment), start));
        }
    }
}

/// A server's words: a block of its node, or memory of its own. It does not keep the block from
/// being used again, so the ranks do that until their last request.
#[derive(Debug)]
pub enum Mapping {
    Block(SharedSlice),
    Own(Box<[Atomic<u64>]>),
}

impl Mapping {
    /// The block of `words` words at `address`, or as many zeroed ones for [`Address::none`].
    pub fn new(Address { key, start }: Address, words: usize) -> Result<Self> {
        if start == Address::none().start {
            return Ok(Self::Own(repeat_with(Atomic::default).take(words).collect()));
        }
        let (segment, block) = (segment(key)?, start + HEADER..start + HEADER + words);
        segment.get(block.clone()).ok_or_else(wire::garbled)?;
        Ok(Self::Block(SharedSlice::new(segment, block)))
    }
}

impl Memory for Mapping {
    type Word = Atomic<u64>;

    #[inline]
    fn words(&self) -> &[Atomic<u64>] {
        match self {
            Self::Block(words) => words,
            Self::Own(words) => words,
        }
    }
}
