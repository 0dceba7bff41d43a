use crate::Result;
use std::fmt;

/// A rank's private copy of the bytes that its next small reads will ask for.
///
/// A mapping would spare the copy, but raises a signal when the file shrinks under it.
pub struct ReadAhead {
    /// It grows with the fetches, up to `capacity`.
    block: Vec<u8>,
    capacity: usize,
    /// The file's `len` bytes at `start` are at the front of `block`.
    start: u64,
    len: usize,
    /// The file's count of acquires and writes, from before they were fetched.
    generation: u64,
}

impl ReadAhead {
    /// Fetches start short and double, so that a block that is soon discarded has cost little.
    const FIRST_FETCH: usize = 4096;

    pub fn new(capacity: usize) -> Self {
        Self { block: Vec::new(), capacity, start: 0, len: 0, generation: 0 }
    }

    #[inline]
    pub fn forget(&mut self) {
        self.len = 0;
    }

    /// Comes before each use, with the file's `generation`.
    #[inline]
    pub fn validate(&mut self, generation: u64) {
        if self.generation != generation {
            (self.generation, self.len) = (generation, 0);
        }
    }

    /// Reads as `fetch` would, into a `buffer` no longer than the block. A short read always comes
    /// from the file, which may have grown.
    #[inline]
    pub fn read(
        &mut self,
        offset: u64,
        buffer: &mut [u8],
        fetch: impl FnOnce(u64, &mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        if self.at(offset).len() < buffer.len() {
            self.fetch(offset, buffer.len(), fetch)?;
        }
        let held = self.at(offset);
        let read = held.len().min(buffer.len());
        buffer[..read].copy_from_slice(&held[..read]);
        Ok(read)
    }

    /// The bytes that it holds from `offset` on.
    #[inline]
    pub fn at(&self, offset: u64) -> &[u8] {
        let skipped = usize::try_from(offset.wrapping_sub(self.start)).unwrap_or(usize::MAX);
        self.block[..self.len].get(skipped..).unwrap_or_default()
    }

    /// Replaces the block by one at `offset`, and asks `fetch` for `least` bytes or more.
    pub fn fetch(
        &mut self,
        offset: u64,
        least: usize,
        fetch: impl FnOnce(u64, &mut [u8]) -> Result<usize>,
    ) -> Result<()> {
        let wanted = (2 * self.len).max(Self::FIRST_FETCH).max(least).min(self.capacity);
        if self.block.len() < wanted {
            self.block = vec![0; wanted];
        }
        (self.start, self.len) = (offset, 0);
        self.len = fetch(offset, &mut self.block[..wanted])?;
        Ok(())
    }
}

impl fmt::Debug for ReadAhead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReadAhead({} bytes at {})", self.len, self.start)
    }
}
