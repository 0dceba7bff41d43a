//! A node's memory: its ring, the word for the pointer, what it knows of other stations, and its combiner.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::sync::{Memory, Word};

use super::Placement;
use crate::layout::MAX_OFFSET;
use crate::protocol::combiner::Combiner;
use crate::protocol::ring::{Cursor, Geometry, Ring};
use crate::protocol::words::{LINE, WORD};

/// After the ring's words.
const POINTER: usize = 0;
/// That of the pointer, or the last that this station had.
const TURN: usize = LINE;
/// How many of the node's ranks have left.
const LEFT: usize = LINE + 4;
/// The last step of ordered calls whose pieces this node has buffered for all.
const STEPS: usize = LINE + 5;
/// A lock, so that one of the node's ranks queues for all.
pub const BORROWER: usize = LINE + 1;
/// Another for collecting, and how many collections have begun under it.
pub const COLLECTOR: usize = LINE + 2;
pub const COLLECTIONS: usize = LINE + 3;
/// A line for each rank, which is set while it uses the ring. The set of unwritten stations follows,
/// with a bit for each, and then a word for each that is *owed* a collection: 1 more than the turn.
const VISITS: usize = 2 * LINE;

/// Additions stop here, which is past every limit. The word names a station by the values above.
const OVERFLOWED: u64 = MAX_OFFSET + 1;

/// The size of a station.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StationShape {
    /// Its chunks have at least 32 bytes.
    pub ring: Geometry,
    /// How many the job has.
    pub stations: usize,
}

impl StationShape {
    /// The words of memory that the station needs.
    pub fn words(self) -> usize {
        let Geometry { ranks, .. } = self.ring;
        self.combiner_at()
            + Combiner::<sharedfp_rma::Atomic<u64>>::words_for(ranks, self.ring.longest())
    }

    pub(super) fn combiner_at(self) -> usize {
        (self.ring.words() + self.owed().end).next_multiple_of(LINE)
    }

    fn unwritten(self) -> Range<usize> {
        let start = VISITS + self.ring.ranks * LINE;
        start..start + self.stations.div_ceil(u64::BITS as usize)
    }

    fn owed(self) -> Range<usize> {
        self.unwritten().end..self.unwritten().end + self.stations
    }
}

/// The stations in a `set`, which has a bit for each.
pub fn members(set: &[u8]) -> impl Iterator<Item = usize> {
    (0..8 * set.len()).filter(|station| set[station / 8] >> (station % 8) & 1 != 0)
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
    shape: StationShape,
    /// Where the words after the ring's start.
    start: usize,
}

/// Tells that a rank may still append although the pointer has gone, or is writing the ring out.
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
        let (ring, cursor) = Ring::new(memory, shape.ring, lane);
        (Self { ring, number, shape, start: shape.ring.words() }, cursor)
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
        let flag = self.word(VISITS + self.ring.lane * LINE);
        flag.store(1, Relaxed);
        Visit(flag)
    }

    pub(super) fn has_visitors(&self) -> bool {
        (0..self.shape.ring.ranks).any(|lane| self.word(VISITS + lane * LINE).load(Acquire) != 0)
    }

    /// Whether the pointer has gone, and a rank is still appending or writing.
    pub(super) fn is_finishing_its_run(&self) -> bool {
        matches!(self.find(), Found::Away(_)) && self.has_visitors()
    }

    pub(super) fn leave(&self) {
        self.word(LEFT).fetch_add(1, AcqRel);
    }

    /// Whether one of its ranks will write out what the agent appends.
    pub(super) fn is_attended(&self) -> bool {
        self.word(LEFT).load(Acquire) < self.shape.ring.ranks as u64
    }

    pub(super) fn finish_step(&self, step: u64) {
        self.word(STEPS).store(step, Release);
    }

    pub(super) fn has_steps(&self, steps: u64) -> bool {
        self.word(STEPS).load(Acquire) >= steps
    }

    pub(super) fn turn(&self) -> u64 {
        self.word(TURN).load(Acquire)
    }

    /// Takes the pointer in. The ring is empty, so this station leaves the `unwritten` ones.
    pub(super) fn begin_turn(&self, turn: u64, pointer: u64, unwritten: &mut [u8]) {
        unwritten[self.number / 8] &= !(1 << (self.number % 8));
        self.store_unwritten(unwritten);
        self.word(TURN).store(turn, Release);
        self.set(Found::Here(pointer));
    }

    /// Whether it has the pointer, and no other station has bytes.
    pub(super) fn has_all_bytes(&self) -> bool {
        matches!(self.add(0), Some(Found::Here(_)))
            && self.shape.unwritten().all(|index| self.word(index).load(Acquire) == 0)
    }

    pub(super) fn empty_set(&self) -> Vec<u8> {
        vec![0; self.shape.unwritten().len() * WORD]
    }

    /// Copies the unwritten stations into `set`, and this one too if it `has_bytes`.
    pub(super) fn load_unwritten(&self, has_bytes: bool, set: &mut [u8]) {
        for (index, bits) in self.shape.unwritten().zip(set.as_chunks_mut().0) {
            *bits = self.word(index).load(Acquire).to_le_bytes();
        }
        set[self.number / 8] |= u8::from(has_bytes) << (self.number % 8);
    }

    /// A `set` that is too short lacks the stations past its end.
    pub(super) fn store_unwritten(&self, set: &[u8]) {
        let mut words = set.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        for index in self.shape.unwritten() {
            self.word(index).store(words.next().unwrap_or(0), Release);
        }
    }

    /// Notes that this node needs `station` to write what it had in `turn`.
    pub(super) fn owe(&self, station: usize, turn: u64) {
        let (word, mut known) = (self.word(self.shape.owed().start + station), 0);
        // Even where nothing changes, the exchange orders the append before the collection.
        while let Err(found) = word.compare_exchange(known, known.max(turn + 1), AcqRel) {
            known = found;
        }
    }

    /// Takes those stations off the list, one at a time, and gives each with its turn.
    pub(super) fn take_owed(&self) -> impl Iterator<Item = (usize, u64)> {
        let owed = self.shape.owed().map(|index| self.word(index)).enumerate();
        let owed = owed.filter(|(_, word)| word.load(Relaxed) != 0);
        owed.filter_map(|(station, word)| Some((station, word.swap(0, AcqRel).checked_sub(1)?)))
    }
}
