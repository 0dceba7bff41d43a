//! Whether a call needs an exchange, and what each of its rounds covers.
//!
//! A round lies within one *row* of realms, one for each aggregator. It starts at the lowest byte
//! that any rank still has, so empty stretches cost nothing. It ends with the row, or sooner if a
//! rank's buffer would overflow, which takes overlapping or packed data.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::{Comm, Pattern};

use super::{COARSE, Exchange, LARGEST_ROUND, TwoPhase};
use crate::pointer::MAX_OFFSET;
use crate::{Result, View};

/// What a rank brings to a call.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    positions: [u64; 2],
    span: [u64; 2],
    grain: u64,
}

/// One call, as one rank sees it.
pub struct Plan<'c> {
    pub(super) two_phase: &'c TwoPhase,
    pub(super) comm: &'c Comm,
    pub(super) view: &'c View,
    pub(super) positions: Range<u64>,
    whole_file: View,
    requests: Vec<Request>,
}

/// One round, as one rank sees it. Both lists have a range of positions for each rank.
pub(super) struct Round {
    pub offsets: Range<u64>,
    pub pattern: Pattern,
    /// This rank's bytes in each rank's realm.
    pub mine: Vec<Range<u64>>,
    /// Each rank's bytes in this rank's realm.
    pub theirs: Vec<Range<u64>>,
}

impl TwoPhase {
    /// Plans a call for this rank's `positions`, or gives `None` on all ranks if each had better
    /// do its own I/O. Collective.
    pub fn plan<'c>(
        &'c self,
        comm: &'c Comm,
        view: &'c View,
        positions: Range<u64>,
    ) -> Result<Option<Plan<'c>>> {
        let span = view.span(&positions);
        let is_one_run = span.end - span.start == positions.end - positions.start;
        let grain = if is_one_run { u64::MAX } else { view.grain() };
        let own = Request {
            positions: [positions.start, positions.end],
            span: [span.start, span.end],
            grain,
        };
        let requests = comm.all_gather(own)?;
        let is_fine =
            self.exchanges_coarse_blocks || requests.iter().any(|request| request.grain < COARSE);
        let is_needed =
            is_fine && interleave(requests.iter().map(|request| request.span).collect());
        Ok(is_needed.then(|| Plan {
            two_phase: self,
            comm,
            view,
            positions,
            whole_file: View::default(),
            requests,
        }))
    }
}

fn interleave(mut spans: Vec<[u64; 2]>) -> bool {
    spans.retain(|[start, end]| start < end);
    spans.sort_unstable();
    spans.windows(2).any(|pair| pair[1][0] < pair[0][1])
}

impl Plan<'_> {
    /// The round that follows offset `done`, or `None` on all ranks once the data is through or a
    /// rank has failed. Collective.
    pub(super) fn next_round(
        &self,
        done: u64,
        has_failed: bool,
        packs: bool,
    ) -> Result<Option<Round>> {
        let rest = self.view.clip(&self.positions, &(done..MAX_OFFSET));
        let next = if rest.is_empty() { MAX_OFFSET } else { self.view.offset_of(rest.start) };
        let all = self.comm.all_gather([next, has_failed.into()])?;
        let start = all.iter().map(|[next, _]| *next).min().unwrap_or(MAX_OFFSET);
        if start == MAX_OFFSET || all.iter().any(|[_, has_failed]| *has_failed != 0) {
            return Ok(None);
        }

        let TwoPhase { realm, ref aggregators, .. } = *self.two_phase;
        let row = realm * aggregators.len() as u64;
        let total =
            |parts: &[Range<u64>]| parts.iter().map(|part| part.end - part.start).sum::<u64>();
        let most_mine = if packs { realm } else { LARGEST_ROUND as u64 };
        let mut round = self.round(start..(start - start % row + row).min(MAX_OFFSET));
        while (total(&round.mine) > most_mine || total(&round.theirs) > realm)
            && round.offsets.end - start > 1
        {
            round = self.round(start..start.midpoint(round.offsets.end));
        }
        let talks =
            |&(rank, part): &(usize, &Range<u64>)| rank != self.comm.rank() && !part.is_empty();
        let all = self.comm.all_gather([
            round.offsets.end,
            round.mine.iter().enumerate().filter(talks).count() as u64,
        ])?;
        let end = all.iter().map(|[end, _]| *end).min().unwrap_or(round.offsets.end);
        if end < round.offsets.end {
            round = self.round(start..end);
        }
        let (talking, ranks) = (all.iter().map(|[_, talks]| talks).sum::<u64>(), all.len() as u64);
        let is_dense = 2 * talking > ranks * (ranks - 1);
        if self.two_phase.exchange == Exchange::AllToAll
            || self.two_phase.exchange == Exchange::Auto && is_dense
        {
            round.pattern = Pattern::AllToAll;
        }
        Ok(Some(round))
    }

    /// On an aggregator, the view of `rank`.
    pub(super) fn view_of(&self, rank: usize) -> &View {
        self.two_phase.views.get(rank).unwrap_or(&self.whole_file)
    }

    /// The offsets that the round's data spans in this rank's realm.
    pub(super) fn span(&self, round: &Round) -> Range<u64> {
        let spans =
            round.theirs.iter().enumerate().map(|(rank, part)| self.view_of(rank).span(part));
        let hull = spans
            .filter(|span| !span.is_empty())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        hull.unwrap_or(0..0)
    }

    fn round(&self, offsets: Range<u64>) -> Round {
        let TwoPhase { realm, ref aggregators, tag, .. } = *self.two_phase;
        let row_start = offsets.start - offsets.start % (realm * aggregators.len() as u64);
        let (mut mine, mut theirs) = (vec![0..0; self.comm.size()], vec![0..0; self.comm.size()]);
        for (index, &aggregator) in (0..).zip(aggregators) {
            let edge = |index: u64| (row_start + index * realm).clamp(offsets.start, offsets.end);
            let owned = edge(index)..edge(index + 1);
            mine[aggregator] = self.view.clip(&self.positions, &owned);
            if aggregator == self.comm.rank() {
                for (rank, Request { positions: [start, end], .. }) in
                    self.requests.iter().enumerate()
                {
                    theirs[rank] = self.view_of(rank).clip(&(*start..*end), &owned);
                }
            }
        }
        Round { offsets, pattern: Pattern::PointToPoint(tag), mine, theirs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_interleave_only_if_they_share_a_byte() {
        assert!(!interleave(vec![[10, 20], [0, 10], [0, 0], [15, 15]]));
        assert!(interleave(vec![[10, 20], [0, 11]]));
        assert!(interleave(vec![[50, 60], [0, 100], [200, 300]]));
    }
}
