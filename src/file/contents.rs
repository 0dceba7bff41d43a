use crate::Result;
use crate::buffer::{Buffer, Turn};
use crate::cache::{Backing, Cache};
use crate::fabric::Home;
use crate::lock::Mode;
use crate::lock::protocol::Patience;
use crate::lock::protocol::claims::{Claim, Claims};
use crate::storage::PlainFile;

/// The metadata cache's write-out lock, among the ranges but past any byte.
const WRITE_OUT: u64 = u64::MAX;

/// A file's bytes: its storage and all that stands in front of that, kept in step. All offsets have
/// been checked.
#[derive(Debug)]
pub struct Contents {
    pub storage: PlainFile,
    /// Empty and unused in atomic mode.
    pub buffer: Option<Buffer>,
    pub cache: Option<Cache<Home>>,
    pub ranges: Claims<Home>,
    pub is_atomic: bool,
}

impl Contents {
    /// Reads a range that the shared pointer gave.
    #[inline]
    pub fn read_reserved(&self, turn: Turn, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match self.buffer_in_use() {
            Some(buffered) => buffered.read(&self.storage, turn, offset, buffer),
            None => self.read(offset, buffer),
        }
    }

    /// Writes a range that the shared pointer gave.
    #[inline]
    pub fn write_reserved(&self, turn: Turn, offset: u64, data: &[u8]) -> Result<()> {
        match self.buffer_in_use() {
            Some(buffer) => buffer.write(&self.storage, turn, offset, data),
            None => self.write(offset, data),
        }
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.drain()?;
        self.isolated(offset, buffer.len(), Mode::Read, || self.storage.read_at(offset, buffer))
    }

    /// Drains first, so that no older byte can land on top of these.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.drain()?;
        let written =
            self.isolated(offset, data.len(), Mode::Write, || self.storage.write_at(offset, data));
        self.forget_read_ahead();
        written.map_err(|error| error.leaving_unless_known(offset, data.len()))
    }

    pub fn len(&self) -> Result<u64> {
        self.drain()?;
        // What leaves the cache is in the file, so the file is asked second.
        let cached = self.cache.as_ref().map_or(Ok(0), Cache::end)?;
        Ok(cached.max(self.storage.len()?))
    }

    /// Leaves nothing in the buffer, in either direction, or in the cache.
    pub fn flush(&self) -> Result<()> {
        self.forget_read_ahead();
        self.drain().and(self.cache.as_ref().map_or(Ok(()), |cache| cache.flush(self)))
    }

    /// Fails once buffered bytes have been lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.buffer.as_ref().map_or(Ok(()), Buffer::check)
    }

    #[inline]
    pub fn buffer_in_use(&self) -> Option<&Buffer> {
        self.buffer.as_ref().filter(|_| !self.is_atomic)
    }

    pub fn forget_read_ahead(&self) {
        if let Some(buffer) = self.buffer_in_use() {
            buffer.forget_read_ahead();
        }
    }

    /// Frees the windows. Collective, once no rank uses them any more.
    pub fn close_windows(&mut self) -> Result<()> {
        let cache = self.cache.as_mut().map_or(Ok(()), |cache| cache.fabric.close());
        cache.and(self.ranges.fabric.close())
    }

    fn drain(&self) -> Result<()> {
        self.buffer_in_use().map_or(Ok(()), |buffer| buffer.drain(&self.storage))
    }

    /// Runs a transfer, under its range's lock in atomic mode.
    #[inline]
    fn isolated<T>(
        &self,
        offset: u64,
        len: usize,
        mode: Mode,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.is_atomic && len > 0 {
            self.locked(Claim::new(offset, offset + len as u64 - 1, mode), transfer)
        } else {
            transfer()
        }
    }

    fn locked<T>(&self, claim: Claim, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut granted = self.ranges.acquire(&[claim.internal()], Patience::Forever)??;
        let done = work()?;
        granted.release().map(|()| done)
    }
}

/// The cache has its own all-or-nothing rule. It takes no range locks, which could deadlock with the
/// write-out lock.
impl Backing for Contents {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.drain()?;
        self.storage.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.drain()?;
        let written = self.storage.write_at(offset, data);
        self.forget_read_ahead();
        written
    }

    fn exclusively(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.locked(Claim::new(WRITE_OUT, WRITE_OUT, Mode::Write), work)
    }
}
