//! Joining the pieces of a `write!` or a vectored write, which `io::Write` would write one by one.

use std::fmt;
use std::io::{self, IoSlice};

use smallvec::SmallVec;

/// A short one needs no allocation.
type Record = SmallVec<[u8; 512]>;

/// Completes the record before any of it is written. So a `Display` that fails, panics or writes
/// records of its own leaves no part of this one behind.
#[inline]
pub fn format(text: fmt::Arguments<'_>) -> io::Result<Record> {
    // `io::Write::write_fmt` would panic where a `Display` fails.
    struct Text<'r>(&'r mut Record);
    impl fmt::Write for Text<'_> {
        #[inline]
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0.extend_from_slice(piece.as_bytes());
            Ok(())
        }
    }
    let mut record = Record::new();
    let formatted = fmt::write(&mut Text(&mut record), text);
    formatted.map_err(|_| io::Error::other("formatting failed, so nothing was written"))?;
    Ok(record)
}

pub fn join(pieces: &[IoSlice<'_>]) -> Record {
    let mut record = Record::new();
    pieces.iter().for_each(|piece| record.extend_from_slice(piece));
    record
}
