use crate::Result;
use crate::buffer::{Buffer, Turn};
use crate::storage::PlainFile;

/// A file's bytes: its storage, and the buffer in front of that, kept in step. All offsets have
/// been checked.
#[derive(Debug)]
pub struct Contents {
    pub storage: PlainFile,
    pub buffer: Option<Buffer>,
}

impl Contents {
    /// Reads a range that the shared pointer gave.
    #[inline]
    pub fn read_reserved(&self, turn: Turn, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match &self.buffer {
            Some(buffered) => buffered.read(&self.storage, turn, offset, buffer),
            None => self.storage.read_at(offset, buffer),
        }
    }

    /// Writes a range that the shared pointer gave.
    #[inline]
    pub fn write_reserved(&self, turn: Turn, offset: u64, data: &[u8]) -> Result<()> {
        match &self.buffer {
            Some(buffer) => buffer.write(&self.storage, turn, offset, data),
            None => self.storage.write_at(offset, data),
        }
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.drain()?;
        self.storage.read_at(offset, buffer)
    }

    /// Drains first, so that no older byte can land on top of these.
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.drain()?;
        let written = self.storage.write_at(offset, data);
        self.forget_read_ahead();
        written
    }

    pub fn len(&self) -> Result<u64> {
        self.drain()?;
        self.storage.len()
    }

    /// Leaves nothing in the buffer, in either direction.
    pub fn flush(&self) -> Result<()> {
        self.forget_read_ahead();
        self.drain()
    }

    /// Fails once buffered bytes have been lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.buffer.as_ref().map_or(Ok(()), Buffer::check)
    }

    pub fn forget_read_ahead(&self) {
        if let Some(buffer) = &self.buffer {
            buffer.forget_read_ahead();
        }
    }

    fn drain(&self) -> Result<()> {
        self.buffer.as_ref().map_or(Ok(()), |buffer| buffer.drain(&self.storage))
    }
}
