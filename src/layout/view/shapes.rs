//! Making views, and refusing those that make no sense.

use std::ops::Range;

use super::{Block, Loop, View};
use crate::layout::MAX_OFFSET;
use crate::{Error, Result};

/// How an array's elements follow each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    /// The last index changes fastest, as in Rust, C and NumPy.
    RowMajor,
    /// The first index changes fastest, as in Fortran.
    ColumnMajor,
}

const ENDLESS: u64 = u64::MAX;

impl View {
    /// Everything from byte `displacement` on.
    pub fn contiguous(displacement: u64) -> Result<Self> {
        named("View::contiguous", || Ok(Self::from_offset(fit(Some(displacement))?)))
    }

    /// `block_len` bytes at `first_offset`, and again every `stride` bytes.
    pub fn strided(first_offset: u64, block_len: u64, stride: u64) -> Result<Self> {
        named("View::strided", || Self::repeating(first_offset, &[(0, block_len)], stride))
    }

    /// A list of `(offset, length)` blocks, counted from `displacement`, and again every `stride`
    /// bytes. The blocks must be in ascending order.
    pub fn blocks(displacement: u64, blocks: &[(u64, u64)], stride: u64) -> Result<Self> {
        named("View::blocks", || Self::repeating(displacement, blocks, stride))
    }

    /// A box within an array of `shape` that starts at byte `displacement` and has elements of
    /// `element_size` bytes. `part` has the box's range of indices in each dimension. Further
    /// arrays follow the first without a gap in a file; in memory there is exactly one.
    ///
    /// ```
    /// use sharedfp::{Order, View};
    /// // The interior of a 100 × 50 grid of `f64` that has one ghost cell on each side.
    /// let interior = View::subarray(0, 8, &[102, 52], &[1..101, 1..51], Order::RowMajor)?;
    /// # Ok::<(), sharedfp::Error>(())
    /// ```
    pub fn subarray(
        displacement: u64,
        element_size: u64,
        shape: &[u64],
        part: &[Range<u64>],
        order: Order,
    ) -> Result<Self> {
        named("View::subarray", || {
            if shape.is_empty() || shape.len() != part.len() {
                let (shape, part) = (shape.len(), part.len());
                return Err(Error::invalid(format!(
                    "the shape has {shape} dimensions and the part {part}"
                ))
                .hint("give both the same number, at least one"));
            } else if element_size == 0 {
                return Err(Error::invalid("the element size is zero"));
            }
            let mut dimensions: Vec<_> = shape.iter().zip(part).collect();
            if order == Order::RowMajor {
                dimensions.reverse();
            }
            let (mut start, mut stride, mut loops) = (displacement, element_size, Vec::new());
            for (&size, range) in dimensions {
                if range.start > range.end || range.end > size {
                    return Err(Error::invalid(format!("{range:?} is not a part of 0..{size}")));
                }
                loops.push((range.end - range.start, stride));
                let next = fit(stride.checked_mul(size))?;
                (start, stride) = (fit(start.checked_add(range.start * stride))?, next);
            }
            loops.push((ENDLESS, stride));
            let view =
                Self::nest(start, vec![Block { offset: 0, len: element_size, before: 0 }], loops);
            Ok(Self { array_end: Some(fit(displacement.checked_add(stride))?), ..view })
        })
    }

    /// `(offset, length)` blocks from 0 on, inside `(count, stride)` loops, and again every `period`
    /// bytes. There is a block, and all of that only goes forward.
    #[cfg(feature = "drop-in")]
    pub(crate) fn nested(
        start: u64,
        blocks: impl Iterator<Item = (u64, u64)>,
        loops: impl Iterator<Item = (u64, u64)>,
        period: u64,
    ) -> Self {
        let blocks = blocks.scan(0, |shown, (offset, len)| {
            Some(Block { offset, len, before: std::mem::replace(shown, *shown + len) })
        });
        Self::nest(start, blocks.collect(), loops.chain([(ENDLESS, period)]).collect())
    }

    fn repeating(displacement: u64, list: &[(u64, u64)], stride: u64) -> Result<Self> {
        if fit(Some(stride))? == 0 {
            return Err(Error::invalid("the stride is zero"));
        }
        let list = list.iter().filter(|&&(_, len)| len > 0);
        let Some(&(first, _)) = list.clone().next() else { return Ok(Self::empty()) };
        let mut blocks = Vec::<Block>::with_capacity(list.clone().count());
        let (mut end, mut before) = (first, 0);
        for &(offset, len) in list {
            match blocks.last_mut() {
                _ if offset < end => {
                    let cause = format!(
                        "the block at {offset} overlaps or precedes the one that ends at {end}"
                    );
                    return Err(Error::invalid(cause));
                }
                Some(last) if offset == end => last.len = last.len.saturating_add(len),
                _ => blocks.push(Block { offset: offset - first, len, before }),
            }
            end = fit(offset.checked_add(len))?;
            before += len;
        }
        fit(displacement.checked_add(end))?;
        if end - first > stride {
            let cause = format!(
                "a pattern of {} bytes overlaps itself at a stride of {stride}",
                end - first
            );
            return Err(Error::invalid(cause));
        }
        blocks.shrink_to_fit();
        Ok(Self::nest(displacement + first, blocks, vec![(ENDLESS, stride)]))
    }

    /// Puts `(count, stride)` loops round `blocks`, joining what touches so that runs are long.
    fn nest(start: u64, mut blocks: Vec<Block>, counts: Vec<(u64, u64)>) -> Self {
        if counts.iter().any(|&(count, _)| count == 0) {
            return Self::empty();
        }
        let mut shows: u64 = blocks.iter().map(|block| block.len).sum();
        let mut loops = Vec::new();
        for (count, stride) in counts.into_iter().filter(|&(count, _)| count > 1) {
            match &mut blocks[..] {
                [only] if only.len == stride && count == ENDLESS => {
                    return Self::from_offset(start);
                }
                [only] if only.len == stride => only.len *= count,
                _ => loops.push(Loop { count, stride, shows }),
            }
            shows = shows.saturating_mul(count);
        }
        let view = Self { start, blocks, loops, limit: 0, array_end: None };
        Self { limit: view.shown_before(MAX_OFFSET), ..view }
    }
}

fn fit(offset: Option<u64>) -> Result<u64> {
    let overflow =
        || Error::invalid(format!("the view overflows the largest offset, {MAX_OFFSET}"));
    offset.filter(|&offset| offset <= MAX_OFFSET).ok_or_else(overflow)
}

fn named(call: &str, make: impl FnOnce() -> Result<View>) -> Result<View> {
    make().map_err(|error| error.during(call, None))
}
