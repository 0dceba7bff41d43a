//! An aggregator's memory, and moving that to and from the file.

use std::io::ErrorKind;
use std::ops::Range;

use crate::layout::Image;
use crate::store::{BlockWriter, Holes, Store};
use crate::{Error, Result};

/// An aggregator's current domain, in its memory.
#[derive(Default)]
pub(super) struct Domain {
    pub span: Range<u64>,
    pub image: Image,
}

impl Domain {
    /// Tells whether `span` is another than before.
    pub fn cover(&mut self, span: &Range<u64>) -> bool {
        self.image.resize((span.end - span.start) as usize);
        std::mem::replace(&mut self.span, span.clone()) != *span
    }

    /// Writes the bytes that ranks gave.
    pub fn write(&mut self, file: &Store, holes: Holes) -> Result<()> {
        BlockWriter::write_image(file, holes, self.span.start, &mut self.image)
    }

    /// Reads `span`, unless there is none or it is the same as before.
    pub fn read(&mut self, file: &Store, span: Option<&Range<u64>>) -> Result<()> {
        if span.is_some_and(|span| self.cover(span)) {
            read_exactly(file, self.span.start, &mut self.image.bytes)?;
        }
        Ok(())
    }
}

/// Reads bytes that the file had when the call began.
pub(super) fn read_exactly(file: &Store, offset: u64, buffer: &mut [u8]) -> Result<()> {
    if file.read_at(offset, buffer)? < buffer.len() {
        return Err(Error::new(ErrorKind::Other, "the file shrank during the call"));
    }
    Ok(())
}
