//! What rank 0 needs to know of all ranks' parts in a collective transfer, in a fixed size.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice};

use crate::protocol::words::WORD;

/// Rank 0 makes no more system calls than this for the others.
pub const MOST_RUNS: usize = 8;

const WORDS: usize = size_of::<Survey>() / WORD;

/// Of one rank, or of several together.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Survey {
    /// They cover all from each rank's first byte to its last, and where they are too few, some gaps too.
    /// They ascend, and the unused ones at the end are empty.
    pub spans: [[u64; 2]; MOST_RUNS],
    /// Whether two ranks' spans overlap, or may.
    pub interleaves: u64,
    len: u64,
    /// The shortest mean block of a rank that has gaps, and how many blocks those ranks have.
    pub grain: u64,
    pub blocks: u64,
    /// That of the lowest rank.
    tag: u64,
    pub has_changed: u64,
    /// Whether rank 0 may move the bytes. Those of a write then follow, in `room` bytes at most.
    pub may_carry: u64,
    pub room: u64,
}

impl Survey {
    /// For a rank that has `len` bytes within `span`, under a view of this `grain`.
    pub fn of(span: Range<u64>, len: u64, grain: u64, tag: u16) -> Self {
        let grain = if span.end - span.start == len { u64::MAX } else { grain };
        let mut survey =
            Self { len, grain, blocks: len / grain.max(1), tag: tag.into(), ..Self::default() };
        survey.spans[0] = if span.is_empty() { [0; 2] } else { [span.start, span.end] };
        survey
    }

    /// The one at the start of `words`, and the rest.
    pub fn split(words: &[u64]) -> (Self, &[u64]) {
        (cast_slice(&words[..WORDS])[0], &words[WORDS..])
    }

    pub fn tag(&self) -> u16 {
        self.tag as u16
    }

    /// Whether some byte in the spans is no rank's.
    pub fn has_holes(&self) -> bool {
        self.len < self.covered()
    }

    /// From the first of all ranks' bytes to the last.
    pub fn span(&self) -> Range<u64> {
        self.spans[0][0]..self.spans.iter().map(|span| span[1]).max().unwrap_or(0)
    }

    fn covered(&self) -> u64 {
        self.spans.iter().map(|[start, end]| end - start).sum()
    }

    fn add(&mut self, other: &Self) {
        let mut runs = join(self.spans.into_iter().chain(other.spans), 0);
        let covered: u64 = runs.iter().map(|run| run.end - run.start).sum();
        self.interleaves |=
            other.interleaves | u64::from(covered < self.covered() + other.covered());
        while runs.len() > MOST_RUNS {
            let nearest =
                (1..runs.len()).min_by_key(|&it| runs[it].start - runs[it - 1].end).unwrap_or(1);
            runs[nearest - 1].end = runs.remove(nearest).end;
        }
        self.spans =
            std::array::from_fn(|index| runs.get(index).map_or([0; 2], |it| [it.start, it.end]));
        self.len = self.len.saturating_add(other.len);
        self.blocks = self.blocks.saturating_add(other.blocks);
        self.grain = self.grain.min(other.grain);
        self.has_changed |= other.has_changed;
        self.may_carry &= other.may_carry;
    }
}

/// Adds a child's survey and bytes to its parent's.
pub fn merge(words: &mut Vec<u64>, theirs: &[u64]) {
    let ((mut survey, own), (other, parts)) = (Survey::split(words), Survey::split(theirs));
    survey.add(&other);
    survey.may_carry &= u64::from(((own.len() + parts.len()) * WORD) as u64 <= survey.room);
    words[..WORDS].copy_from_slice(cast_slice(&[survey]));
    if survey.may_carry != 0 { words.extend_from_slice(parts) } else { words.truncate(WORDS) }
}

/// The ascending runs that cover `blocks`, and the holes of up to `widest` bytes between them.
pub fn join(blocks: impl Iterator<Item = [u64; 2]>, widest: u64) -> Vec<Range<u64>> {
    let mut runs: Vec<_> =
        blocks.map(|[start, end]| start..end).filter(|it| !it.is_empty()).collect();
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let joins = next.start <= run.end + widest;
        run.end = if joins { run.end.max(next.end) } else { run.end };
        joins
    });
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_join_where_they_touch_or_their_hole_is_narrow() {
        let blocks = [[30, 40], [10, 20], [0, 10], [25, 25], [32, 35], [43, 50]];
        assert_eq!(join(blocks.into_iter(), 0), [0..20, 30..40, 43..50]);
        assert_eq!(join(blocks.into_iter(), 3), [0..20, 30..50]);
    }

    #[test]
    fn any_number_of_ranks_fit_one_survey_that_covers_them() {
        let survey = |spans: &[Range<u64>]| {
            let own = |span: &Range<u64>| Survey::of(span.clone(), span.end - span.start, 1, 0);
            let mut words = cast_slice(&[own(&spans[0])]).to_vec();
            spans[1..].iter().for_each(|span| merge(&mut words, cast_slice(&[own(span)])));
            assert_eq!(words.len(), WORDS);
            let all = Survey::split(&words).0;
            let covers = |it: &Range<u64>| {
                all.spans.iter().any(|&[start, end]| start <= it.start && it.end <= end)
            };
            assert!(spans.iter().all(covers));
            (all.span(), all.interleaves, all.has_holes())
        };
        let ranks = |stride: u64, len| {
            Vec::from_iter((1..=100).map(|rank| rank * stride..rank * stride + len))
        };
        assert_eq!(survey(&ranks(10, 10)), (10..1010, 0, false));
        assert_eq!(survey(&ranks(10, 11)), (10..1011, 1, false));
        assert_eq!(survey(&ranks(10, 9)), (10..1009, 0, true));
        assert_eq!(survey(&ranks(10, 9)[..MOST_RUNS]), (10..89, 0, false));
    }
}
