//! The bytes that an owner has gathered, until they make long writes.

use std::collections::BTreeMap;

use crate::Result;
use crate::context::server::split;
use crate::layout::Image;
use crate::store::{BlockWriter, Holes, Store};

/// The length of an image. A stripe has a whole number of them, and no record crosses their edges.
pub const UNIT: u64 = 256 << 10;

/// Records for one owner, in the order in which they were written: each an offset, a length and bytes.
#[derive(Debug, Default)]
pub struct Packet(pub Vec<u8>);

impl Packet {
    #[inline]
    pub fn push(&mut self, offset: u64, bytes: &[u8]) {
        self.0.extend_from_slice(bytemuck::bytes_of(&[offset, bytes.len() as u64]));
        self.0.extend_from_slice(bytes);
    }
}

#[derive(Debug)]
pub struct Stripes {
    /// By their offsets, each with the bytes that it has been given.
    images: BTreeMap<u64, (Image, u64)>,
    most_images: usize,
    spare: Option<Image>,
}

impl Stripes {
    pub fn new(bytes: usize) -> Self {
        Self { images: BTreeMap::new(), most_images: (bytes / UNIT as usize).max(1), spare: None }
    }

    /// Takes the records of a packet, and writes the images that they complete or push out.
    pub fn absorb(&mut self, file: &Store, mut packet: &[u8]) -> Result<()> {
        while !packet.is_empty() {
            let ([offset, len], rest) = split::<[u64; 2]>(packet)?;
            let (base, at) = (offset - offset % UNIT, (offset % UNIT) as usize);
            if self.images.len() == self.most_images && !self.images.contains_key(&base) {
                // Files mostly grow, so the lowest has waited longest for the rest of its bytes.
                self.write_lowest(file)?;
            }
            let blank = || (self.spare.take().unwrap_or_else(|| Image::new(UNIT as usize)), 0);
            let (image, given) = self.images.entry(base).or_insert_with(blank);
            let bytes;
            (bytes, packet) = rest.split_at(len as usize);
            image.bytes[at..][..bytes.len()].copy_from_slice(bytes);
            image.mark(at..at + bytes.len());
            *given += len;
            // Bytes that were overwritten count twice, which only makes the write earlier.
            if *given >= UNIT {
                self.write(file, base)?;
            }
        }
        Ok(())
    }

    pub fn has_bytes(&self) -> bool {
        !self.images.is_empty()
    }

    /// Writes all that it has, and lets other hosts see that.
    pub fn write_out(&mut self, file: &Store) -> Result<()> {
        while !self.images.is_empty() {
            self.write_lowest(file)?;
        }
        file.publish()
    }

    fn write_lowest(&mut self, file: &Store) -> Result<()> {
        self.images.keys().next().copied().map_or(Ok(()), |base| self.write(file, base))
    }

    fn write(&mut self, file: &Store, base: u64) -> Result<()> {
        let Some((mut image, _)) = self.images.remove(&base) else { return Ok(()) };
        BlockWriter::write_image(file, Holes::Spared, base, &mut image)?;
        self.spare = Some(image);
        Ok(())
    }
}
