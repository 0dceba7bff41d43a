//! Joining the pieces of a `write!` or a vectored write, which `io::Write` would write one by one.

use std::fmt;
use std::io::{self, IoSlice};
use std::ops::Deref;

/// A record up to this long needs no allocation.
const SHORT: usize = 512;

/// One record, complete before any of it is written. So a `Display` that fails, panics or writes
/// records of its own leaves no part of this one behind.
pub struct Record {
    short: [u8; SHORT],
    len: usize,
    /// Has all the bytes once they outgrow `short`.
    long: Vec<u8>,
}

impl Record {
    const EMPTY: Self = Self { short: [0; SHORT], len: 0, long: Vec::new() };

    #[inline]
    pub fn format(text: fmt::Arguments<'_>) -> io::Result<Self> {
        let mut record = Self::EMPTY;
        match fmt::write(&mut record, text) {
            Ok(()) => Ok(record),
            Err(fmt::Error) => Err(io::Error::other("formatting failed, so nothing was written")),
        }
    }

    pub fn join(pieces: &[IoSlice<'_>]) -> Self {
        let mut record = Self::EMPTY;
        pieces.iter().for_each(|piece| record.push(piece));
        record
    }

    #[inline]
    fn push(&mut self, piece: &[u8]) {
        if let Some(place) = self.short.get_mut(self.len..self.len + piece.len()) {
            place.copy_from_slice(piece);
        } else {
            if self.long.is_empty() {
                self.long.extend_from_slice(&self.short[..self.len]);
            }
            self.long.extend_from_slice(piece);
        }
        self.len += piece.len();
    }
}

impl fmt::Write for Record {
    #[inline]
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.push(piece.as_bytes());
        Ok(())
    }
}

impl Deref for Record {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.short.get(..self.len).unwrap_or(&self.long)
    }
}
