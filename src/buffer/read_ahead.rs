use crate::Result;

/// A rank's private copy of the bytes that its next small reads will ask for.
///
/// A mapping would spare the copy, but raises a signal when the file shrinks under it.
#[derive(Debug)]
pub struct ReadAhead {
    block: Vec<u8>,
    /// The file's `len` bytes at `start` are at the front of `block`.
    start: u64,
    len: usize,
}

impl ReadAhead {
    /// A reader that is forgotten after each fetch should not pay for whole blocks.
    const FIRST_FETCH: usize = 4096;

    pub fn new(capacity: usize) -> Self {
        Self { block: vec![0; capacity], start: 0, len: 0 }
    }

    #[inline]
    pub fn forget(&mut self) {
        self.len = 0;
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
        let skipped = usize::try_from(offset.wrapping_sub(self.start)).unwrap_or(usize::MAX);
        let held = self.block[..self.len].get(skipped..).and_then(|rest| rest.get(..buffer.len()));
        if let Some(held) = held {
            buffer.copy_from_slice(held);
            return Ok(buffer.len());
        }
        let wanted = (2 * self.len).max(Self::FIRST_FETCH).max(buffer.len()).min(self.block.len());
        (self.start, self.len) = (offset, 0);
        self.len = fetch(offset, &mut self.block[..wanted])?;
        let read = self.len.min(buffer.len());
        buffer[..read].copy_from_slice(&self.block[..read]);
        Ok(read)
    }
}
