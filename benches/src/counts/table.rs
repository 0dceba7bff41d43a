//! A turn of a lock table, while every rank holds or waits.

use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use sharedfp::internals::{LockRequest, RangeTable, TableShape, Timeout};
use sharedfp::lock::Mode;

use self::Crowd::{Alternating, Nested, OwnKeys, OwnRanges, Pairs, Ranges, Readers, Sharing};
use super::{CountingFabric, Counts, SIZES, Window};

const HOT: u64 = u64::MAX;

type Table<'w> = RangeTable<CountingFabric<'w>>;

/// What the ranks ask for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Crowd {
    Readers,
    Alternating,
    Pairs,
    Nested,
    Ranges,
    Sharing,
    OwnKeys,
    OwnRanges,
}

const CROWDS: [(&str, Crowd); 8] = [
    ("One key, readers queued behind a writer", Readers),
    ("One key, writers and readers queued in turn", Alternating),
    ("A common key and an own one, all queued", Pairs),
    ("The same as two locks, one inside the other", Nested),
    ("Overlapping ranges, all queued", Ranges),
    ("One key, all reading", Sharing),
    ("A key each, all holding", OwnKeys),
    ("A range each, all holding", OwnRanges),
];

/// More rows for the table of counts.
pub fn rows() -> Result<String> {
    let mut text = String::new();
    for (name, crowd) in CROWDS {
        for ranks in SIZES {
            writeln!(text, "| {name} | {ranks} | {} |", crowd.count(ranks)?.cells(ranks))?;
        }
    }
    Ok(text)
}

impl Crowd {
    fn mode(self, rank: usize) -> Mode {
        let reads = match self {
            Readers => rank > 0,
            Alternating => rank % 2 == 1,
            _ => self == Sharing,
        };
        if reads { Mode::Read } else { Mode::Write }
    }

    fn requests(self, rank: usize, ranks: usize) -> Vec<LockRequest> {
        let (own, mode) = (rank as u64, self.mode(rank));
        match self {
            Pairs => LockRequest::group(&[(own, mode), (HOT, mode)]).to_vec(),
            Ranges => vec![LockRequest::new(own, own + ranks as u64, mode)],
            OwnKeys | OwnRanges => LockRequest::group(&[(own, mode)]).to_vec(),
            _ => LockRequest::group(&[(HOT, mode)]).to_vec(),
        }
    }

    /// The totals of one turn by each rank.
    fn count(self, ranks: usize) -> Result<Counts> {
        let shape = match self {
            Ranges | OwnRanges => TableShape::for_ranges(ranks, ranks),
            _ => TableShape::for_keys(ranks, 32_768 + ranks),
        };
        let window = Window::new(Table::layout(shape), ranks);
        let tables: Vec<_> =
            (0..ranks).map(|rank| Table::new(window.fabric(rank), shape)).collect();
        if matches!(self, Sharing | OwnKeys | OwnRanges) {
            let take =
                |rank: usize| tables[rank].acquire(&self.requests(rank, ranks), Timeout::Zero);
            let held: Vec<_> =
                (0..ranks).map(|rank| Ok(take(rank)??)).collect::<sharedfp::Result<_>>()?;
            drop(held);
        } else {
            self.queue_up(&window, &tables)?;
        }
        Ok(window.take_counts())
    }

    /// Rank 0 holds its lock until all others wait, in rank order.
    fn queue_up(self, window: &Window, tables: &[Table<'_>]) -> Result<()> {
        let turns = AtomicUsize::new(0);
        let turn = |rank: usize, linger: &mut dyn FnMut()| {
            let take = |requests: &[LockRequest]| -> sharedfp::Result<_> {
                Ok(tables[rank].acquire(requests, Timeout::Never)??)
            };
            let outer = (self == Nested).then(|| OwnKeys.requests(rank, tables.len()));
            let _outer = take(&outer.unwrap_or_default())?;
            let _held = take(&self.requests(rank, tables.len()))?;
            linger();
            let place = turns.fetch_add(1, Relaxed);
            let is_in_order =
                if self.mode(rank) == Mode::Write { place == rank } else { place > 0 };
            ensure!(is_in_order, "rank {rank} had turn {place}");
            Ok(())
        };
        thread::scope(|scope| {
            let mut others = Vec::new();
            turn(0, &mut || {
                for rank in 1..tables.len() {
                    others.push(scope.spawn(move || turn(rank, &mut || ())));
                    window.waiters.take();
                }
            })?;
            others.into_iter().try_for_each(|rank| rank.join().expect("no rank panics"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::assert_level;
    use super::*;

    #[test]
    fn a_turn_costs_the_same_in_any_crowd() {
        // A range is compared with each that is held, since ranges have no key to hash.
        for (_, crowd) in CROWDS.into_iter().filter(|&(_, crowd)| crowd != OwnRanges) {
            assert_level(crowd, |ranks| crowd.count(ranks).unwrap());
        }
    }
}
