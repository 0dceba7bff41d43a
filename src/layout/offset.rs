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

#[cfg(test)]
mod tests {
    use SeekFrom::{Current, End, Start};

    use super::*;

    #[test]
    fn a_range_may_end_at_the_limit_and_no_later() {
        assert_eq!(end_of(MAX_OFFSET - 3, 3), Ok(MAX_OFFSET));
        assert!(end_of(MAX_OFFSET - 3, 4).is_err() && end_of(3, u64::MAX).is_err());
        assert!(end_within(9, 5, 5).unwrap_err().to_string().contains("the largest offset, 9"));
        assert!(end_within(0, 0, 1).unwrap_err().to_string().contains("a view that shows nothing"));
    }

    #[test]
    fn a_seek_lands_between_the_start_and_the_limit() {
        let seek = |to| seek_target(100, to, 10, || Ok(40)).ok();
        let inside = [Start(100), Current(-10), Current(5), End(-3), End(60)];
        assert_eq!(inside.map(seek), [100, 0, 15, 37, 100].map(Some));
        let outside = [Start(101), Current(-11), Current(i64::MAX), End(-41), End(61)];
        assert_eq!(outside.map(seek), [None; 5]);
    }
}
