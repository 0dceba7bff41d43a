//! Where the bytes of an MPI datatype lie.
//!
//! Like a [`View`], a map is a list of blocks inside nested loops. Unlike one, it may go backwards,
//! and may name a byte twice.

use std::ops::{ControlFlow, Range};

use super::{MAX_OFFSET, View};

/// Loops are unrolled where unlike parts are joined, into this many blocks beyond one for each part.
const MOST_UNROLLED: u64 = 1 << 24;

/// The bytes of one item, in the order in which they are packed. A call that makes one gives `None`
/// if an offset would overflow, or if there would be too many blocks to list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TypeMap {
    /// Where the first byte is, from which the blocks count.
    first: i64,
    /// None is empty, and none ends where the next starts.
    blocks: Vec<Block>,
    /// From the innermost out.
    loops: Vec<Loop>,
    size: u64,
    /// From the lowest byte to past the highest, counted from `first`.
    bounds: Range<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Block {
    offset: i64,
    len: u64,
    /// The lengths of the blocks before it.
    before: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Loop {
    count: u64,
    stride: i64,
    /// The bytes of one repetition.
    size: u64,
}

/// `count` items of a map, `extent` bytes apart, from `offset` on.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the sentence above names them all")]
pub struct Part<'m> {
    pub map: &'m TypeMap,
    pub extent: i64,
    pub count: u64,
    pub offset: i64,
}

/// Of the `size` indices of an array's dimension, a `block` in each `period`, from `first` on.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the sentence above names them all")]
pub struct Axis {
    pub size: u64,
    pub first: u64,
    pub block: u64,
    pub period: u64,
}

impl TypeMap {
    /// `len` bytes from 0.
    pub fn bytes(len: u32) -> Self {
        let block = (len > 0).then_some(Block { offset: 0, len: len.into(), before: 0 });
        let (blocks, size, bounds) = (Vec::from_iter(block), len.into(), 0..len.into());
        Self { blocks, size, bounds, ..Self::default() }
    }

    /// How many bytes it has.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Where its bytes start, if they are one run.
    #[inline]
    pub fn as_run(&self) -> Option<i64> {
        (self.blocks.len() <= 1 && self.loops.is_empty()).then_some(self.first)
    }

    /// From its lowest byte to past its highest.
    pub fn bounds(&self) -> Range<i64> {
        self.first + self.bounds.start..self.first + self.bounds.end
    }

    /// The same, `by` bytes further on.
    pub fn shifted(self, by: i64) -> Option<Self> {
        Self { first: self.first.checked_add(by)?, ..self }.checked()
    }

    /// `count` of these, `stride` bytes apart.
    pub fn repeated(mut self, count: u64, stride: i64) -> Option<Self> {
        if count == 0 || self.size == 0 {
            return Some(Self::default());
        }
        let (size, reach) = (self.size, stride.checked_mul((count - 1).try_into().ok()?)?);
        self.size = size.checked_mul(count)?;
        self.bounds = self.bounds.start.checked_add(reach.min(0))?
            ..self.bounds.end.checked_add(reach.max(0))?;
        let period = |inner: &Loop| i128::from(inner.stride) * i128::from(inner.count);
        match (&mut self.blocks[..], self.loops.last_mut()) {
            _ if count == 1 => {}
            ([only], None) if Ok(only.len) == stride.try_into() => only.len = self.size,
            (_, Some(inner)) if period(inner) == stride.into() => inner.count *= count,
            _ => self.loops.push(Loop { count, stride, size }),
        }
        self.checked()
    }

    /// The parts, one after another. Like ones at even distances stay a loop.
    pub fn join<'m>(parts: impl Iterator<Item = Part<'m>> + Clone) -> Option<Self> {
        let parts = parts.filter(|part| part.count > 0 && part.map.size > 0);
        let Some(first) = parts.clone().next() else { return Some(Self::default()) };
        let stride =
            parts.clone().nth(1).map_or(Some(0), |it| it.offset.checked_sub(first.offset))?;
        let is_in_step = |(part, index): (Part<'_>, i128)| {
            i128::from(part.offset) == i128::from(first.offset) + index * i128::from(stride)
                && (part.count, part.extent) == (first.count, first.extent)
                && (std::ptr::eq(part.map, first.map) || part.map == first.map)
        };
        if parts.clone().zip(0..).all(is_in_step) {
            let one = first.map.clone().repeated(first.count, first.extent)?;
            return one.repeated(parts.count() as u64, stride)?.shifted(first.offset);
        }
        let mut unrolled = parts.clone().map(|it| it.map.runs(it.count, it.extent) - 1);
        if unrolled.try_fold(0, u64::checked_add)? > MOST_UNROLLED {
            return None;
        }
        let mut joined =
            Self { first: first.offset.checked_add(first.map.first)?, ..Self::default() };
        for Part { map, extent, count, offset } in parts {
            let positions = 0..map.size.checked_mul(count)?;
            map.reach(extent, &positions)?;
            let push = |at: i64, len| match joined.push(at, offset, len) {
                Some(()) => ControlFlow::Continue(()),
                None => ControlFlow::Break(()),
            };
            map.walk(extent, positions, push).continue_value()?;
        }
        joined.blocks.shrink_to_fit();
        joined.checked()
    }

    /// A part of an array of these, `stride` bytes apart. The axes start with the one that changes
    /// fastest.
    pub fn array(mut self, mut stride: i64, axes: impl IntoIterator<Item = Axis>) -> Option<Self> {
        for Axis { size, first, block, period } in axes {
            // There are whole blocks, and at the end perhaps a short one.
            let whole = size
                .checked_sub(first.checked_add(block)?)
                .map_or(Some(0), |room| room.checked_div(period)?.checked_add(1))?;
            let last = whole.checked_mul(period)?.checked_add(first)?;
            let bytes = |items: u64| stride.checked_mul(items.try_into().ok()?);
            let short = size.saturating_sub(last);
            // A subarray has no short block, and so needs no copy.
            let item = if short > 0 { self.clone() } else { Self::default() };
            self = self.repeated(block, stride)?.repeated(whole, bytes(period)?)?;
            if self.size > 0 {
                self = self.shifted(bytes(first)?)?;
            }
            if short > 0 {
                let blocks = Part { map: &self, extent: 0, count: 1, offset: 0 };
                let rest = Part { map: &item, extent: stride, count: short, offset: bytes(last)? };
                self = Self::join([blocks, rest].into_iter())?;
            }
            stride = bytes(size)?;
        }
        Some(self)
    }

    /// Whether each byte lies past the one before it.
    pub fn goes_forward(&self) -> bool {
        let follows =
            |pair: &[Block]| pair[0].offset.saturating_add_unsigned(pair[0].len) <= pair[1].offset;
        let repeat = |span: i64, level: &Loop| {
            (level.stride >= span).then(|| span + level.stride * (level.count - 1).cast_signed())
        };
        let span = self.blocks.last().map_or(0, |last| last.offset + last.len.cast_signed());
        self.blocks.windows(2).all(follows) && self.loops.iter().try_fold(span, repeat).is_some()
    }

    /// The view that has an item every `extent` bytes from `displacement`, if that only goes forward.
    pub fn to_view(&self, displacement: u64, extent: i64) -> Option<View> {
        if self.size == 0 {
            return Some(View::empty());
        }
        let start = displacement.checked_add_signed(self.first)?;
        let fits = start.checked_add_signed(self.bounds.end).is_some_and(|end| end <= MAX_OFFSET);
        let blocks = self.blocks.iter().map(|it| (it.offset.cast_unsigned(), it.len));
        let loops = self.loops.iter().map(|it| (it.count, it.stride.cast_unsigned()));
        (fits && self.goes_forward() && extent >= self.bounds.end)
            .then(|| View::nested(start, blocks, loops, extent.cast_unsigned()))
    }

    /// Offsets that have all bytes at `positions` of items that are `extent` apart, if none overflows.
    pub fn reach(&self, extent: i64, positions: &Range<u64>) -> Option<Range<i64>> {
        let item_at =
            |position: u64| extent.checked_mul(position.checked_div(self.size)?.try_into().ok()?);
        let ends = [item_at(positions.start)?, item_at(positions.end.checked_sub(1)?)?];
        let Range { start, end } = self.bounds();
        Some(start.checked_add(ends[0].min(ends[1]))?..end.checked_add(ends[0].max(ends[1]))?)
    }

    /// Gives `visit` the offset and the length of each run at `positions` of items that are `extent`
    /// apart. They must be within [reach](Self::reach).
    #[inline]
    pub fn walk<B>(
        &self,
        extent: i64,
        positions: Range<u64>,
        mut visit: impl FnMut(i64, u64) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        if positions.is_empty() {
            ControlFlow::Continue(())
        } else if self.runs(u64::MAX, extent) == 1 {
            visit(
                self.first.wrapping_add_unsigned(positions.start),
                positions.end - positions.start,
            )
        } else {
            let items = Loop { count: u64::MAX, stride: extent, size: self.size };
            self.walk_loop(items, &self.loops, self.first, positions, &mut visit)
        }
    }

    fn walk_loop<B>(
        &self,
        Loop { stride, size, .. }: Loop,
        inside: &[Loop],
        offset: i64,
        Range { start, end }: Range<u64>,
        visit: &mut impl FnMut(i64, u64) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut offset = offset.wrapping_add(stride.wrapping_mul((start / size).cast_signed()));
        let (mut skipped, mut left) = (start % size, end - start);
        while left > 0 {
            let len = left.min(size - skipped);
            match (inside.split_last(), &self.blocks[..]) {
                (Some((&level, inside)), _) => {
                    self.walk_loop(level, inside, offset, skipped..skipped + len, visit)?;
                }
                (None, [_]) => visit(offset.wrapping_add_unsigned(skipped), len)?,
                (None, blocks) => {
                    let begun = blocks.partition_point(|block| block.before <= skipped) - 1;
                    for block in blocks[begun..].iter().take_while(|it| it.before < skipped + len) {
                        let from = skipped.max(block.before);
                        let at = block.offset.wrapping_add_unsigned(from - block.before);
                        visit(
                            offset.wrapping_add(at),
                            (skipped + len).min(block.before + block.len) - from,
                        )?;
                    }
                }
            }
            (offset, skipped, left) = (offset.wrapping_add(stride), 0, left - len);
        }
        ControlFlow::Continue(())
    }

    /// How many runs `count` items have at most.
    #[inline]
    fn runs(&self, count: u64, extent: i64) -> u64 {
        if self.as_run().is_some() && Ok(self.size) == extent.try_into() {
            return 1;
        }
        let counts = self.loops.iter().map(|level| level.count).chain([count]);
        counts.fold(self.blocks.len() as u64, u64::saturating_mul)
    }

    /// Adds a block at the sum of two offsets to a map that has no loop.
    fn push(&mut self, at: i64, shift: i64, len: u64) -> Option<()> {
        let offset = at.checked_add(shift)?.checked_sub(self.first)?;
        let end = offset.checked_add_unsigned(len)?;
        match self.blocks.last_mut() {
            Some(last) if last.offset.wrapping_add_unsigned(last.len) == offset => last.len += len,
            _ => self.blocks.push(Block { offset, len, before: self.size }),
        }
        self.bounds = self.bounds.start.min(offset)..self.bounds.end.max(end);
        self.size = self.size.checked_add(len)?;
        Some(())
    }

    fn checked(self) -> Option<Self> {
        self.first.checked_add(self.bounds.start).and(self.first.checked_add(self.bounds.end))?;
        i64::try_from(self.size).is_ok().then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    /// A map, and the offset of each of its bytes.
    fn maps() -> impl Strategy<Value = (TypeMap, Vec<i64>)> {
        let leaf =
            (0..5u32).prop_map(|len| (TypeMap::bytes(len), Vec::from_iter(0..i64::from(len))));
        leaf.prop_recursive(3, 12, 3, |inner| {
            let part = (inner, prop_oneof![-9..40i64, Just(4)], 0..4u64, -20..200i64);
            prop::collection::vec(part, 1..4).prop_map(|parts| {
                let mut offsets = Vec::new();
                for ((_, bytes), extent, count, offset) in &parts {
                    let items = (0..*count).map(|index| offset + extent * index.cast_signed());
                    offsets.extend(items.flat_map(|item| bytes.iter().map(move |it| item + it)));
                }
                let parts = (parts.iter()).map(|&((ref map, _), extent, count, offset)| Part {
                    map,
                    extent,
                    count,
                    offset,
                });
                (TypeMap::join(parts).unwrap(), offsets)
            })
        })
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn walks_and_views_have_the_bytes_of_the_items(
            (map, bytes) in maps(), extent in -50..900i64, (skipped, cut) in (0..9usize, 0..9usize),
        ) {
            let all: Vec<_> = (0..3).flat_map(|item| bytes.iter().map(move |it| item * extent + it)).collect();
            let Some(expected) = all.get(skipped..all.len().saturating_sub(cut)) else { return Ok(()) };
            let (positions, mut walked) = (skipped as u64..(skipped + expected.len()) as u64, Vec::new());
            let _ = map.walk::<()>(extent, positions.clone(), |at, len| {
                walked.extend(at..at + len.cast_signed());
                ControlFlow::Continue(())
            });
            prop_assert_eq!(&walked, expected);
            prop_assert!(walked.iter().all(|it| map.reach(extent, &positions).unwrap().contains(it)));
            let view = map.to_view(100, extent).filter(|_| !all.is_empty());
            prop_assert_eq!(view.is_some(), !all.is_empty() && all.is_sorted_by(|a, b| a < b));
            let shown = view.map(|it| positions.map(|at| it.offset_of(at).cast_signed() - 100).collect());
            prop_assert!(shown.is_none_or(|shown: Vec<_>| shown == expected));
        }
    }

    #[test]
    fn what_is_regular_stays_short_and_what_is_too_long_is_refused() {
        let column = TypeMap::bytes(8).repeated(1 << 30, 64).unwrap();
        let part = |offset| Part { map: &column, extent: 0, count: 1, offset };
        let even = TypeMap::join([0, 1 << 40, 2 << 40].map(part).into_iter()).unwrap();
        assert_eq!((even.size(), even.blocks.len(), even.loops.len()), (3 << 33, 1, 2));
        assert_eq!(TypeMap::join([0, 1 << 40, 3 << 40].map(part).into_iter()), None);
        assert_eq!(column.repeated(1 << 30, 1 << 40), None);
    }
}
