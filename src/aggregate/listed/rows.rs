//! Which domain each aggregator deals with next, and how much each rank may send it in a round.

use std::ops::Range;

use super::parcel::{LEAST_ROOM, Payload};
use crate::Result;
use crate::aggregate::domains::Domains;
use crate::context::{Call, Team};
use crate::layout::{Cursor, List};

/// The rows of a call that have not begun.
pub struct Rows<'c, L> {
    domains: &'c Domains,
    aggregators: &'c [usize],
    list: &'c L,
    /// Of all ranks' bytes.
    span: Range<u64>,
    payload: Payload,
    /// For each lane, an offset in the next domain in which this rank has bytes.
    heads: Vec<Option<u64>>,
}

/// The next domain of each aggregator that has one left, as one rank sees them.
pub struct Row {
    /// One for each other rank's domain, until all its bytes are sent. At first some may be empty.
    pub pieces: Vec<Piece>,
    /// This rank's domain, until it has taken that up.
    pub own: Option<Own>,
    /// The ranks from which this one is yet to hear, in ascending order.
    pub senders: Vec<usize>,
    /// Whether it has had no round yet.
    pub is_new: bool,
}

impl Row {
    /// Whether it has another round for this rank.
    pub fn has_round(&self) -> bool {
        self.is_new || !self.pieces.is_empty() || !self.senders.is_empty()
    }
}

/// This rank's bytes in another's domain.
pub struct Piece {
    pub owner: usize,
    pub cursor: Option<Cursor>,
    /// For each of its parcels, with the reply.
    pub room: usize,
}

pub struct Own {
    pub span: Range<u64>,
    /// This rank's bytes there.
    pub cursor: Option<Cursor>,
    /// How many all ranks have there.
    pub extents: u64,
}

impl<'c, L: List> Rows<'c, L> {
    pub fn new(
        (domains, aggregators): (&'c Domains, &'c [usize]),
        list: &'c L,
        span: Range<u64>,
        payload: Payload,
    ) -> Self {
        let lanes = 0..domains.owners.ranks().len();
        let heads = lanes.map(|lane| domains.next_in(lane, 0, list)).collect();
        Self { domains, aggregators, list, span, payload, heads }
    }

    /// Collective.
    pub fn next(&mut self, team: &mut Team, call: Call) -> Result<Option<Row>> {
        let (rank, domains) = (team.rank(), self.agree_on_domains(team, call)?);
        if domains.is_empty() {
            return Ok(None);
        }
        // For each domain, the extents there and the room that those of other ranks take.
        let mut loads = vec![[0; 2]; domains.len()];
        let mut cursors = vec![None; domains.len()];
        for (at, (lane, span)) in domains.iter().enumerate() {
            if self.heads[*lane].is_some_and(|head| head < span.end) {
                let (cursor, amount) = self.list.within(span.clone());
                let is_sent = self.domains.owners.ranks()[*lane] != rank;
                loads[at] = [amount.extents, self.payload.room_for(amount) * u64::from(is_sent)];
                cursors[at] = Some(cursor);
                self.heads[*lane] = self.domains.next_in(*lane, span.end, self.list);
            }
        }
        let totals = team.sum(call, loads.as_flattened())?;
        let own_total: u64 = loads.iter().map(|[_, room]| room).sum();

        let mut row = Row { pieces: Vec::new(), own: None, senders: Vec::new(), is_new: true };
        for (at, ((lane, span), cursor)) in domains.into_iter().zip(cursors).enumerate() {
            let (owner, capacity) = (self.domains.owners.ranks()[lane], self.domains.len);
            if owner == rank {
                row.own = Some(Own { span, cursor, extents: totals[2 * at] });
                row.senders = (0..team.size()).filter(|&sender| sender != rank).collect();
                continue;
            }
            // Quota = buffer × piece / max(send total, receive total).
            let busier = totals[2 * at + 1].max(own_total).max(capacity);
            let share = u128::from(loads[at][1]) * u128::from(capacity) / u128::from(busier);
            row.pieces.push(Piece { owner, cursor, room: share as usize + LEAST_ROOM });
        }
        Ok(Some(row))
    }

    /// The lane and offsets of the first domain with any rank's bytes, for each aggregator that has
    /// one. So empty stretches of the file cost nothing. Collective.
    fn agree_on_domains(&self, team: &mut Team, call: Call) -> Result<Vec<(usize, Range<u64>)>> {
        // The least offset has the largest complement, and none has 0.
        let mut firsts = vec![0; self.aggregators.len()];
        for (owner, head) in self.domains.owners.ranks().iter().zip(&self.heads) {
            let first = &mut firsts[self.aggregators.partition_point(|other| other < owner)];
            *first = head.map_or(0, |head| !head).max(*first);
        }
        let domain = |first: u64| {
            let (lane, offsets) = self.domains.at(!first);
            (lane, offsets.start.max(self.span.start)..offsets.end.min(self.span.end))
        };
        Ok(team.max(call, &firsts)?.into_iter().filter(|&first| first != 0).map(domain).collect())
    }
}
