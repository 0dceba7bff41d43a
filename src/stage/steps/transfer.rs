//! Moving the bytes of a write-out. In each *pass* an aggregator takes at most one run: it receives
//! every rank's lengths and then their records, interleaves them, and makes one write.

use std::iter;
use std::ops::Range;

use sharedfp_rma::{Comm, Tag};

use super::plan::{Len, Plan};
use crate::context::{Call, Contribution, Team};
use crate::stage::Downstream;
use crate::{Error, Result};

pub const CALL: Call = Call::WriteSteps;

/// An aggregator's buffers. It keeps them, since fresh pages cost more than the copies.
#[derive(Default)]
pub struct Scratch {
    /// These two are by rank, and then by step.
    lens: Vec<Len>,
    records: Vec<u8>,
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
        let plan = Plan::new(totals, team.size(), aggregators.len());
        let positions = running_sums(start, totals.iter().copied());
        for runs in plan.runs.chunks(aggregators.len()) {
            let mut steps_of = vec![0..0; team.size()];
            for (index, run) in runs.iter().enumerate() {
                // Fewer runs than aggregators are spread over the whole list, and so over the nodes.
                steps_of[aggregators[index * aggregators.len() / runs.len()]] = run.clone();
            }
            self.pass(team.comm(), &steps_of, scratch)?;
            self.write(positions[steps_of[team.rank()].start], &scratch.joined, written);
        }
        for step in plan.direct {
            let record = &self.bytes[self.span(&(step..step + 1))];
            let contribution = Ok(Contribution::amount(record.len() as u64));
            let before = team.round(CALL, contribution, |_| Ok(0))?.before;
            self.write(positions[step] + before, record, written);
        }
        Ok(())
    }

    /// Sends each rank this one's records of `steps_of` that rank, and joins those that it gets.
    /// Collective.
    fn pass(&self, comm: &Comm, steps_of: &[Range<usize>], scratch: &mut Scratch) -> Result<()> {
        let Scratch { lens, records, joined } = scratch;
        let (count, ranks) = (steps_of[comm.rank()].len(), comm.size());
        let in_bytes =
            |lens: Range<usize>| lens.start * size_of::<Len>()..lens.end * size_of::<Len>();
        let row = |rank: usize| rank * count..(rank + 1) * count;

        let sent: Vec<_> = steps_of.iter().cloned().map(in_bytes).collect();
        let received: Vec<_> = (0..ranks).map(row).map(in_bytes).collect();
        resize(lens, ranks * count);
        let incoming = (bytemuck::cast_slice_mut(lens), &received[..]);
        comm.exchange(self.tag, (bytemuck::cast_slice(&self.lens), &sent), incoming, |_| ())?;

        let sum = |rank| lens[row(rank)].iter().map(|&len| u64::from(len)).sum();
        let edges = running_sums(0, (0..ranks).map(sum));
        let sent: Vec<_> = steps_of.iter().map(|steps| self.span(steps)).collect();
        let mut received: Vec<_> =
            edges.windows(2).map(|it| it[0] as usize..it[1] as usize).collect();
        resize(records, edges[ranks] as usize);
        comm.exchange(self.tag, (self.bytes, &sent), (records, &received), |_| ())?;

        joined.clear();
        joined.reserve_exact(records.len());
        for step in 0..count {
            for (rank, rest) in received.iter_mut().enumerate() {
                let len = lens[rank * count + step] as usize;
                joined.extend_from_slice(&records[rest.start..][..len]);
                rest.start += len;
            }
        }
        Ok(())
    }

    /// Where the records of `steps` are in `bytes`.
    fn span(&self, steps: &Range<usize>) -> Range<usize> {
        self.edges[steps.start] as usize..self.edges[steps.end] as usize
    }

    fn write(&self, position: u64, bytes: &[u8], written: &mut Result<()>) {
        if bytes.is_empty() {
            return;
        }
        if let Some(start) = self.file.mode().view.as_contiguous() {
            self.file.store().preallocate_for_write(start + position, bytes.len());
        }
        if let Err(error) = self.file.write(position, bytes) {
            add_failure(written, error);
        }
    }
}

/// Keeps the first error, and makes it span all that was left unfilled.
pub fn add_failure(written: &mut Result<()>, error: Error) {
    *written = Err(written.clone().err().map_or(error.clone(), |first| first.and(&error)));
}

/// `start`, and the sum after each of `lens`.
fn running_sums(start: u64, lens: impl Iterator<Item = u64>) -> Vec<u64> {
    let add = |sum: &mut u64, len| {
        *sum += len;
        Some(*sum)
    };
    iter::once(start).chain(lens.scan(start, add)).collect()
}

/// Grows by no more than is asked, since the buffers' sizes are promised.
fn resize<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) {
    buffer.reserve_exact(len.saturating_sub(buffer.len()));
    buffer.resize(len, T::default());
}
