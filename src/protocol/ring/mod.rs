//! Write-behind for the ranks of one node.
//!
//! The node has a pool of *pages* in shared memory. A rank leases one, appends entries to it, each an
//! offset, a length and bytes, and publishes them by moving the page's `head`. So a write touches no
//! cache line that another rank writes, and a rank that stalls in a copy holds up nobody. It then
//! gives the page back and takes the first empty one, so a rank that runs alone has the whole pool.
//!
//! The file is cut into aligned *chunks*, and no entry crosses from one into the next. Any rank may
//! *drain* a chunk. Under the `gather` lock it lays that chunk's entries from all pages into a
//! private image, and moves the pages' `tail`s. It then takes the `write` lock before it lets go of
//! `gather`, and writes the image. One rank can thus gather while another writes, and whoever has
//! passed both locks knows that all that was gathered before is in the file.
//!
//! Only bytes that were appended are written. Ranges that were read, reserved or written directly
//! are gaps in the image, and need no word with the ring.
//!
//! The rank whose record passes the middle of a chunk drains the chunks before it, but for a
//! [lag](Geometry::lag), which by then are almost always whole. A [lazy](Ring::set_lazy) ring leaves them
//! until no page is empty.
//!
//! | Choice | Reason |
//! |---|---|
//! | The lag is a chunk for every 8 ranks, within half the spare pages | Each rank may have an offset and not yet have copied its record. |
//! | A rank makes room after its record, not before the next | It would wait with an offset in hand, and leave a gap in that chunk. |
//! | A timer does not flush soon after another rank has | With 128 timers no chunk would fill. |

mod failure;
mod geometry;
mod remote;

use std::mem;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::sync::{Locked, Memory, Word};

pub use self::failure::Failure;
pub use self::geometry::Geometry;
use self::geometry::{
    BASE, ENTRY_HEADER, FAILURE_LOCK, FLUSHES, GATHER_LOCK, HEAD, IS_LAZY, LEASE, STEPS, TAIL,
    WRITE_LOCK, entry_words, room_for,
};
pub use self::remote::RemoteDrain;
use super::words::{self, LINE};
use crate::Result;
use crate::layout::Image;

/// How far ahead of its head a page is made ready.
const WARMED_WORDS: usize = 1024;

/// Writes bytes at an offset of the file.
pub trait Sink: Fn(u64, &[u8]) -> Result<()> {}

impl<F: Fn(u64, &[u8]) -> Result<()>> Sink for F {}

/// One rank's way into the ring.
#[derive(Debug)]
pub struct Ring<M> {
    pub(super) memory: M,
    pub(super) geometry: Geometry,
    /// The rank's place on its node. A server's is past the last.
    pub(super) lane: usize,
    /// The one to blame if a write fails here.
    pub(super) rank: usize,
    /// The count of flushes at the last [look](Self::is_neglected).
    flushes_seen: AtomicU64,
}

/// What a rank keeps to itself. One thread uses it at a time.
#[derive(Debug, Default)]
pub struct Cursor {
    /// Where the leased page's header is, where its next entry goes, and where it ends. All are 0
    /// while there is no such page.
    header: usize,
    next: usize,
    end: usize,
    /// `next` may grow to this on the fast path.
    warm_until: usize,
    head: u64,
    steps: u64,
    /// It is empty until this rank's first drain.
    image: Image,
    /// Each page's head when a flush began.
    flush_heads: Vec<u64>,
}

impl<M: Memory> Ring<M> {
    /// For the rank in `lane`. `memory` starts with [`Geometry::words`] words for it.
    pub fn new(memory: M, geometry: Geometry, lane: usize) -> (Self, Cursor) {
        (Self { memory, geometry, lane, rank: lane, flushes_seen: 0.into() }, Cursor::default())
    }

    /// Takes `data`, of up to the [longest](Geometry::longest) length, for `offset`. A drain that
    /// fails shows in [`Self::check`].
    #[inline(always)]
    pub fn append(&self, cursor: &mut Cursor, offset: u64, data: &[u8], sink: &impl Sink) {
        let half = self.geometry.chunk / 2;
        let is_uneventful = (1..half - (offset as usize & (half - 1))).contains(&data.len());
        if is_uneventful && cursor.next + 2 * room_for(data.len()) <= cursor.warm_until {
            self.push(cursor, offset, data);
        } else {
            self.append_slowly(cursor, offset, data, sink);
        }
    }

    #[cold]
    fn append_slowly(&self, cursor: &mut Cursor, offset: u64, data: &[u8], sink: &impl Sink) {
        self.make_room(cursor, offset, data.len(), sink);
        if let Some(before) = self.deposit(cursor, offset, data) {
            self.drain_while(&mut cursor.image, sink, |_, _, oldest| oldest < before);
        }
        // A rank that waited for room with its next offset in hand would leave a gap in that chunk.
        self.make_room(cursor, offset, data.len(), sink);
        cursor.warm_until = cursor.end.min(cursor.next + WARMED_WORDS);
        // Another core has read these lines. Stores in a row fetch them back in parallel, where
        // appends would wait for one at a time.
        for word in self.memory.words()[cursor.next..cursor.warm_until].iter().step_by(LINE).skip(1)
        {
            word.store(0, Relaxed);
        }
    }

    /// Whether [`deposit`](Self::deposit) can take `len` bytes, on a new page if need be.
    pub fn has_room(&self, cursor: &mut Cursor, len: usize) -> bool {
        cursor.next + room_for(len) <= cursor.end || self.turn_page(cursor, true)
    }

    /// Appends without draining. Gives an offset if the chunks before that are now due.
    pub fn deposit(&self, cursor: &mut Cursor, offset: u64, data: &[u8]) -> Option<u64> {
        let (chunk, base) = (self.geometry.chunk, self.chunk_of(offset));
        let start = (offset - base) as usize;
        let (first, rest) = data.split_at(data.len().min(chunk - start));
        for (offset, piece) in [(offset, first), (base + chunk as u64, rest)] {
            if !piece.is_empty() {
                self.push(cursor, offset, piece);
            }
        }
        let passes_middle = start < chunk / 2 && start + data.len() >= chunk / 2;
        (passes_middle && self.word(IS_LAZY).load(Relaxed) == 0)
            .then(|| base.saturating_sub(self.geometry.lag()))
    }

    /// Has chunks wait until the pool is full, or be written as they come.
    pub fn set_lazy(&self, is_lazy: bool) {
        self.word(IS_LAZY).store(is_lazy.into(), Relaxed);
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

    /// Adds to that.
    #[cold]
    pub fn note_failure(&self, failure: Failure) {
        let _locked = self.memory.lock(FAILURE_LOCK);
        failure.record(self.memory.words());
    }

    /// Ends an append that every rank makes, in the same order. A rank that flushes after it waits
    /// for the others' too, so that they need not meet again here.
    #[inline]
    pub fn finish_step(&self, cursor: &mut Cursor) {
        cursor.steps += 1;
        self.word(STEPS + self.lane * LINE).store(cursor.steps, Release);
    }

    /// Puts all that any rank had appended before this call into the file.
    pub fn flush(&self, cursor: &mut Cursor, sink: &impl Sink) {
        for lane in (0..self.geometry.ranks).filter(|_| cursor.steps > 0) {
            let steps = self.word(STEPS + lane * LINE);
            self.memory.wait_for(|| (steps.load(Acquire) >= cursor.steps).then_some(()));
        }
        if !self.is_idle() {
            self.flushes_seen.store(self.word(FLUSHES).fetch_add(1, Relaxed) + 1, Relaxed);
            self.drain_all(cursor, sink);
            // Another rank may have gathered some of it. If so, it has taken this lock by now.
            drop(self.memory.lock(WRITE_LOCK));
        }
    }

    /// Whether all that was appended before this call is in the file.
    pub fn is_idle(&self) -> bool {
        (0..self.geometry.pages).all(|page| self.ungathered_span(page).is_empty())
            && self.word(GATHER_LOCK).load(Acquire) == 0
            && !self.is_writing()
    }

    /// Whether a chunk is on its way to the file.
    pub fn is_writing(&self) -> bool {
        self.word(WRITE_LOCK).load(Acquire) != 0
    }

    /// Whether it has bytes, and no other rank has flushed since this one last asked. If each rank's
    /// timer flushed, a crowded node would never fill a chunk.
    pub fn is_neglected(&self) -> bool {
        let flushes = self.word(FLUSHES).load(Relaxed);
        self.flushes_seen.swap(flushes, Relaxed) == flushes && !self.is_idle()
    }

    /// The page has room.
    #[inline(always)]
    fn push(&self, cursor: &mut Cursor, offset: u64, piece: &[u8]) {
        let (header, body) = self.memory.words()[cursor.next..].split_at(ENTRY_HEADER);
        header[0].store(offset, Relaxed);
        header[1].store(piece.len() as u64, Relaxed);
        words::store_bytes(body, piece);
        cursor.next += entry_words(piece.len());
        cursor.head += entry_words(piece.len()) as u64;
        self.word(cursor.header + HEAD).store(cursor.head, Release);
    }

    fn make_room(&self, cursor: &mut Cursor, offset: u64, len: usize, sink: &impl Sink) {
        if !self.has_room(cursor, len) {
            let current = self.chunk_of(offset);
            self.drain_while(&mut cursor.image, sink, |_, _, oldest| oldest < current);
            while !self.turn_page(cursor, false) {
                self.drain_all(cursor, sink);
            }
        }
    }

    /// Gives this rank's page back, and leases an empty one if there is one. With `may_skim`, it does not
    /// try the pages that seem leased, which spares their ranks' cache lines.
    fn turn_page(&self, cursor: &mut Cursor, may_skim: bool) -> bool {
        if cursor.header != 0 {
            self.word(cursor.header + LEASE).store(0, Release);
        }
        (cursor.header, cursor.next, cursor.end, cursor.warm_until) = (0, 0, 0, 0);
        for page in self.geometry.pages_of(self.lane) {
            let header = self.geometry.header(page);
            let empty_at = || {
                let head = self.word(header + HEAD).load(Relaxed);
                (self.word(header + TAIL).load(Acquire) == head).then_some(head)
            };
            if (!may_skim || self.word(header + LEASE).load(Relaxed) == 0 && empty_at().is_some())
                && let Ok(lease) = self.memory.try_lock(header + LEASE, 1)
                && let Some(head) = empty_at()
            {
                mem::forget(lease);
                self.word(header + BASE).store(head, Relaxed);
                let entries = self.geometry.entries(page);
                (cursor.header, cursor.head, cursor.next, cursor.end) =
                    (header, head, entries.start, entries.end);
                return true;
            }
        }
        false
    }

    fn drain_all(&self, cursor: &mut Cursor, sink: &impl Sink) {
        self.note_heads(cursor);
        let Cursor { image, flush_heads, .. } = cursor;
        self.drain_while(image, sink, |page, tail, _| tail < flush_heads[page]);
    }

    fn note_heads(&self, cursor: &mut Cursor) {
        let head = |page| self.word(self.geometry.header(page) + HEAD).load(Acquire);
        cursor.flush_heads.clear();
        cursor.flush_heads.extend((0..self.geometry.pages).map(head));
    }

    /// Drains chunks while a page's oldest entry is `due(page, tail, its offset)`.
    #[inline(never)]
    fn drain_while(
        &self,
        image: &mut Image,
        sink: &impl Sink,
        due: impl Fn(usize, u64, u64) -> bool,
    ) {
        let mut gathering = self.lock_to_gather();
        while let Some(base) = self.first_chunk(&due) {
            let is_last = !self.gather(base, image, &due);
            let writing = self.memory.lock(WRITE_LOCK);
            drop(gathering);
            image.take_runs(|start, bytes| {
                let offset = base + start as u64;
                if let Err(error) = sink(offset, bytes) {
                    self.note_failure(Failure::of(&error, self.rank, offset, bytes.len()));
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
        self.memory.wait_for(|| (!self.is_wanted()).then_some(()));
        self.memory.lock(GATHER_LOCK)
    }

    /// The start of the lowest chunk that is due. The caller holds `gather`.
    fn first_chunk(&self, due: impl Fn(usize, u64, u64) -> bool) -> Option<u64> {
        let oldest = (0..self.geometry.pages).filter_map(|page| {
            let (tail, entries) = self.ungathered(page)?;
            Some(entries[0].load(Relaxed)).filter(|&offset| due(page, tail, offset))
        });
        oldest.min().map(|offset| self.chunk_of(offset))
    }

    /// Moves each page's oldest entries into `image`, while they are of the chunk at `base`. Tells
    /// whether more is `due`.
    fn gather(&self, base: u64, image: &mut Image, due: impl Fn(usize, u64, u64) -> bool) -> bool {
        let mut has_more = false;
        image.resize(self.geometry.chunk);
        for page in 0..self.geometry.pages {
            let Some((tail, entries)) = self.ungathered(page) else { continue };
            let (mut rest, mut run) = (entries, 0..0);
            while let Some((header, body)) = rest.split_at_checked(ENTRY_HEADER) {
                let offset = header[0].load(Relaxed);
                let start = offset.wrapping_sub(base);
                if start >= self.geometry.chunk as u64 {
                    has_more |= due(page, tail + (entries.len() - rest.len()) as u64, offset);
                    break;
                }
                let (start, len) = (start as usize, header[1].load(Relaxed) as usize);
                if start != run.end {
                    image.mark(mem::replace(&mut run, start..start));
                }
                run.end += len;
                words::load_bytes(body, &mut image.bytes[start..run.end]);
                rest = &rest[entry_words(len)..];
            }
            image.mark(run);
            if rest.len() < entries.len() {
                let tail = tail + (entries.len() - rest.len()) as u64;
                self.word(self.geometry.header(page) + TAIL).store(tail, Release);
            }
        }
        has_more
    }

    /// The page's tail and its entries from there on, if it has any. The caller holds `gather`.
    fn ungathered(&self, page: usize) -> Option<(u64, &[M::Word])> {
        let Range { start: tail, end: head } =
            Some(self.ungathered_span(page)).filter(|it| !it.is_empty())?;
        let base = self.word(self.geometry.header(page) + BASE).load(Relaxed);
        let entries = &self.memory.words()[self.geometry.entries(page)];
        Some((tail, &entries[(tail - base) as usize..(head - base) as usize]))
    }

    fn ungathered_span(&self, page: usize) -> Range<u64> {
        let header = self.geometry.header(page);
        self.word(header + TAIL).load(Acquire)..self.word(header + HEAD).load(Acquire)
    }

    #[inline]
    fn chunk_of(&self, offset: u64) -> u64 {
        offset & !(self.geometry.chunk as u64 - 1)
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &M::Word {
        &self.memory.words()[index]
    }
}

#[cfg(test)]
mod tests;
