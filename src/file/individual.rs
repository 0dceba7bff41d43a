//! Each rank's own pointer, behind the standard I/O traits.

use std::fmt;
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};

use super::File;
use super::record::Record;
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
        self.independent("seek", || self.engine.seek_target(to, position))
    }

    fn next_write_is_record(&mut self) -> Result<bool> {
        if self.own.is_placed() {
            return Ok(false);
        }
        // The thread is checked first, because the answer can take a call of MPI.
        let follows = self.independent("write", || Ok(())).and_then(|()| self.follows());
        self.independent("write", || follows)
    }
}

/// Reads at this rank's own pointer. Not collective.
impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.read_from(self.own.position, buffer)?;
        self.own.note_read(read, buffer.len());
        Ok(read)
    }
}

/// Writes records at the shared pointer until this rank has placed its own, and then writes there. Not
/// collective.
impl Write for File {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let offset = if !data.is_empty() && self.next_write_is_record()? {
            self.independent("write", || self.write_record(data))?
        } else {
            self.write_from(self.own.position, data).map(|_| self.own.position)?
        };
        self.own.note_write(offset, data.len());
        Ok(data.len())
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.next_write_is_record()? {
            self.write(&Record::join(pieces))
        } else {
            Piecewise(self).write_vectored(pieces)
        }
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        if self.next_write_is_record()? {
            self.write_all(&Record::format(text)?)
        } else {
            Piecewise(self).write_fmt(text)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(Self::flush(self)?)
    }
}

/// Has the trait's default methods, which need no memory for the whole of a long text.
struct Piecewise<'f>(&'f mut File);

impl Write for Piecewise<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Write::flush(self.0)
    }
}

/// Moves this rank's own pointer. Not collective.
impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.own.note_seek(to, self.seek_from(self.own.position, to)?);
        Ok(self.own.position)
    }

    /// Unlike a seek, this does not place the pointer.
    fn stream_position(&mut self) -> io::Result<u64> {
        Ok(self.own.position)
    }
}
