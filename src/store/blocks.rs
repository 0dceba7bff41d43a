//! Writing many short blocks with few system calls.
//!
//! Another writer may own the holes between them, so reading a stretch and writing it back could undo
//! its work. That is done only if the program allows it. Otherwise the blocks are stored through a
//! mapping, where all writers share one page cache. Elsewhere a mapping sends whole pages to the
//! server, holes included, and so each block takes a call.

use std::ops::Range;

use super::Store;
use crate::Result;
use crate::layout::Image;

/// Blocks are collected up to this count, and over this stretch of the file.
const MOST_BLOCKS: usize = 8192;
const STRETCH: u64 = 512 << 10;
/// For fewer blocks, or blocks that start further apart, a call for each is faster.
const FEWEST_MAPPED: usize = 32;
const WIDEST_LOCAL: u64 = 2048;
const FEWEST_REWRITTEN: usize = 4;
const WIDEST_REMOTE: u64 = 32 << 10;

/// What a write may do to the bytes between its blocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Holes {
    #[default]
    Spared,
    /// Nobody else writes them meanwhile, and this rank reads their latest contents.
    Rewritten,
}

impl Holes {
    /// Whether blocks of `len` bytes may be joined by writing their holes.
    pub fn are_filled_at(self, len: u64) -> bool {
        self == Self::Rewritten && len < WIDEST_REMOTE
    }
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
        let is_remote = holes == Holes::Rewritten && !file.file_system().is_local;
        let widest = if is_remote { WIDEST_REMOTE } else { WIDEST_LOCAL };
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
        if is_dense && count >= FEWEST_REWRITTEN && self.holes == Holes::Rewritten {
            self.rewrite(span)?;
        } else if !(is_dense
            && count >= FEWEST_MAPPED
            && self.file.store_mapped(span, &self.blocks, &self.packed))
        {
            // This also finds the true cause if a mapping failed for lack of room.
            self.each().try_for_each(|(offset, bytes)| self.file.write_at(offset, bytes))?;
        }
        self.blocks.clear();
        self.packed.clear();
        Ok(())
    }

    fn rewrite(&self, span: Range<u64>) -> Result<()> {
        let mut image = vec![0; (span.end - span.start) as usize];
        self.file.read_at(span.start, &mut image).map_err(|error| self.file.note_loss(error))?;
        for (offset, bytes) in self.each() {
            image[(offset - span.start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        self.file.write_at(span.start, &image)
    }

    fn each(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.blocks.iter().scan(0, |done, block| {
            let bytes = &self.packed[*done..][..(block.end - block.start) as usize];
            *done += bytes.len();
            Some((block.start, bytes))
        })
    }
}
