//! Where a rank's results wait for their offsets.

use std::collections::BTreeMap;
use std::fmt;

use rustix::fs::{FallocateFlags, fallocate};

use crate::Result;
use crate::stage::spill::{MOST_IN_MEMORY, Spill};

/// How much of a spilled result is read back at a time.
const PIECE: usize = 1 << 20;

/// Results by their indices.
#[derive(Default)]
pub struct Waiting {
    in_memory: BTreeMap<u64, Box<[u8]>>,
    bytes_in_memory: usize,
    /// Offsets in `spill`, and lengths.
    spilled: BTreeMap<u64, (u64, usize)>,
    /// Where the same results start and end, in the order of `spill`.
    in_use: BTreeMap<u64, u64>,
    /// It goes when its last result does.
    spill: Spill,
}

impl Waiting {
    /// After an error the result is kept all the same, in memory.
    pub fn insert(&mut self, index: u64, result: &[u8]) -> Result<()> {
        let mut spilled = Ok(());
        if !result.is_empty() && self.bytes_in_memory + result.len() > MOST_IN_MEMORY {
            spilled = self.spill.append(result).map(|start| {
                self.spilled.insert(index, (start, result.len()));
                self.in_use.insert(start, self.spill.len);
            });
            if spilled.is_ok() {
                return spilled;
            }
        }
        self.bytes_in_memory += result.len();
        self.in_memory.insert(index, result.into());
        spilled
    }

    /// Gives `write` the pieces of a result, each with its distance from the start, and removes the
    /// result unless that fails. Tells whether it had the result.
    pub fn remove(&mut self, index: u64, write: impl Fn(u64, &[u8]) -> Result<()>) -> Result<bool> {
        if let Some(result) = self.in_memory.get(&index) {
            write(0, result)?;
            self.bytes_in_memory -= result.len();
            self.in_memory.remove(&index);
        } else if let Some(&(start, len)) = self.spilled.get(&index) {
            let mut piece = vec![0; len.min(PIECE)];
            for done in (0..len).step_by(PIECE) {
                piece.truncate(len - done);
                self.spill.read(start + done as u64, &mut piece)?;
                write(done as u64, &piece)?;
            }
            self.spilled.remove(&index);
            self.in_use.remove(&start);
            if self.spilled.is_empty() {
                self.spill = Spill::default();
            }
            self.free_gap(start);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// A rank that stays ahead never empties `spill`, which would grow to all of its output. The whole
    /// gap around `offset` is freed, since a short result shares its blocks with others.
    fn free_gap(&self, offset: u64) {
        let Spill { file: Some(file), len } = &self.spill else { return };
        let start = self.in_use.range(..offset).next_back().map_or(0, |(_, &end)| end);
        let end = self.in_use.range(offset..).next().map_or(*len, |(&start, _)| start);
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // A file system with no holes keeps the room until the file goes.
        let _ = fallocate(file, hole, start, end - start);
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} results in memory and {} spilled", self.in_memory.len(), self.spilled.len())
    }
}
