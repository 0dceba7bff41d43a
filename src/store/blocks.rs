//! Writing many short blocks with few system calls.
//!
//! Where nobody else can be writing the holes between them, a stretch is read and written back.
//! Otherwise the blocks are stored through a mapping, where all writers share one page cache. Elsewhere a
//! mapping sends whole pages to the server, holes included, and so each block takes a call.

use std::ops::Range;

use super::Store;
use crate::Result;
use crate::layout::Image;

/// Blocks are collected up to this count, and over this stretch of the file.
const MOST_BLOCKS: usize = 8192;
const STRETCH: u64 = 512 << 10;
/// For fewer blocks, a call for each is faster.
const FEWEST_REWRITTEN: usize = 3;

/// What a write may do to the bytes between its blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holes {
    Spared,
    /// Nobody else writes them meanwhile, and this rank reads their latest contents. Those from `len` on
    /// are empty.
    Rewritten {
        len: u64,
    },
}

/// Takes blocks in ascending order. An error tells from which offset on bytes may be missing.
#[derive(Debug)]
pub struct BlockWriter<'f> {
    file: &'f Store,
    holes: Holes,
    preallocates: bool,
    /// The longest average distance between blocks that are worth collecting.
    widest: u64,
    blocks: Vec<Range<u64>>,
    packed: Vec<u8>,
}

impl<'f> BlockWriter<'f> {
    pub fn new(file: &'f Store, holes: Holes) -> Self {
        let widest = file.widest_hole();
        Self { file, holes, preallocates: false, widest, blocks: Vec::new(), packed: Vec::new() }
    }

    /// Writes the dirty bytes of an `image` of the file from `base` on, and forgets them.
    pub fn write_image(file: &'f Store, holes: Holes, base: u64, image: &mut Image) -> Result<()> {
        let mut blocks = Self { preallocates: true, ..Self::new(file, holes) };
        while let Some(run) = image.take_run() {
            blocks.write(base + run.start as u64, &image.bytes[run])?;
        }
        blocks.finish()
    }

    #[inline]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (end, is_long) = (offset + bytes.len() as u64, bytes.len() as u64 >= self.widest);
        if let Some(first) = self.blocks.first()
            && (is_long || self.blocks.len() == MOST_BLOCKS || end - first.start > STRETCH)
        {
            self.flush()?;
        }
        if is_long {
            if self.preallocates {
                self.file.preallocate_for_write(offset, bytes.len());
            }
            return self.file.write_at(offset, bytes);
        }
        self.blocks.push(offset..end);
        self.packed.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let (Some(first), Some(last)) = (self.blocks.first(), self.blocks.last()) else {
            return Ok(());
        };
        let (span, count) = (first.start..last.end, self.blocks.len());
        let is_dense = span.end - span.start <= count as u64 * self.widest;
        let is_rewritten = match self.holes {
            Holes::Rewritten { len }
                if is_dense && count >= FEWEST_REWRITTEN && self.file.can_read() =>
            {
                self.rewrite(span, len)?
            }
            _ => false,
        };
        if !is_rewritten && !self.file.write_blocks(&self.blocks, &self.packed)? {
            // This also finds the true cause if a mapping failed for lack of room.
            self.each().try_for_each(|(offset, bytes)| self.file.write_at(offset, bytes))?;
        }
        self.blocks.clear();
        self.packed.clear();
        Ok(())
    }

    /// Gives `false` if the old bytes are not all to be had, as when this host's cache ends the file too early.
    fn rewrite(&self, span: Range<u64>, len: u64) -> Result<bool> {
        let mut image = vec![0; (span.end - span.start) as usize];
        let old = &mut image[..(len.clamp(span.start, span.end) - span.start) as usize];
        if !old.is_empty()
            && self.file.read_at(span.start, old).map_err(|it| self.file.note_loss(it))? < old.len()
        {
            return Ok(false);
        }
        for (offset, bytes) in self.each() {
            image[(offset - span.start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        self.file.preallocate_for_write(span.start, image.len());
        self.file.write_at(span.start, &image).map(|()| true)
    }

    fn each(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.blocks.iter().scan(0, |done, block| {
            let bytes = &self.packed[*done..][..(block.end - block.start) as usize];
            *done += bytes.len();
            Some((block.start, bytes))
        })
    }
}
