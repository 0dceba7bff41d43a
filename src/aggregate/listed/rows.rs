//! Which domain each aggregator deals with next, and how much each rank may send it in a round.

use std::ops::Range;

use super::parcel::{LEAST_ROOM, Payload};
use crate::Result;
use crate::aggregate::domains::Domains;
use crate::context::{Call, Team};
use crate::layout::{Cursor, List};

/// A domain's lane, and its offsets within the call's span.
type LaneOffsets = (usize, Range<u64>);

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
    row: Row,
}

/// The next domain of each aggregator that has one left, as one rank sees them.
#[derive(Default)]
pub struct Row {
    /// The aggregators. The next two have an item for each.
    pub owners: Vec<usize>,
    /// What this rank has left to send there.
    pub cursors: Vec<Option<Cursor>>,
    /// For each of its parcels, with the reply; 0 once there is no more.
    pub rooms: Vec<usize>,
    /// This rank's domain, until it has taken that up.
    pub own: Option<Own>,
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
        Self { domains, aggregators, list, span, payload, heads, row: Row::default() }
    }

    /// The row of the next round, which is the last one again while any rank has more for it. Collective.
    pub fn next(&mut self, team: &mut Team, call: Call) -> Result<Option<&mut Row>> {
        for (room, cursor) in self.row.rooms.iter_mut().zip(&self.row.cursors) {
            *room *= usize::from(cursor.as_ref().is_some_and(|it| !it.is_at_end()));
        }
        let Some(domains) = self.agree_on_domains(team, call)? else {
            return Ok(Some(&mut self.row));
        };
        if domains.is_empty() {
            return Ok(None);
        }
        let rank = team.rank();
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

        self.row = Row::default();
        for (at, ((lane, span), mut cursor)) in domains.into_iter().zip(cursors).enumerate() {
            let (owner, capacity) = (self.domains.owners.ranks()[lane], self.domains.capacity());
            if owner == rank {
                self.row.own = Some(Own { span, cursor: cursor.take(), extents: totals[2 * at] });
            }
            // Quota = buffer × piece / max(send total, receive total).
            let busier = totals[2 * at + 1].max(own_total).max(capacity);
            let share = u128::from(loads[at][1]) * u128::from(capacity) / u128::from(busier);
            self.row.owners.push(owner);
            self.row.rooms.push(cursor.as_ref().map_or(0, |_| share as usize + LEAST_ROOM));
            self.row.cursors.push(cursor);
        }
        Ok(Some(&mut self.row))
    }

    /// The lane and offsets of the first domain with any rank's bytes, for each aggregator that has
    /// one. So empty stretches of the file cost nothing. Gives `None` if the last row goes on. Collective.
    fn agree_on_domains(&self, team: &mut Team, call: Call) -> Result<Option<Vec<LaneOffsets>>> {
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
        firsts.push(self.row.rooms.iter().any(|&room| room > 0).into());
        let mut firsts = team.max(call, &firsts)?;
        Ok((firsts.pop() == Some(0))
            .then(|| firsts.into_iter().filter(|&it| it != 0).map(domain).collect()))
    }
}
