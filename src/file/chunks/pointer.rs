//! The chunks of a file, from its shared pointer on.

use std::cell::Cell;
use std::io::ErrorKind;

use super::Chunk;
use super::cutting::{Cutting, Part};
use crate::file::File;
use crate::hash::checksum_of;
use crate::layout::end_of;
use crate::protocol::chunks::Extent;
use crate::stage::Downstream;
use crate::{Error, Result};

pub struct AtPointer<'f, F> {
    pub file: &'f File,
    pub call: &'static str,
    pub cutting: Cutting<F>,
    /// Where the ranks began, once this has joined them.
    pub origin: Option<u64>,
}

impl<F: FnMut(&[u8]) -> Option<usize>> AtPointer<'_, F> {
    pub fn take(&mut self) -> Result<Option<Chunk>> {
        let (file, origin, size) = (self.file, self.origin()?, self.cutting.size);
        let start = file.engine.reserve(size)?;
        if start.checked_sub(origin).is_none_or(|distance| distance % size != 0) {
            return Err(Error::invalid("another call has moved the shared pointer between chunks")
                .hint("to start elsewhere, all ranks call `seek_shared`"));
        }
        let (passes, fabric) = (&file.engine.passes, &file.engine.ranges.fabric);
        let found = Cell::new(Extent::NONE);
        let read = |offset, buffer: &mut [u8]| {
            let read = file.checked_load(offset, buffer)?.bytes;
            if read < buffer.len() {
                found.set(Extent { end: offset + read as u64, ..Extent::NONE });
            }
            Ok(read)
        };
        let (index, records) = self.cutting.take((passes, fabric), |index, _| {
            let start = end_of(origin, index.saturating_mul(size))?;
            Ok(Some(Part { origin, range: start..start + size, read }))
        })?;
        let reached = records.as_ref().map_or(0, |(offset, bytes)| offset + bytes.len() as u64);
        let extent = passes.note(fabric, Extent { reached, ..found.get() })?;
        if extent.reached > extent.end {
            return Err(has_grown(extent.end));
        }
        Ok(records.map(|(offset, bytes)| Chunk { index, input: 0, offset, bytes }))
    }

    /// A number that tells this input, and this way to cut it, from others.
    pub fn digest(&mut self) -> Result<u64> {
        let subfiled = || Error::unsupported("a pipeline cannot resume with a subfiled input");
        let file = self.file.engine.store.plain().ok_or_else(subfiled)?.digest()?;
        Ok(checksum_of([file, self.origin()?, self.cutting.size]))
    }

    /// Takes `count` indices at once, and gives the first.
    pub fn jump(&mut self, count: u64) -> Result<u64> {
        let (engine, len) = (&self.file.engine, count.saturating_mul(self.cutting.size));
        self.origin()?;
        engine.pointer.set_alone(|position| end_of(position, len))?;
        engine.passes.take_indices(&engine.ranges.fabric, count)
    }

    fn origin(&mut self) -> Result<u64> {
        let origin = self.origin.map_or_else(|| self.join(), Ok)?;
        Ok(*self.origin.insert(origin))
    }

    fn join(&self) -> Result<u64> {
        let (engine, Cutting { size, has_turns, .. }) = (&self.file.engine, &self.cutting);
        self.file.readable().and(engine.same_views()).and(self.cutting.check())?;
        let Extent { end, .. } = engine.passes.note(&engine.ranges.fabric, Extent::NONE)?;
        if end != Extent::NONE.end && self.file.checked_load(end, &mut [0])?.bytes > 0 {
            return Err(has_grown(end));
        }
        let position = engine.pointer.position()?;
        engine.passes.join(&engine.ranges.fabric, position, (*size, *has_turns))
    }
}

fn has_grown(end: u64) -> Error {
    Error::new(
        ErrorKind::Other,
        format!("the file has grown past byte {end}, where the chunks ended"),
    )
    .hint("to read on from there, all ranks call `seek_shared`")
}
