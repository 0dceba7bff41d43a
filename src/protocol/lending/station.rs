//! A node's memory: its ring, the word for the pointer, and its combiner.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::sync::{Memory, Word};

use super::Placement;
use crate::layout::MAX_OFFSET;
use crate::protocol::combiner::Combiner;
use crate::protocol::ring::{Cursor, Geometry, Ring};
use crate::protocol::words::LINE;

/// After the ring's words.
const POINTER: usize = 0;
/// One more than the rank whose drain the agent is serving.
pub const DRAINER: usize = LINE;
/// A lock, so that one of the node's ranks queues for all.
pub const BORROWER: usize = LINE + 1;
/// Another for collecting, and how many collections have begun under it.
pub const COLLECTOR: usize = LINE + 2;
pub const COLLECTIONS: usize = LINE + 3;
/// A line for each rank, which is set while it uses the ring.
const VISITS: usize = 2 * LINE;

/// Additions stop here, which is past every limit. The word names a station by the values above.
const OVERFLOWED: u64 = MAX_OFFSET + 1;

/// The size of a station.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StationShape {
    /// Those of its node.
    pub ranks: usize,
    /// See [`Geometry`]. It is at least 32.
    pub chunk: usize,
}

impl StationShape {
    /// The words of memory that the station needs.
    pub fn words(self) -> usize {
        self.combiner_at()
            + Combiner::<sharedfp_rma::Atomic<u64>>::words_for(self.ranks, self.longest())
    }

    /// The most bytes that are forwarded at once.
    pub fn longest(self) -> usize {
        self.chunk / 4
    }

    pub(super) fn combiner_at(self) -> usize {
        self.geometry().words() + VISITS + self.ranks * LINE
    }

    /// The last lane is the agent's.
    fn geometry(self) -> Geometry {
        Geometry { lanes: self.ranks + 1, chunk: self.chunk }
    }
}

/// Where the pointer was found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Here(u64),
    /// That station took it. A station names itself while the pointer is on its way to it.
    Away(usize),
}

impl Found {
    #[inline]
    fn of(word: u64) -> Self {
        if word <= OVERFLOWED {
            Self::Here(word)
        } else {
            Self::Away((word - OVERFLOWED - 1) as usize)
        }
    }

    fn word(self) -> u64 {
        match self {
            Self::Here(offset) => offset,
            Self::Away(station) => OVERFLOWED + 1 + station as u64,
        }
    }
}

/// One rank's or agent's way into a station.
#[derive(Debug)]
pub struct Station<M> {
    pub(super) ring: Ring<M>,
    pub(super) number: usize,
    /// Where the words after the ring's start.
    start: usize,
}

/// Keeps the ring's bytes at the station, by making a recall wait.
#[derive(Debug)]
pub struct Visit<'s, W: Word>(&'s W);

impl<W: Word> Drop for Visit<'_, W> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl<M: Memory> Station<M> {
    /// For `lane` of station `number`. Zeroed memory has the pointer, at 0.
    pub fn new(memory: M, shape: StationShape, number: usize, lane: usize) -> (Self, Cursor) {
        let (ring, cursor) = Ring::new(memory, shape.geometry(), lane);
        (Self { ring, number, start: shape.geometry().words() }, cursor)
    }

    /// Says that the pointer starts at station `home`. One rank does so, before any other call.
    pub fn begin(&self, home: usize) {
        self.set(if home == self.number { Found::Here(0) } else { Found::Away(home) });
    }

    #[inline]
    pub(super) fn word(&self, index: usize) -> &M::Word {
        &self.ring.memory.words()[self.index(index)]
    }

    #[inline]
    pub(super) fn index(&self, index: usize) -> usize {
        self.start + index
    }

    #[inline]
    pub(super) fn find(&self) -> Found {
        Found::of(self.word(POINTER).load(Acquire))
    }

    /// Only for a station that does not have the pointer.
    pub(super) fn set(&self, found: Found) {
        self.word(POINTER).store(found.word(), Release);
    }

    /// Replaces the pointer by what `change` makes of it, if it is here. Gives what was found, or
    /// `None` if `change` does.
    #[inline]
    pub(super) fn update(&self, change: impl Fn(u64) -> Option<Found>) -> Option<Found> {
        let pointer = self.word(POINTER);
        let mut word = pointer.load(Acquire);
        while let Found::Here(offset) = Found::of(word) {
            match pointer.compare_exchange(word, change(offset)?.word(), AcqRel) {
                Ok(_) => break,
                Err(_) => word = pointer.load(Acquire),
            }
        }
        Some(Found::of(word))
    }

    #[inline]
    pub(super) fn add(&self, amount: u64) -> Option<Found> {
        self.update(|offset| Some(Found::Here(offset.saturating_add(amount).min(OVERFLOWED))))
    }

    /// Gives the offset for `len` bytes, if the pointer is here.
    #[inline]
    pub(super) fn place(&self, placement: Placement, len: usize) -> Option<Found> {
        match placement {
            Placement::Next { limit } => self.update(|offset| {
                offset.checked_add(len as u64).filter(|&end| end <= limit).map(Found::Here)
            }),
            Placement::At(offset) => self.add(0).map(|found| match found {
                Found::Here(_) => Found::Here(offset),
                away => away,
            }),
        }
    }

    /// The visit counts once an [update](Self::update) has found the pointer here. That releases the
    /// flag to the update that recalls the pointer, so no fence is needed.
    #[inline]
    pub(super) fn visit(&self) -> Visit<'_, M::Word> {
        let flag = self.word(VISITS + self.ring.own_lane * LINE);
        flag.store(1, Relaxed);
        Visit(flag)
    }

    pub(super) fn has_visitors(&self) -> bool {
        (0..self.ring.geometry.lanes - 1)
            .any(|lane| self.word(VISITS + lane * LINE).load(Acquire) != 0)
    }
}
