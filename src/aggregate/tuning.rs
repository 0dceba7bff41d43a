//! The options of collective transfers.

use crate::{Error, Result};

/// The default buffer grows to give an aggregator whole blocks of up to this length.
const LONGEST_WHOLE_BLOCK: u64 = 4 << 20;
/// MPI counts a message's bytes in an `int`.
pub(super) const LARGEST_ROUND: usize = 1 << 30;

/// What a program's options say about collective transfers.
#[derive(Debug, Clone, Copy, Default, Hash)]
pub struct Tuning {
    pub aggregators: Option<usize>,
    pub buffer: Option<usize>,
    pub alignment: Option<usize>,

    /// `None` if that is done only while no other opening writes the file.
    pub fills_holes: Option<bool>,
}

impl Tuning {
    pub fn check(self) -> Result<()> {
        let alignment = self.alignment.unwrap_or(1);
        let buffer = self.buffer.unwrap_or(alignment.saturating_mul(2));
        if self.aggregators == Some(0) {
            return Err(Error::invalid("there must be at least one aggregator"));
        } else if alignment == 0 || alignment > buffer / 2 || buffer > LARGEST_ROUND {
            let cause = format!(
                "a collective buffer of {buffer} bytes and an alignment of {alignment} don't fit"
            );
            return Err(Error::invalid(cause)
                .hint("the buffer holds at least two aligned units, and 1 GiB at most"));
        }
        Ok(())
    }

    /// Half of the collective buffer.
    pub(super) fn room(self, block: u64, default: usize) -> u64 {
        let whole =
            self.alignment.map_or(block * u64::from(block <= LONGEST_WHOLE_BLOCK), |it| it as u64);
        self.buffer.map_or(whole.max(default as u64 / 2), |buffer| buffer as u64 / 2)
    }
}
