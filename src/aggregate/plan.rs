//! Whether a call needs an exchange, and what each of its rounds covers.
//!
//! A *piece* is one rank's bytes in one domain. That rank and the domain's owner both work it out
//! for themselves, and all ranks order pieces alike: by row, lane and rank. A rank's round is as many
//! of its next pieces as fit its buffers. Ranks need not cut their rounds at the same places, and so
//! need no agreement between rounds: the first piece that has not moved yet is always in the current
//! round of both its ends.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Comm;

use super::domains::Domains;
use super::listed::Listed;
use super::tuning::LARGEST_ROUND;
use super::{COARSE, Channel, TwoPhase};
use crate::Result;
use crate::context::server::LeasedTag;
use crate::context::{Call, Team};

use crate::layout::{Shown, View};
use crate::store::{Holes, Store};

/// What a rank brings to a call.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Extents {
    positions: [u64; 2],
    span: [u64; 2],
    grain: u64,
    tag: u64,
}

/// One call under the ranks' views, as one rank sees it.
pub enum Plan<'c> {
    Derived(Derived<'c>),
    Listed(Listed<'c, Shown<'c>>),
}

impl Plan<'_> {
    /// Writes the bytes that `memory` shows of `data`. Collective, but each rank has its own result.
    pub fn write(self, team: &mut Team, file: &Store, data: &[u8], memory: &View) -> Result<()> {
        match self {
            Self::Derived(plan) => plan.write(file, data, memory),
            Self::Listed(plan) => plan.write(team, file, data, memory),
        }
    }

    /// Fills the bytes that `memory` shows of `buffer`, all of which the file has. Likewise.
    pub fn read(
        self,
        team: &mut Team,
        file: &Store,
        buffer: &mut [u8],
        memory: &View,
    ) -> Result<()> {
        match self {
            Self::Derived(plan) => plan.read(file, buffer, memory),
            Self::Listed(plan) => plan.read(team, file, buffer, memory),
        }
    }
}

/// A call whose aggregators know all views.
pub struct Derived<'c> {
    pub(super) channel: &'c mut Channel,
    pub(super) schedule: Schedule<'c>,
    pub(super) comm: Arc<Comm>,
    pub(super) tag: u16,
    pub(super) holes: Holes,
}

/// The rounds of a call that this rank has not yet begun.
pub(super) struct Schedule<'c> {
    domains: &'c Domains,
    rank: usize,
    view: &'c View,
    views: &'c [View],
    whole_file: View,
    /// Each rank's.
    positions: Vec<Range<u64>>,
    /// The pieces that are left of one row.
    pieces: VecDeque<Piece>,
    next_row: u64,
}

#[derive(Debug)]
pub(super) struct Piece {
    lane: usize,
    pub rank: usize,
    pub owner: usize,
    /// Under the view of `rank`.
    pub positions: Range<u64>,
    /// On its owner, the offsets that all pieces of its domain span.
    span: Range<u64>,
}

impl Piece {
    pub fn len(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }
}

/// One round, as one rank sees it.
#[derive(Debug, Default)]
pub(super) struct Round {
    /// This rank's bytes and those in its domain, in order. No two have the same ends.
    pub pieces: Vec<Piece>,
    /// The offsets that this rank's domain spans, if the round has a piece of it.
    pub span: Option<Range<u64>>,
    /// Whether the next round goes on with that domain.
    pub is_continued: bool,
}

impl TwoPhase {
    /// Plans a call for this rank's `positions`, or gives `None` on all ranks if each had better
    /// do its own I/O. Collective.
    pub fn plan<'c>(
        &'c mut self,
        (team, call): (&mut Team, Call),
        tag: &LeasedTag,
        (view, is_atomic): (&'c View, bool),
        positions: Range<u64>,
    ) -> Result<Option<Plan<'c>>> {
        let span = view.span(&positions);
        let is_one_run = span.end - span.start == positions.end - positions.start;
        let grain = if is_one_run { u64::MAX } else { view.grain() };
        let own = Extents {
            positions: [positions.start, positions.end],
            span: [span.start, span.end],
            grain,
            tag: tag.tag().into(),
        };
        let all = team.all_gather(call, own)?;
        let finest = all.iter().map(|it| it.grain).min().unwrap_or(u64::MAX);
        let interleaves = (self.tuning.aggregators.is_some() || finest < COARSE)
            && interleave(all.iter().map(|it| it.span).collect());
        // Only a domain's owner knows that no other rank writes into its holes.
        let fills_holes = call == Call::WriteAtAll && self.tuning.holes.are_filled_at(finest);
        if !interleaves && !fills_holes {
            return Ok(None);
        }
        if !self.share_view(team, call, view)? {
            let mut plan = self.listed((team, call), tag, Shown { view, positions })?;
            // Overlapping bytes would be mixed, so the ranks take range locks in turn.
            if is_atomic && call == Call::WriteAtAll {
                let overlaps = plan.find_overlap(team)?.is_some();
                if team.count(call, overlaps)? > 0 {
                    return Ok(None);
                }
            }
            return Ok(Some(Plan::Listed(plan)));
        }
        let channel = self.take_channel(team, call)?;
        let schedule = Schedule {
            domains: &self.domains,
            rank: team.rank(),
            view,
            views: &self.views,
            whole_file: View::default(),
            positions: all.iter().map(|it| it.positions[0]..it.positions[1]).collect(),
            pieces: VecDeque::new(),
            next_row: 0,
        };
        Ok(Some(Plan::Derived(Derived {
            channel: self.channel.insert(channel),
            schedule,
            comm: Arc::clone(team.comm()),
            tag: all[0].tag as u16,
            holes: self.tuning.holes,
        })))
    }
}

fn interleave(mut spans: Vec<[u64; 2]>) -> bool {
    spans.retain(|[start, end]| start < end);
    spans.sort_unstable();
    spans.windows(2).any(|pair| pair[1][0] < pair[0][1])
}

impl Schedule<'_> {
    /// Where this rank's data starts under its view.
    pub fn start(&self) -> u64 {
        self.positions[self.rank].start
    }

    /// The view of this rank, or on an aggregator of any.
    pub fn view_of(&self, rank: usize) -> &View {
        if rank == self.rank { self.view } else { self.views.get(rank).unwrap_or(&self.whole_file) }
    }

    /// The next round, in which this rank's bytes for the ranks that it `copies_for` take no more
    /// room than a domain.
    pub fn next_round(&mut self, copies_for: impl Fn(usize) -> bool) -> Option<Round> {
        self.refill();
        let count = Some(self.fitting(copies_for)).filter(|&count| count > 0)?;
        let pieces: Vec<_> = self.pieces.drain(..count).collect();
        let span = pieces.iter().find(|it| it.owner == self.rank).map(|it| it.span.clone());
        let is_continued = self.pieces.front().is_some_and(|it| Some(&it.span) == span.as_ref());
        Some(Round { pieces, span, is_continued })
    }

    /// How many of the next pieces one round can take: at least one, if there is any.
    fn fitting(&self, copies_for: impl Fn(usize) -> bool) -> usize {
        let (mut owners, mut own_domain, mut first_position) = (HashSet::new(), None, None);
        let (mut copied, mut theirs) = (0, 0);
        let fits = |piece: &&Piece| {
            if piece.rank == self.rank {
                copied += if copies_for(piece.owner) { piece.len() } else { 0 };
                let first = *first_position.get_or_insert(piece.positions.start);
                if !owners.insert(piece.owner) || piece.positions.end - first > LARGEST_ROUND as u64
                {
                    return false;
                }
            } else {
                theirs += piece.len();
            }
            (piece.owner != self.rank
                || *own_domain.get_or_insert(piece.span.start) == piece.span.start)
                && copied.max(theirs) <= self.domains.len as usize
        };
        self.pieces.iter().take_while(fits).count()
    }

    /// Moves on to the next row in which this rank has a piece, once none is left.
    fn refill(&mut self) {
        while self.pieces.is_empty() {
            let skip = |(lane, rank): (usize, usize)| {
                self.domains.skip(self.next_row, lane, self.view_of(rank), &self.positions[rank])
            };
            let Some(row) = self.lanes_and_ranks().filter_map(skip).min() else { return };

            let piece = |(lane, rank): (usize, usize)| {
                let offsets = self.domains.offsets(row, lane);
                let positions = self.view_of(rank).clip(&self.positions[rank], &offsets);
                let owner = self.domains.owners.ranks()[lane];
                let span = self.view_of(rank).span(&positions);
                (!positions.is_empty()).then_some(Piece { lane, rank, owner, positions, span })
            };
            let mut pieces: Vec<_> = self.lanes_and_ranks().filter_map(piece).collect();

            for domain in pieces.chunk_by_mut(|a, b| a.lane == b.lane) {
                let hull = |all: Range<u64>, it: &Piece| {
                    all.start.min(it.span.start)..all.end.max(it.span.end)
                };
                let span = domain.iter().fold(domain[0].span.clone(), hull);
                domain.iter_mut().for_each(|piece| piece.span = span.clone());
            }
            (self.pieces, self.next_row) = (pieces.into(), row + 1);
        }
    }

    /// This rank in every lane, and all ranks in its own lanes.
    fn lanes_and_ranks(&self) -> impl Iterator<Item = (usize, usize)> {
        self.domains.owners.ranks().iter().enumerate().flat_map(|(lane, &owner)| {
            let ranks =
                if owner == self.rank { 0..self.positions.len() } else { self.rank..self.rank + 1 };
            ranks.map(move |rank| (lane, rank))
        })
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
