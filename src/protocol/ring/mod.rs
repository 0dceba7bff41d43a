//! Write-behind for the ranks of one node.
//!
//! Each rank has a *lane* in shared memory: a ring of entries, each an offset, a length and bytes.
//! Only that rank appends to it, and it publishes an entry by moving the lane's `head`. So a write
//! touches no cache line that another rank writes, and a rank that stalls in a copy holds up nobody.
//!
//! The file is cut into aligned *chunks*, and no entry crosses from one into the next. Any rank may
//! *drain* a chunk. Under the `gather` lock it lays that chunk's entries from all lanes into a
//! private image, and moves the lanes' `tail`s. It then takes the `write` lock before it lets go of
//! `gather`, and writes the image. One rank can thus gather while another writes, and whoever has
//! passed both locks knows that all that was gathered before is in the file.
//!
//! Only bytes that were appended are written. Ranges that were read, reserved or written directly
//! are gaps in the image, and need no word with the ring.
//!
//! The rank whose record passes the middle of a chunk drains the chunks before it, which by then
//! are almost always whole. A rank whose lane is full drains whatever is oldest in it.

mod failure;
mod remote;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{iter, mem};

use sharedfp_rma::sync::{Locked, Memory, Word};

pub use self::failure::Failure;
pub use self::remote::RemoteDrain;
use super::words::{self, LINE, WORD};
use crate::Result;
use crate::layout::Image;

// The first line has the failure, if there was one.
const GATHER_LOCK: usize = LINE;
/// Set while a [`RemoteDrain`] has the locks or waits for them.
const IS_WANTED: usize = LINE + 1;
const WRITE_LOCK: usize = 2 * LINE;
const LANES: usize = 3 * LINE;

/// Within a lane. Both count words since the start, and only grow.
const HEAD: usize = 0;
const TAIL: usize = LINE;
/// How many [steps](Ring::finish_step) the lane's rank has finished.
const STEPS: usize = 1;
const ENTRIES: usize = 2 * LINE;
/// An entry's offset and length.
const ENTRY_HEADER: usize = 2;

/// How far ahead of its head a lane is made ready.
const WARMED_WORDS: u64 = 1024;

/// Writes bytes at an offset of the file.
pub trait Sink: Fn(u64, &[u8]) -> Result<()> {}

impl<F: Fn(u64, &[u8]) -> Result<()>> Sink for F {}

/// The shape of a ring.
#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    /// One for each rank, and one for a server that appends for other nodes.
    pub lanes: usize,
    /// In bytes; a power of two, at least 16.
    pub chunk: usize,
}

impl Geometry {
    /// The words of memory that the ring needs.
    pub fn words(self) -> usize {
        LANES + self.lanes * self.stride()
    }

    /// The words that a lane can hold.
    fn capacity(self) -> usize {
        2 * self.chunk / WORD
    }

    /// An entry that wraps round runs on past the lane's end instead, so it is in one piece.
    fn stride(self) -> usize {
        (ENTRIES + self.capacity() + ENTRY_HEADER + self.chunk / WORD).next_multiple_of(LINE)
    }
}

/// One rank's way into the ring.
#[derive(Debug)]
pub struct Ring<M> {
    pub(super) memory: M,
    pub(super) geometry: Geometry,
    stride: usize,
    pub(super) own_lane: usize,
    /// The one to blame if a write fails here.
    pub(super) rank: usize,
}

/// What a rank keeps to itself. One thread uses it at a time.
#[derive(Debug)]
pub struct Cursor {
    head: u64,
    /// `head` may grow to this, which spares most appends a look at the lane's tail.
    room_until: u64,
    steps: u64,
    image: Image,
    /// Each lane's head when a flush began.
    flush_heads: Vec<u64>,
}

impl<M: Memory> Ring<M> {
    /// For `rank`, in the lane of that number. `memory` starts with [`Geometry::words`] words for it.
    pub fn new(memory: M, geometry: Geometry, rank: usize) -> (Self, Cursor) {
        let (image, flush_heads) = (Image::new(geometry.chunk), vec![0; geometry.lanes]);
        (
            Self { memory, geometry, stride: geometry.stride(), own_lane: rank, rank },
            Cursor { head: 0, room_until: 0, steps: 0, image, flush_heads },
        )
    }

    /// Takes `data`, of any length, for `offset`. A drain that fails shows in [`Self::check`].
    #[inline(always)]
    pub fn append(&self, cursor: &mut Cursor, offset: u64, data: &[u8], sink: &impl Sink) {
        let half = self.geometry.chunk / 2;
        let is_uneventful = (1..half - (offset as usize & (half - 1))).contains(&data.len());
        if is_uneventful && cursor.head + entry_words(data.len()) <= cursor.room_until {
            self.push(cursor, offset, data);
        } else {
            self.append_in_pieces(cursor, offset, data, sink);
        }
    }

    #[cold]
    fn append_in_pieces(&self, cursor: &mut Cursor, offset: u64, data: &[u8], sink: &impl Sink) {
        for (offset, piece, due_before) in self.pieces(offset, data) {
            self.make_room(cursor, cursor.head + entry_words(piece.len()), sink);
            self.push(cursor, offset, piece);
            if let Some(current) = due_before {
                self.drain_while(&mut cursor.image, sink, |_, _, oldest| oldest < current);
            }
        }
    }

    /// Fails, on every rank and for good, once a drain has failed.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |failure| Err(failure.error()))
    }

    /// What [`check`](Self::check) reports.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        Failure::load(self.memory.words())
    }

    /// Takes on the failure of another node's ring.
    #[cold]
    pub fn adopt(&self, failure: Failure) {
        let _writing = self.memory.lock(WRITE_LOCK);
        failure.record(self.memory.words());
    }

    /// Cuts `data` at the chunks' edges. A piece that passes the middle of its chunk comes with the
    /// chunk's start, before which all is then due.
    fn pieces<'d>(
        &self,
        mut offset: u64,
        mut data: &'d [u8],
    ) -> impl Iterator<Item = (u64, &'d [u8], Option<u64>)> + use<'d, M> {
        let chunk = self.geometry.chunk;
        iter::from_fn(move || {
            let start = offset as usize & (chunk - 1);
            let piece =
                data.split_off(..data.len().min(chunk - start)).filter(|it| !it.is_empty())?;
            let is_due = start < chunk / 2 && start + piece.len() >= chunk / 2;
            let at = offset;
            offset += piece.len() as u64;
            Some((at, piece, is_due.then_some(at - start as u64)))
        })
    }

    /// Ends an append that every rank makes, in the same order. A rank that flushes after it waits
    /// for the others' too, so that they need not meet again here.
    #[inline]
    pub fn finish_step(&self, cursor: &mut Cursor) {
        cursor.steps += 1;
        self.lane(self.own_lane)[STEPS].store(cursor.steps, Release);
    }

    /// Puts all that any rank had appended before this call into the file.
    pub fn flush(&self, cursor: &mut Cursor, sink: &impl Sink) {
        let Cursor { image, flush_heads, steps, .. } = cursor;
        for (lane, head) in flush_heads.iter_mut().enumerate() {
            let has_stepped = || *steps == 0 || self.lane(lane)[STEPS].load(Acquire) >= *steps;
            self.memory.wait_for(|| has_stepped().then_some(()));
            *head = self.lane(lane)[HEAD].load(Acquire);
        }
        self.drain_while(image, sink, |lane, tail, _| tail < flush_heads[lane]);
        // Another rank may have gathered some of it. If so, it has taken this lock by now.
        drop(self.memory.lock(WRITE_LOCK));
    }

    /// The lane has room.
    #[inline(always)]
    fn push(&self, cursor: &mut Cursor, offset: u64, piece: &[u8]) {
        let lane = self.lane(self.own_lane);
        let (header, body) = self.entry(lane, cursor.head).split_at(ENTRY_HEADER);
        header[0].store(offset, Relaxed);
        header[1].store(piece.len() as u64, Relaxed);
        words::store_bytes(body, piece);
        cursor.head += entry_words(piece.len());
        lane[HEAD].store(cursor.head, Release);
    }

    fn make_room(&self, cursor: &mut Cursor, head: u64, sink: &impl Sink) {
        let capacity = self.geometry.capacity() as u64;
        let tail = &self.lane(self.own_lane)[TAIL];
        if tail.load(Acquire) + capacity < head {
            let is_full = |lane, tail, _| lane == self.own_lane && tail + capacity < head;
            self.drain_while(&mut cursor.image, sink, is_full);
        }
        cursor.room_until = (tail.load(Acquire) + capacity).min(head + WARMED_WORDS);
        // Another core has read these lines. Stores in a row fetch them back in parallel, where
        // appends would wait for one at a time.
        for position in (head + LINE as u64..cursor.room_until).step_by(LINE) {
            self.entry(self.lane(self.own_lane), position)[0].store(0, Relaxed);
        }
    }

    /// Drains chunks while a lane's oldest entry is `due(lane, tail, its offset)`.
    #[inline(never)]
    fn drain_while(
        &self,
        image: &mut Image,
        sink: &impl Sink,
        due: impl Fn(usize, u64, u64) -> bool,
    ) {
        let mut gathering = self.lock_to_gather();
        while let Some(base) = self.first_chunk(&due) {
            (0..self.geometry.lanes).for_each(|lane| self.gather(self.lane(lane), base, image));
            let is_last = self.first_chunk(&due).is_none();
            let writing = self.memory.lock(WRITE_LOCK);
            drop(gathering);
            image.take_runs(|start, bytes| {
                let offset = base + start as u64;
                if let Err(error) = sink(offset, bytes) {
                    Failure::of(&error, self.rank, offset, bytes.len()).record(self.memory.words());
                }
            });
            drop(writing);
            if is_last {
                return;
            }
            gathering = self.lock_to_gather();
        }
    }

    /// A server cannot wait for a lock, so it would never get one that ranks pass among themselves.
    fn lock_to_gather(&self) -> Locked<'_, M::Word> {
        self.memory.wait_for(|| (self.memory.words()[IS_WANTED].load(Relaxed) == 0).then_some(()));
        self.memory.lock(GATHER_LOCK)
    }

    /// The start of the lowest chunk that is due. The caller holds `gather`.
    fn first_chunk(&self, due: impl Fn(usize, u64, u64) -> bool) -> Option<u64> {
        let oldest = (0..self.geometry.lanes).filter_map(|index| {
            let lane = self.lane(index);
            let tail = lane[TAIL].load(Relaxed);
            let has_entries = tail < lane[HEAD].load(Acquire);
            let offset = has_entries.then(|| self.entry(lane, tail)[0].load(Relaxed))?;
            due(index, tail, offset).then_some(offset)
        });
        oldest.min().map(|offset| offset & !(self.geometry.chunk as u64 - 1))
    }

    /// Moves the oldest entries of `lane` into `image`, while they are of the chunk at `base`.
    fn gather(&self, lane: &[M::Word], base: u64, image: &mut Image) {
        let head = lane[HEAD].load(Acquire);
        let mut tail = lane[TAIL].load(Relaxed);
        let mut run = 0..0;
        while tail < head {
            let (header, body) = self.entry(lane, tail).split_at(ENTRY_HEADER);
            let start = header[0].load(Relaxed).wrapping_sub(base);
            if start >= self.geometry.chunk as u64 {
                break;
            }
            let (start, len) = (start as usize, header[1].load(Relaxed) as usize);
            if start != run.end {
                image.mark(mem::replace(&mut run, start..start));
            }
            run.end += len;
            words::load_bytes(body, &mut image.bytes[start..run.end]);
            tail += entry_words(len);
        }
        image.mark(run);
        lane[TAIL].store(tail, Release);
    }

    #[inline]
    fn lane(&self, index: usize) -> &[M::Word] {
        &self.memory.words()[LANES + index * self.stride..]
    }

    #[inline]
    fn entry<'l>(&self, lane: &'l [M::Word], position: u64) -> &'l [M::Word] {
        &lane[ENTRIES + (position as usize & (self.geometry.capacity() - 1))..]
    }
}

#[inline]
fn entry_words(len: usize) -> u64 {
    (ENTRY_HEADER + len.div_ceil(WORD)) as u64
}

#[cfg(test)]
mod tests;
