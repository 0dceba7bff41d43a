//! Each rank's own pointer, behind the standard I/O traits.

use std::io::{self, Read, Seek, SeekFrom, Write};

use super::File;
use crate::Result;

/// Steps from a position that the caller owns: its individual pointer, or the shared one, held.
impl File {
    pub(super) fn read_from(&self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        self.independent("read", || Ok(self.checked_load(position, buffer)?.bytes))
    }

    pub(super) fn write_from(&self, position: u64, data: &[u8]) -> Result<usize> {
        self.independent("write", || Ok(self.checked_store(position, data)?.bytes))
    }

    pub(super) fn seek_from(&self, position: u64, to: SeekFrom) -> Result<u64> {
        self.independent("seek", || self.contents.seek_target(to, position))
    }
}

/// Reads at this rank's own pointer. Not collective.
impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.read_from(self.individual, buffer)?;
        self.individual += read as u64;
        Ok(read)
    }
}

/// Writes at this rank's own pointer. Not collective.
impl Write for File {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = self.write_from(self.individual, data)?;
        self.individual += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(Self::flush(self)?)
    }
}

/// Moves this rank's own pointer. Not collective.
impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.individual = self.seek_from(self.individual, to)?;
        Ok(self.individual)
    }
}
