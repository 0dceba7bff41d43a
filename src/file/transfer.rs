//! Moving bytes at an offset that the caller gives.

use std::io::ErrorKind;
use std::ops::Range;

use bytemuck::Pod;

use super::File;
use crate::layout::{end_of, end_within};
use crate::stage::Downstream;
use crate::{Error, Result};

/// What a read or write did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Where in the file it began, in bytes.
    pub offset: u64,
    /// How many bytes it moved. Only a read at the end of the file moves fewer than asked, and it
    /// leaves the rest of its buffer untouched.
    pub bytes: usize,
}

impl File {
    /// Reads at `offset`, and moves no pointer. Not collective.
    pub fn read_at<T: Pod>(&self, offset: u64, buffer: &mut [T]) -> Result<Transfer> {
        self.team.handle.note_poll();
        self.independent("read_at", || self.checked_load(offset, bytemuck::cast_slice_mut(buffer)))
    }

    /// Writes all of `data` at `offset`, and moves no pointer. Not collective.
    pub fn write_at<T: Pod>(&self, offset: u64, data: &[T]) -> Result<Transfer> {
        self.independent("write_at", || self.checked_store(offset, bytemuck::cast_slice(data)))
    }

    pub(super) fn checked_load(&self, offset: u64, buffer: &mut [u8]) -> Result<Transfer> {
        let positions = self.to_read(offset, buffer.len())?;
        let buffer = &mut buffer[..(positions.end - positions.start) as usize];
        Ok(Transfer { offset, bytes: self.engine.read(positions.start, buffer)? })
    }

    pub(super) fn checked_store(&self, offset: u64, data: &[u8]) -> Result<Transfer> {
        self.engine.write(self.to_write(offset, data.len())?.start, data)?;
        Ok(Transfer { offset, bytes: data.len() })
    }

    /// Checks a read, and gives the part of it that the view has.
    pub(super) fn to_read(&self, offset: u64, len: usize) -> Result<Range<u64>> {
        self.readable()?;
        let limit = self.engine.mode.view.limit();
        Ok(offset.min(limit)..end_of(offset, len as u64)?.min(limit))
    }

    /// Checks a write. An empty one may be anywhere, also under a view that shows nothing.
    pub(super) fn to_write(&self, offset: u64, len: usize) -> Result<Range<u64>> {
        self.writable()?;
        let offset = if len == 0 { 0 } else { offset };
        Ok(offset..end_within(self.engine.mode.view.limit(), offset, len as u64)?)
    }

    #[inline]
    pub(super) fn readable(&self) -> Result<()> {
        if self.engine.access.read { Ok(()) } else { Err(not_open_to("read")) }
    }

    #[inline]
    pub(super) fn writable(&self) -> Result<()> {
        match (self.engine.access.write, self.engine.is_among_logs) {
            (true, false) if self.engine.stages.results.is_resumable() => Err(only_results()),
            (true, false) => Ok(()),
            (true, true) => Err(among_logs()),
            (false, _) => Err(not_open_to("write")),
        }
    }
}

#[cold]
fn not_open_to(verb: &str) -> Error {
    Error::new(ErrorKind::PermissionDenied, format!("the file is not open to {verb}"))
        .hint(format_args!("open it with `{verb}(true)`"))
}

#[cold]
fn among_logs() -> Error {
    Error::new(ErrorKind::ResourceBusy, "another opening was logging to it when this one began")
        .hint("write to it through a `LogSink`, or open it once that has closed")
}

#[cold]
fn only_results() -> Error {
    Error::invalid("an output that can be resumed takes only the results of its sequence")
        .hint("begin it with a `header`, or call `finish_sequence` first")
}
