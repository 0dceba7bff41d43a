//! Moving the bytes of a write-out. In each *pass* an aggregator takes at most one run: it receives
//! every rank's lengths and records, joined by node, interleaves them, and makes one write.

use std::iter;
use std::ops::Range;

use bytemuck::{cast_slice, pod_read_unaligned};
use sharedfp_rma::Tag;

use super::plan::{Len, Plan};
use crate::Result;
use crate::aggregate::{Channel, Pool};
use crate::context::{Call, Contribution, Team};
use crate::error::add_failure;
use crate::protocol::router::Router;
use crate::stage::Downstream;
use crate::tunables::ORDERED_PIECE;

pub const CALL: Call = Call::WriteSteps;

/// An aggregator's buffers. It keeps them, since fresh pages cost more than the copies.
#[derive(Default)]
pub struct Scratch {
    router: Router,
    /// From the first step that is too long for an aggregator.
    pool: Option<Option<Pool>>,
    joined: Vec<u8>,
}

/// One rank's records in a write-out.
pub struct Transfer<'t> {
    file: &'t dyn Downstream,
    tag: Tag,
    bytes: &'t [u8],
    /// Where each starts in `bytes`, and where the last ends.
    edges: Vec<u64>,
    lens: Vec<Len>,
}

impl<'t> Transfer<'t> {
    pub fn new(file: &'t dyn Downstream, tag: u16, bytes: &'t [u8], lens: &[u64]) -> Self {
        let edges = running_sums(0, lens.iter().copied());
        // A length that this cuts short is in no run.
        let lens = lens.iter().map(|&len| len as Len).collect();
        Self { file, tag, bytes, edges, lens }
    }

    /// Writes steps of these `totals` from position `start` on. Collective. A rank adds a failed write
    /// to `written` and goes on, so the caller must have them agree.
    pub fn run(
        &self,
        team: &mut Team,
        (start, totals): (u64, &[u64]),
        aggregators: &[usize],
        scratch: &mut Scratch,
        written: &mut Result<()>,
    ) -> Result<()> {
        let plan = Plan::new(totals, team.size(), aggregators.len(), team.tunables());
        let positions = running_sums(start, totals.iter().copied());
        for runs in plan.runs.chunks(aggregators.len()) {
            // Fewer runs than aggregators are spread over the whole list, and so over the nodes.
            let owner = |index| aggregators[index * aggregators.len() / runs.len()];
            let owners = Vec::from_iter((0..runs.len()).map(owner));
            let own = owners.iter().position(|&it| it == team.rank()).map(|index| &runs[index]);
            self.send(team, (&owners, runs), &mut scratch.router)?;
            if let Some(run) = own {
                self.join(team.rank(), run, scratch);
                add_failure(written, self.write(positions[run.start], &scratch.joined));
            }
        }
        for step in plan.direct {
            // In a large job even short records make such a step.
            let is_pooled = totals[step] < (ORDERED_PIECE.of(team.tunables()) * team.size()) as u64;
            let pool = match &mut scratch.pool {
                _ if !is_pooled => &mut None,
                Some(pool) => pool,
                none => none.insert(Pool::new(team, CALL)?),
            };
            let record = &self.bytes[self.span(&(step..step + 1))];
            pool.iter_mut().for_each(|pool| pool.offer(team, record));
            let contribution = Ok(Contribution::amount(record.len() as u64));
            let before = team.round(CALL, contribution, |_| Ok(0))?.before;
            let write = |position, bytes: &[u8]| self.write(position, bytes);
            add_failure(
                written,
                Pool::write(pool.as_mut(), positions[step] + before, record, write),
            );
        }
        Ok(())
    }

    /// Sends each of `owners` this rank's records of its run, unless all are empty. Collective.
    fn send(
        &self,
        team: &Team,
        (owners, runs): (&[usize], &[Range<usize>]),
        router: &mut Router,
    ) -> Result<()> {
        let room = |(&owner, run): (&usize, &Range<usize>)| match self.part(run) {
            (lens, records) if owner != team.rank() && !records.is_empty() => {
                lens.len() + records.len()
            }
            _ => 0,
        };
        let rooms = Vec::from_iter(owners.iter().zip(runs).map(room));
        let pack = |index: usize, parcel: &mut [u8]| {
            let (lens, records) = self.part(&runs[index]);
            parcel[..lens.len()].copy_from_slice(lens);
            parcel[lens.len()..].copy_from_slice(records);
            [parcel.len(), 0]
        };
        router.send(&mut Channel::default().link(team, self.tag), (owners, &rooms), pack, || ())
    }

    /// Interleaves the records of `run` that this `rank` has received with its own.
    fn join(&self, rank: usize, run: &Range<usize>, Scratch { router, joined, .. }: &mut Scratch) {
        const LEN: usize = size_of::<Len>();
        let theirs =
            router.received().map(|(rank, parcel)| (rank, parcel.split_at(run.len() * LEN)));
        let mut parts = Vec::from_iter(theirs.chain([(rank, self.part(run))]));
        parts.sort_unstable_by_key(|&(rank, _)| rank);
        joined.clear();
        joined.reserve_exact(parts.iter().map(|(_, (_, records))| records.len()).sum());
        for step in 0..run.len() {
            for (_, (lens, records)) in &mut parts {
                let record;
                (record, *records) = records
                    .split_at(pod_read_unaligned::<Len>(&lens[step * LEN..][..LEN]) as usize);
                joined.extend_from_slice(record);
            }
        }
    }

    /// The lengths and the records of `steps`.
    fn part(&self, steps: &Range<usize>) -> (&[u8], &[u8]) {
        (cast_slice(&self.lens[steps.clone()]), &self.bytes[self.span(steps)])
    }

    /// Where the records of `steps` are in `bytes`.
    fn span(&self, steps: &Range<usize>) -> Range<usize> {
        self.edges[steps.start] as usize..self.edges[steps.end] as usize
    }

    fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        } else if let Some(start) = self.file.mode().view.as_contiguous() {
            self.file.store().preallocate_for_write(start + position, bytes.len());
        }
        self.file.write(position, bytes)
    }
}

/// `start`, and the sum after each of `lens`.
fn running_sums(start: u64, lens: impl Iterator<Item = u64>) -> Vec<u64> {
    let add = |sum: &mut u64, len| {
        *sum += len;
        Some(*sum)
    };
    iter::once(start).chain(lens.scan(start, add)).collect()
}
