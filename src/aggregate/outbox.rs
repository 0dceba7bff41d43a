//! Messages of bytes between the ranks of a node, with no MPI call.
//!
//! Each rank has a ring of words that only it writes. It copies a message there and says where in
//! a *slot*, which the receiver clears once it has copied the message out. Each pair of ranks has two
//! slots for each direction, used in turn. So a sender waits only for room, and may be a round ahead:
//! one aggregator then copies while another holds the file's lock.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use sharedfp_rma::sync::{Memory, Word};

use crate::protocol::words::{LINE, WORD, load_bytes, store_bytes};

const SLOTS_PER_PAIR: usize = 2;

/// One rank's side of a node's outboxes. Ranks are numbered within the node.
#[derive(Debug)]
pub(super) struct Outboxes<M> {
    memory: M,
    own: usize,
    /// The words of a ring.
    ring: usize,
    /// How many messages this rank has sent to each rank, and received from each.
    sent: Vec<usize>,
    received: Vec<usize>,
    /// The slots of the messages that may still be in this rank's ring, and their words, which are
    /// counted without wrapping around.
    pending: VecDeque<(usize, Range<usize>)>,
}

impl<M: Memory> Outboxes<M> {
    /// The memory that it takes for each rank to send `capacity` bytes without waiting, in a message
    /// for each other rank.
    pub fn words(ranks: usize, capacity: usize) -> usize {
        ranks * (slot_words(ranks) + ring_words(ranks, capacity))
    }

    pub fn new(memory: M, ranks: usize, own: usize, capacity: usize) -> Self {
        let (sent, received, pending) = (vec![0; ranks], vec![0; ranks], VecDeque::new());
        Self { memory, own, ring: ring_words(ranks, capacity), sent, received, pending }
    }

    pub fn send(&mut self, to: usize, bytes: &[u8]) {
        let slot = self.slot(self.own, to, self.sent[to]);
        let start = self.pending.back().map_or(0, |(_, words)| words.end);
        let end = start + bytes.len().div_ceil(WORD);
        while let Some((oldest, words)) = self.pending.front()
            && (end - words.start > self.ring || self.pending.iter().any(|it| it.0 == slot))
        {
            let oldest = &self.memory.words()[*oldest];
            self.memory.wait_for(|| (oldest.load(Acquire) == 0).then_some(()));
            self.pending.pop_front();
        }
        let (ring, at) = (self.ring_of(self.own), start % self.ring);
        let (first, wrapped) = bytes.split_at(bytes.len().min((self.ring - at) * WORD));
        store_bytes(&ring[at..], first);
        store_bytes(ring, wrapped);
        self.memory.words()[slot].store(at as u64 + 1, Release);
        self.pending.push_back((slot, start..end));
        self.sent[to] += 1;
    }

    /// Waits for the next message of `from`, which is as long as `bytes`.
    pub fn receive(&mut self, from: usize, bytes: &mut [u8]) {
        let slot = &self.memory.words()[self.slot(from, self.own, self.received[from])];
        let at = self.memory.wait_for(|| slot.load(Acquire).checked_sub(1)) as usize;
        let (first, wrapped) = bytes.split_at_mut(bytes.len().min((self.ring - at) * WORD));
        load_bytes(&self.ring_of(from)[at..], first);
        load_bytes(self.ring_of(from), wrapped);
        slot.store(0, Release);
        self.received[from] += 1;
    }

    fn slot(&self, from: usize, to: usize, message: usize) -> usize {
        from * slot_words(self.sent.len()) + to * SLOTS_PER_PAIR + message % SLOTS_PER_PAIR
    }

    fn ring_of(&self, rank: usize) -> &[M::Word] {
        let rings = self.sent.len() * slot_words(self.sent.len());
        &self.memory.words()[rings + rank * self.ring..][..self.ring]
    }
}

fn slot_words(ranks: usize) -> usize {
    (ranks * SLOTS_PER_PAIR).next_multiple_of(LINE)
}

/// Each message may end within a word.
fn ring_words(ranks: usize, capacity: usize) -> usize {
    (capacity / WORD + ranks).next_multiple_of(LINE)
}
