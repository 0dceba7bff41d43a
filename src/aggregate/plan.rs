//! What each round of an exchange covers.
//!
//! A *piece* is one rank's bytes in one domain. That rank and the domain's owner both work it out
//! for themselves, and all ranks order pieces alike: by row, lane and rank. A rank's round is as many
//! of its next pieces as fit its buffers. Ranks need not cut their rounds at the same places, and so
//! need no agreement between rounds: the first piece that has not moved yet is always in the current
//! round of both its ends.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use super::domains::Domains;
use super::listed::Listed;
use super::tuning::LARGEST_ROUND;
use super::{Link, Survey, TwoPhase};
use crate::Result;

use crate::context::{Call, Team};

use crate::layout::{Shown, View};
use crate::store::{Holes, Store};

/// One call under the ranks' views, as one rank sees it.
pub struct Plan<'c> {
    kind: Kind<'c>,
    fills_holes: Option<bool>,
}

enum Kind<'c> {
    Derived(Derived<'c>),
    Listed(Listed<'c, Shown<'c>>),
}

impl Plan<'_> {
    /// Whether a write is to fill holes, unless that depends on other openings.
    pub fn fills_holes(&self) -> Option<bool> {
        self.fills_holes
    }

    /// Writes the bytes that `memory` shows of `data`. Collective, but each rank has its own result.
    pub fn write(
        self,
        team: &mut Team,
        file: (&Store, Holes),
        data: &[u8],
        memory: &View,
    ) -> Result<()> {
        match self.kind {
            Kind::Derived(plan) => plan.write(file, data, memory),
            Kind::Listed(plan) => plan.write(team, file, data, memory),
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
        match self.kind {
            Kind::Derived(plan) => plan.read(file, buffer, memory),
            Kind::Listed(plan) => plan.read(team, file, buffer, memory),
        }
    }
}

/// A call whose aggregators know all views.
pub struct Derived<'c> {
    pub(super) link: Link<'c>,
    pub(super) schedule: Schedule<'c>,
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
        survey: &Survey,
        (view, is_atomic): (&'c View, bool),
        positions: Range<u64>,
    ) -> Result<Option<Plan<'c>>> {
        let tag = survey.tag();
        let fills_holes = if survey.has_holes() { self.tuning.fills_holes } else { Some(false) };
        let Some(all) = self.share_view((team, call), tag, view, &positions)? else {
            let mut plan =
                self.listed_within((team, call), (tag, survey.span()), Shown { view, positions })?;
            // Overlapping bytes would be mixed, so the ranks take range locks in turn.
            if is_atomic && call == Call::WriteAtAll {
                let overlaps = plan.find_overlap(team)?.is_some();
                if team.count(call, overlaps)? > 0 {
                    return Ok(None);
                }
            }
            return Ok(Some(Plan { kind: Kind::Listed(plan), fills_holes }));
        };
        let channel = self.take_channel(team, call)?;
        let schedule = Schedule {
            domains: &self.domains,
            rank: team.rank(),
            view,
            views: &self.views,
            whole_file: View::default(),
            positions: all,
            pieces: VecDeque::new(),
            next_row: 0,
        };
        let link = self.channel.insert(channel).link(team, tag);
        Ok(Some(Plan { kind: Kind::Derived(Derived { link, schedule }), fills_holes }))
    }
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
