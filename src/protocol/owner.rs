//! Write-behind at offsets, in the one place where every later access finds the bytes.
//!
//! The file's stripes are dealt to the nodes in turn, and every read and write of a stripe goes to that
//! node, its *owner*. So accesses keep whatever order the program gives them, and only one host ever
//! caches a byte.
//!
//! A stripe is cut into *units*. Each has a fixed *slot* in its owner's shared memory, which holds one
//! unit at a time: a log of the writes to it. Whoever has the slot's lock may append to the log, or
//! *write it out*: replay it into an image, and give that to the file. That is done when another unit needs
//! the slot, and before a read. A slot names its unit until the file has the bytes, so a reader that finds
//! another name needs no lock.
//!
//! A unit that is complete still waits for its slot to be needed. So the rank that is furthest ahead does the
//! writing, and the others catch up. Otherwise it would run on, and push out units that lack their bytes.
//!
//! A write returns only once its owner has it, since programs order their ranks by barriers and messages that
//! we do not see. The owners lie under all stages, so every kind of write keeps its order. Their stripes are
//! the aggregators', so an aggregator writes on its own node.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;
use sharedfp_rma::sync::{Memory, Word, lock};

use super::words::{LINE, WORD, load_bytes, store_bytes};
use crate::layout::Image;
use crate::{Error, Result};

/// The first line has the error number of a write-out that failed.
const FAILURE: usize = 0;

/// A slot's words, before its log. `END` is the offset past its last byte, and 0 if it is empty.
const LOCK: usize = 0;
const END: usize = 1;
const LOGGED_WORDS: usize = 2;
const IS_OLD: usize = 3;

/// How a file is divided.
#[derive(Debug, Clone, Copy)]
pub struct OwnerShape {
    /// How many nodes own stripes.
    pub nodes: usize,
    /// In bytes, and a multiple of `unit`.
    pub stripe: u64,
    /// In bytes, and whole words.
    pub unit: u64,
    /// On each node.
    pub slots: usize,
}

impl OwnerShape {
    /// A node's memory.
    pub fn words(self) -> usize {
        LINE + self.slots * (LINE + self.log_words())
    }

    /// The node that owns `offset`.
    pub fn owner_of(self, offset: u64) -> usize {
        (offset / self.stripe % self.nodes as u64) as usize
    }

    /// Cuts `offsets` at the edges of units.
    pub fn cut(self, mut offsets: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = offsets.clone().next()?;
            offsets.start = offsets.end.min(start - start % self.unit + self.unit);
            Some(start..offsets.start)
        })
    }

    /// Enough for a whole unit in records of a word, each with a header.
    fn log_words(self) -> usize {
        2 * self.unit as usize / WORD
    }

    /// A node's units take the slots in turn.
    fn slot_of(self, offset: u64) -> usize {
        let own = offset / self.stripe / self.nodes as u64 * self.stripe + offset % self.stripe;
        (own / self.unit % self.slots as u64) as usize
    }
}

/// The file, through the owner's host.
pub trait HostFile {
    /// Writes all of `data`.
    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()>;

    /// Writes these ascending `runs` of an `image` of the file from `base` on.
    fn write_runs(&self, base: u64, image: &[u8], runs: &[Range<usize>]) -> Result<()> {
        runs.iter().try_for_each(|run| self.write_at(base + run.start as u64, &image[run.clone()]))
    }
}

/// One process's way into its node's slots. Any of its threads may use it at once.
#[derive(Debug)]
pub struct Owner<M> {
    memory: M,
    shape: OwnerShape,
    spare: Mutex<Option<Image>>,
}

impl<M: Memory> Owner<M> {
    /// `memory` has the shape's words.
    pub fn new(memory: M, shape: OwnerShape) -> Self {
        Self { memory, shape, spare: Mutex::default() }
    }

    /// Takes `data`, which is not empty and lies within one unit.
    pub fn write(&self, file: &impl HostFile, offset: u64, data: &[u8]) -> Result<()> {
        let (index, unit) = (self.shape.slot_of(offset), self.shape.unit);
        let (_locked, slot) = (self.memory.lock(self.start_of(index) + LOCK), self.slot(index));
        let (is_resident, words) = (self.holds(index, offset), 1 + data.len().div_ceil(WORD));
        if data.len() as u64 == unit {
            self.check().and_then(|()| file.write_at(offset, data))?;
            is_resident.then(|| self.clear(index));
            return Ok(());
        }
        let room = self.shape.log_words() - slot[LOGGED_WORDS].load(Relaxed) as usize;
        if !is_resident || words > room {
            self.write_out_locked(file, index);
        }
        self.check()?;

        let at = slot[LOGGED_WORDS].load(Relaxed) as usize;
        slot[LINE + at].store((offset % unit) << 32 | data.len() as u64, Relaxed);
        store_bytes(&slot[LINE + at + 1..], data);
        slot[LOGGED_WORDS].store((at + words) as u64, Relaxed);
        slot[END].store(slot[END].load(Relaxed).max(offset + data.len() as u64), Release);
        Ok(())
    }

    /// Gives the file all that has been written to `offsets`.
    pub fn prepare_read(&self, file: &impl HostFile, offsets: Range<u64>) -> Result<()> {
        for Range { start, .. } in self.shape.cut(offsets) {
            let index = self.shape.slot_of(start);
            if self.holds(index, start) {
                let _locked = self.memory.lock(self.start_of(index) + LOCK);
                self.write_out_locked(file, index);
            }
        }
        self.check()
    }

    /// Gives the file all that has been written.
    pub fn write_out(&self, file: &impl HostFile) -> Result<()> {
        self.write_out_if(file, |_| true)
    }

    /// Writes out the units that were already there at the last such call. The others may yet be
    /// completed.
    pub fn write_out_old(&self, file: &impl HostFile) -> Result<()> {
        self.write_out_if(file, |slot| slot[IS_OLD].swap(1, Relaxed) != 0)
    }

    /// The offset past the last byte that waits, or 0. What no longer waits is in the file.
    pub fn end(&self) -> u64 {
        (0..self.shape.slots).map(|index| self.slot(index)[END].load(Acquire)).max().unwrap_or(0)
    }

    fn write_out_if(&self, file: &impl HostFile, is_due: fn(&[M::Word]) -> bool) -> Result<()> {
        // In the file's order, so that its client can join the writes.
        let end_of = |index| (self.slot(index)[END].load(Acquire), index);
        let mut used: Vec<_> = (0..self.shape.slots).map(end_of).filter(|it| it.0 > 0).collect();
        used.sort_unstable();
        for (_, index) in used {
            let _locked = self.memory.lock(self.start_of(index) + LOCK);
            if is_due(self.slot(index)) {
                self.write_out_locked(file, index);
            }
        }
        self.check()
    }

    fn write_out_locked(&self, file: &impl HostFile, index: usize) {
        let (slot, unit) = (self.slot(index), self.shape.unit);
        let Some(last) = slot[END].load(Relaxed).checked_sub(1) else { return };
        let spare = lock(&self.spare).take();
        let mut image = spare.unwrap_or_else(|| Image::new(unit as usize));
        let mut log = &slot[LINE..][..slot[LOGGED_WORDS].load(Relaxed) as usize];
        while let Some((header, rest)) = log.split_first() {
            let header = header.load(Relaxed);
            let (at, len) = ((header >> 32) as usize, header as u32 as usize);
            load_bytes(rest, &mut image.bytes[at..at + len]);
            image.mark(at..at + len);
            log = &rest[len.div_ceil(WORD)..];
        }
        let runs: Vec<_> = std::iter::from_fn(|| image.take_run()).collect();
        if let Err(error) = file.write_runs(last - last % unit, &image.bytes, &runs) {
            let code = error.raw_os_error().unwrap_or(Errno::IO.raw_os_error());
            self.memory.words()[FAILURE].store(code.unsigned_abs().into(), Relaxed);
        }
        self.clear(index);
        *lock(&self.spare) = Some(image);
    }

    fn clear(&self, index: usize) {
        let slot = self.slot(index);
        [LOGGED_WORDS, IS_OLD].iter().for_each(|&word| slot[word].store(0, Relaxed));
        slot[END].store(0, Release);
    }

    /// Whether the slot has the unit of `offset`.
    fn holds(&self, index: usize, offset: u64) -> bool {
        let last = self.slot(index)[END].load(Acquire).checked_sub(1);
        last.is_some_and(|last| last / self.shape.unit == offset / self.shape.unit)
    }

    /// Fails for good once a write that had returned is lost.
    fn check(&self) -> Result<()> {
        match self.memory.words()[FAILURE].load(Relaxed) {
            0 => Ok(()),
            code => Err(Error::os(io::Error::from_raw_os_error(code as i32))
                .hint("gathered writes were lost")),
        }
    }

    fn start_of(&self, index: usize) -> usize {
        LINE + index * (LINE + self.shape.log_words())
    }

    fn slot(&self, index: usize) -> &[M::Word] {
        &self.memory.words()[self.start_of(index)..self.start_of(index + 1)]
    }
}
