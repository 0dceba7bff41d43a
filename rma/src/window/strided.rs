//! Transfers of evenly spaced blocks.

use std::ops::Range;

use bytemuck::Pod;

use super::active::Active;
use super::epoch::{Epoch, check_same_len};
use crate::error::count;
use crate::raw::window::{Layout, Place};
use crate::{Error, Result, ffi};

/// Evenly spaced blocks of elements, such as a column of a matrix. A range converts to one block.
///
/// ```
/// # use sharedfp_rma::Strided;
/// let (rows, columns) = (100, 50);
/// let last_column = Strided { start: columns - 1, blocks: rows, block_len: 1, stride: columns };
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strided {
    /// The index of the first element.
    pub start: usize,
    /// The number of blocks.
    pub blocks: usize,
    /// The elements in each.
    pub block_len: usize,
    /// The elements from one block's start to the next one's. Blocks may not overlap.
    pub stride: usize,
}

impl From<Range<usize>> for Strided {
    #[inline(always)]
    fn from(range: Range<usize>) -> Self {
        // One that ends before it starts becomes too long for any window.
        let len = range.end.wrapping_sub(range.start);
        Self { start: range.start, blocks: 1, block_len: len, stride: len }
    }
}

impl Strided {
    /// The number of elements, and the distance from the first to past the last.
    #[inline(always)]
    fn measure(self) -> Result<(usize, usize)> {
        let Self { blocks, block_len, stride, .. } = self;
        if blocks == 0 || block_len == 0 {
            return Ok((0, 0));
        }
        match (blocks - 1).checked_mul(stride).and_then(|last| last.checked_add(block_len)) {
            Some(span) if blocks == 1 || block_len <= stride => Ok((blocks * block_len, span)),
            _ => Err(Error::Invalid(self.describe("overlap, or end beyond any memory"))),
        }
    }

    /// Whether the two have an element in common. Both have been measured, and are within bounds.
    fn meets(self, other: Self) -> bool {
        let block = |side: Self, index: usize| {
            let start = side.start + index * side.stride;
            start..start + side.block_len
        };
        let (mut ours, mut theirs) = (0, 0);
        while self.block_len > 0 && ours < self.blocks && theirs < other.blocks {
            match (block(self, ours), block(other, theirs)) {
                (one, two) if one.end <= two.start => ours += 1,
                (one, two) if two.end <= one.start => theirs += 1,
                _ => return true,
            }
        }
        false
    }

    #[cold]
    fn describe(self, fault: &str) -> String {
        format!("the blocks of {self:?} {fault}")
    }
}

impl<'buf, T: Pod, M> Epoch<'_, 'buf, T, M> {
    /// Starts to copy the elements `from` of `data` to the elements `to` of `target`. The two sides
    /// have as many elements, in any shapes. By one `MPI_Put`.
    #[inline(always)]
    pub fn put_strided(
        &self,
        target: usize,
        to: impl Into<Strided>,
        data: &'buf [T],
        from: impl Into<Strided>,
    ) -> Result<()> {
        let from = from.into();
        let (place, layout) = self.locate_strided(target, to.into(), from, data.len())?;
        let data = data.as_ptr().wrapping_add(from.start);
        // SAFETY: see `Epoch::new`; the layout lies in `data`, and has as many bytes as the place.
        unsafe { self.window.raw.put(self.permit, place, data.cast(), layout) }
    }

    /// Starts to copy the elements `from` of `target` to the elements `to` of `buffer`. The two
    /// sides have as many elements, in any shapes. By one `MPI_Get`.
    #[inline(always)]
    pub fn get_strided(
        &self,
        target: usize,
        from: impl Into<Strided>,
        buffer: &'buf mut [T],
        to: impl Into<Strided>,
    ) -> Result<()> {
        let to = to.into();
        let (place, layout) = self.locate_strided(target, from.into(), to, buffer.len())?;
        let buffer = buffer.as_mut_ptr().wrapping_add(to.start);
        // SAFETY: see `Epoch::new`; the layout lies in `buffer`, and has as many bytes as the place.
        unsafe { self.window.raw.get(self.permit, place, buffer.cast(), layout) }
    }

    /// Describes the elements `there` of `target`, and the elements `here` of `len` on this rank.
    #[inline(always)]
    fn locate_strided(
        &self,
        target: usize,
        there: Strided,
        here: Strided,
        len: usize,
    ) -> Result<(Place, Layout)> {
        let ((elements, span_there), (elements_here, span)) = (there.measure()?, here.measure()?);
        check_same_len(elements, elements_here)?;
        if span > len || here.start > len - span {
            return Err(Error::Invalid(here.describe("lie outside the elements on this rank")));
        }
        count(elements * size_of::<T>())?;
        self.check_target(target)?;
        let displacement = self.window.raw.check_bounds(target, there.start, span_there)?;
        self.prepare_transfer(target)?;
        let place = Place::new(target, displacement, self.layout(there, span_there == elements)?);
        Ok((place, self.layout(here, span == elements)?))
    }

    /// Describes blocks in words as wide as `T` allows, which MPICH moves faster than bytes.
    #[inline(always)]
    fn layout(&self, side: Strided, is_contiguous: bool) -> Result<Layout> {
        let (width, word) = match align_of::<T>() {
            1 => (1, ffi::RSMPI_UINT8_T),
            2 => (2, ffi::RSMPI_UINT16_T),
            4 => (4, ffi::RSMPI_UINT32_T),
            _ => (8, ffi::RSMPI_UINT64_T),
        };
        let words = size_of::<T>() / width;
        if is_contiguous {
            return Ok(Layout {
                count: count(side.blocks * side.block_len * words)?,
                datatype: word,
            });
        }
        let shape = [side.blocks, side.block_len * words, side.stride * size_of::<T>()];
        Ok(Layout {
            count: 1,
            datatype: self.datatypes.borrow_mut().vector(self.permit, shape, word)?,
        })
    }
}

impl<T: Pod, M: Active> Epoch<'_, '_, T, M> {
    /// Like [`put_strided`](Self::put_strided) from this rank's own part, with no copy in between.
    /// This is how a halo goes from one grid to the next. If `target` is this rank, the two sides
    /// may have no element in common.
    #[inline(always)]
    pub fn put_local(
        &self,
        target: usize,
        to: impl Into<Strided>,
        from: impl Into<Strided>,
    ) -> Result<()> {
        let (own, to, from) = (self.window.raw.own(), to.into(), from.into());
        let (place, layout) = self.locate_strided(target, to, from, own.len())?;
        if target == self.window.rank && to.meets(from) {
            return Err(Error::Invalid(to.describe("overlap those that they are copied from")));
        }
        let data = own.cast::<T>().wrapping_add(from.start);
        // SAFETY: see `Epoch::new`; the layout lies in the window, to which there is no reference
        // in an active epoch, and has as many bytes as the place.
        unsafe { self.window.raw.put(self.permit, place, data.cast(), layout) }
    }
}
