//! Checked arithmetic on file offsets.

use std::io::SeekFrom;

use crate::{Error, Result};

/// The largest offset that MPI and the operating system can name.
pub const MAX_OFFSET: u64 = i64::MAX.cast_unsigned();

/// The end of `len` bytes at `start`.
#[inline]
pub fn end_of(start: u64, len: u64) -> Result<u64> {
    end_within(MAX_OFFSET, start, len)
}

/// The same, where offsets end at `limit`.
#[inline]
pub fn end_within(limit: u64, start: u64, len: u64) -> Result<u64> {
    match start.checked_add(len) {
        Some(end) if end <= limit => Ok(end),
        _ => Err(overflow(limit, start, len)),
    }
}

#[cold]
fn overflow(limit: u64, start: u64, len: u64) -> Error {
    Error::invalid(match limit {
        0 => format!("{len} bytes at {start} don't fit in a view that shows nothing"),
        _ => format!("{len} bytes at {start} would pass the largest offset, {limit}"),
    })
}

/// Where a seek lands. `len` is asked only for a seek from the end.
pub fn seek_target(
    limit: u64,
    to: SeekFrom,
    current: u64,
    len: impl FnOnce() -> Result<u64>,
) -> Result<u64> {
    let target = match to {
        SeekFrom::Start(offset) => i128::from(offset),
        SeekFrom::Current(step) => i128::from(current) + i128::from(step),
        SeekFrom::End(step) => i128::from(len()?) + i128::from(step),
    };
    u64::try_from(target).ok().filter(|&target| target <= limit).ok_or_else(|| {
        Error::invalid(format!("{to:?} leads to offset {target}, outside 0..={limit}"))
    })
}
