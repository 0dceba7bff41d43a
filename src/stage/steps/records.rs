//! Where a rank's records wait. It cannot write out alone, so what outgrows its memory is spilled.

use std::ops::Range;

use crate::Result;
use crate::stage::spill::{MOST_IN_MEMORY, Spill};

/// Records, back to back: first those that were spilled, and then those in memory.
#[derive(Default)]
pub struct Records {
    spill: Spill,
    memory: Vec<u8>,
    /// Whether `memory` has only what was last loaded.
    is_loading: bool,
}

impl Records {
    #[inline]
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        if record.len() > MOST_IN_MEMORY - self.memory.len() {
            return self.spill(record);
        }
        self.memory.extend_from_slice(record);
        Ok(())
    }

    #[cold]
    fn spill(&mut self, record: &[u8]) -> Result<()> {
        let spilled = self.spill.append(&self.memory).and_then(|_| self.spill.append(record));
        self.memory.clear();
        spilled.map(drop).map_err(|error| error.hint("or call `flush` after long records"))
    }

    /// Gives some of the bytes. No push may follow until they are [cleared](Self::clear).
    pub fn load(&mut self, range: Range<usize>) -> Result<&[u8]> {
        if self.spill.len == 0 {
            return Ok(&self.memory[range]);
        } else if !std::mem::replace(&mut self.is_loading, true) {
            self.spill(&[])?;
        }
        self.memory.resize(range.len(), 0);
        self.spill.read(range.start as u64, &mut self.memory).map(|()| &self.memory[..])
    }

    pub fn clear(&mut self) {
        (self.spill, self.is_loading) = Default::default();
        self.memory.clear();
        self.memory.shrink_to(MOST_IN_MEMORY);
    }
}
