use super::{FileCall, Subfile};
use crate::layout::{Piece, Striping};
use crate::{Error, Result};

/// A logical file on subfiles, as one rank has it open.
#[derive(Debug)]
pub struct Striped {
    pub striping: Striping,
    pub subfiles: Vec<Subfile>,
}

impl Striped {
    /// Fills `buffer` unless the file ends first, and returns the bytes read.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut packed = Vec::new();
        for piece in self.striping.pieces(offset, buffer.len()) {
            if self.read_piece(piece, offset, buffer, &mut packed)? < piece.len {
                // A hole or the end, which only the length tells apart. The piece is read again
                // after that, or a write that came between would be taken for a hole.
                let len = self.len()?.saturating_sub(offset).min(buffer.len() as u64) as usize;
                let done = piece.after.min(len);
                self.read_within(offset + done as u64, &mut buffer[done..len])?;
                return Ok(len);
            }
        }
        Ok(buffer.len())
    }

    /// Fills `buffer` from a range that the file is known to have.
    pub fn read_within(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut packed = Vec::new();
        self.striping.pieces(offset, buffer.len()).try_for_each(|piece| {
            let read = self.read_piece(piece, offset, buffer, &mut packed)?;
            let hole = Piece { at: piece.at + read as u64, len: piece.len - read, ..piece };
            self.striping.places(hole, offset).for_each(|place| buffer[place].fill(0));
            Ok(())
        })
    }

    fn read_piece(
        &self,
        piece: Piece,
        offset: u64,
        buffer: &mut [u8],
        packed: &mut Vec<u8>,
    ) -> Result<usize> {
        let subfile = &self.subfiles[piece.subfile];
        match self.striping.places(piece, offset).next() {
            Some(place) if place.len() == piece.len => {
                subfile.read_at(piece.at, &mut buffer[place])
            }
            _ => {
                packed.resize(piece.len, 0);
                let len = subfile.read_at(piece.at, packed)?;
                let mut rest = &packed[..len];
                for place in self.striping.places(Piece { len, ..piece }, offset) {
                    let bytes;
                    (bytes, rest) = rest.split_at(place.len());
                    buffer[place].copy_from_slice(bytes);
                }
                Ok(len)
            }
        }
    }

    /// Writes all of `data`, or says from where on it may not have.
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let mut packed = Vec::new();
        self.striping.pieces(offset, data.len()).try_for_each(|piece| {
            let bytes = match self.striping.places(piece, offset).next() {
                Some(place) if place.len() == piece.len => &data[place],
                _ => {
                    packed.clear();
                    let places = self.striping.places(piece, offset);
                    places.for_each(|place| packed.extend_from_slice(&data[place]));
                    &packed
                }
            };
            let unfilled = offset + piece.after as u64..offset + data.len() as u64;
            let written = self.subfiles[piece.subfile].write_at(piece.at, bytes);
            written.map_err(|error: Error| error.leaving_only(unfilled))
        })
    }

    pub fn preallocate_for_write(&self, offset: u64, len: usize) {
        for piece in self.striping.pieces(offset, len) {
            if let Some(file) = self.subfiles[piece.subfile].direct() {
                file.preallocate_for_write(piece.at, piece.len);
            }
        }
    }

    pub fn len(&self) -> Result<u64> {
        self.subfiles.iter().enumerate().try_fold(0, |len, (index, subfile)| {
            Ok(self.striping.end_of(index, subfile.len()?).max(len))
        })
    }

    /// Calls `resize` on each subfile, with its share of a logical file of `len` bytes.
    pub fn resize(&self, len: u64, resize: fn(u64) -> FileCall) -> Result<()> {
        let mut subfiles = self.subfiles.iter().enumerate();
        subfiles
            .try_for_each(|(index, subfile)| subfile.run(resize(self.striping.share(index, len))))
    }
}
