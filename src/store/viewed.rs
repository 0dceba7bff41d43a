use std::ops::ControlFlow::{Break, Continue};

use super::{BlockWriter, Holes, Store};
use crate::Result;
use crate::layout::{Run, View};

/// The most that one read with its holes takes.
const SIEVE: u64 = 256 << 10;

/// A file through a view. Positions end within the view's limit.
#[derive(Debug, Clone, Copy)]
pub struct Viewed<'f> {
    pub file: &'f Store,
    pub view: &'f View,
}

impl Viewed<'_> {
    /// Fills `buffer` unless the file ends first, and returns the bytes read.
    #[inline]
    pub fn read_at(self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        match self.view.as_contiguous() {
            Some(start) => self.file.read_at(start + position, buffer),
            None if self.view.grain() < self.file.widest_hole() => self.sieve(position, buffer),
            None => self.each_block(position, buffer.len(), |offset, done, len| {
                self.file.read_at(offset, &mut buffer[done..done + len])
            }),
        }
    }

    /// Never writes the holes back, which could undo another writer's work.
    #[inline]
    pub fn write_at(self, position: u64, data: &[u8]) -> Result<()> {
        let written = match self.view.as_contiguous() {
            Some(start) => self.file.write_at(start + position, data),
            None => self.write_blocks(position, data),
        };
        written.map_err(|error| {
            let first_lost =
                error.unfilled().map_or(position, |gap| self.view.shown_before(gap.start));
            error.leaving_only(first_lost..position + data.len() as u64)
        })
    }

    fn write_blocks(self, position: u64, data: &[u8]) -> Result<()> {
        let mut blocks = BlockWriter::new(self.file, Holes::Spared);
        self.each_block(position, data.len(), |offset, done, len| {
            blocks.write(offset, &data[done..done + len]).map(|()| len)
        })?;
        blocks.finish()
    }

    /// Runs `transfer(offset, bytes done, len)` on each block until one is short, and returns the
    /// bytes moved.
    #[inline]
    fn each_block(
        self,
        position: u64,
        len: usize,
        mut transfer: impl FnMut(u64, usize, usize) -> Result<usize>,
    ) -> Result<usize> {
        let mut done = 0;
        let ended = self.view.walk(
            position..position + len as u64,
            |Run { offset, len, stride, count }| {
                for index in 0..count {
                    match transfer(offset + index * stride, done, len as usize) {
                        Ok(moved) if moved as u64 == len => done += moved,
                        last => return Break(last),
                    }
                }
                Continue(())
            },
        );
        Ok(done + ended.break_value().transpose()?.unwrap_or(0))
    }

    fn sieve(self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut rest = position..position + buffer.len() as u64;
        let mut image = Vec::new();
        while !rest.is_empty() {
            let base = self.view.offset_of(rest.start);
            let span = self.view.span(&self.view.clip(&rest, &(base..base + SIEVE)));
            image.resize((span.end - base) as usize, 0);
            let read = self.file.read_at(base, &mut image)?;
            let found = self.view.clip(&rest, &(base..base + read as u64));
            let place = (found.start - position) as usize..(found.end - position) as usize;
            self.view.gather(found.start, &mut buffer[place], &image, base);
            rest.start = found.end;
            if read < image.len() {
                break;
            }
        }
        Ok((rest.start - position) as usize)
    }
}
