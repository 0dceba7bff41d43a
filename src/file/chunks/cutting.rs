//! How an input is cut, and a rank's step in a pass over one that it reads itself.

use std::ops::Range;

use crate::context::Home;
use crate::layout::cutter::{Cutter, Records, Window};
use crate::protocol::chunks::Passes;
use crate::protocol::pointer::MAX_RESERVATION;
use crate::{Error, Result};

pub const LONGEST_RECORD: u64 = 64 << 20;

pub fn next_line(bytes: &[u8]) -> Option<usize> {
    memchr::memchr(b'\n', bytes).map(|at| at + 1)
}

pub struct Cutting<F> {
    pub size: u64,
    /// Whether a record is found only from the one before.
    pub has_turns: bool,
    pub cutter: Cutter<F>,
}

/// What an index stands for.
pub struct Part<R> {
    /// Where the first record of its file starts.
    pub origin: u64,
    pub range: Range<u64>,
    pub read: R,
}

impl<F: FnMut(&[u8]) -> Option<usize>> Cutting<F> {
    pub fn new(size: usize, has_turns: bool, find: F) -> Self {
        Self { size: size as u64, has_turns, cutter: Cutter::new(find, LONGEST_RECORD) }
    }

    pub fn check(&self) -> Result<()> {
        let refusal = || Error::invalid("a chunk's size must be from 1 byte to 1 TiB");
        if (1..=MAX_RESERVATION).contains(&self.size) { Ok(()) } else { Err(refusal()) }
    }

    /// Takes the pass's next index, and gives its records unless the input has ended.
    pub fn take<R: FnMut(u64, &mut [u8]) -> Result<usize>>(
        &mut self,
        (passes, fabric): (&Passes, &Home),
        part_of: impl FnOnce(u64, &mut Cutter<F>) -> Result<Option<Part<R>>>,
    ) -> Result<(u64, Option<Records>)> {
        if !self.has_turns {
            let index = passes.take_indices(fabric, 1)?;
            let part = part_of(index, &mut self.cutter)?;
            let search = |it: Part<R>| self.cutter.search(it.origin, it.range, it.read);
            return Ok((index, part.map_or(Ok(None), search)?));
        }
        let turn = passes.take_turn(fabric)?;
        let index = turn.index;
        let (records, next) = match part_of(index, &mut self.cutter)? {
            None => (None, turn.wait()?),
            Some(Part { origin, range, read }) => {
                let (window, told) = (Window::load(range.clone(), read)?, turn.wait()?);
                let start = if range.start == origin { origin } else { told };
                self.cutter.follow(start, range, window)?
            }
        };
        turn.finish(next).map(|()| (index, records))
    }
}
