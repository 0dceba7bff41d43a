//! What a turn of the cohort lock sends out of its node.

use std::fmt::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use sharedfp::internals::cohort::{CohortLock, CohortShape, Network, Policy, RankLocation};
use sharedfp::internals::{self, RangeTable, Timeout};
use sharedfp::lock::Mode;

use self::Pattern::{AllQueued, NodeByNode, Rereading, Scattered, WriteAfterReads};
use super::{CountingFabric, Counts, SIZES, Window};

const RANKS_PER_NODE: usize = 16;

type Lock<'w> = CohortLock<CountingFabric<'w>>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pattern {
    Scattered,
    NodeByNode,
    AllQueued,
    Rereading,
    WriteAfterReads,
}

const PATTERNS: [(&str, Pattern); 5] = [
    ("each turn on another node", Scattered),
    ("in rank order", NodeByNode),
    ("all queued", AllQueued),
    ("all read again", Rereading),
    ("all read, and then one writes", WriteAfterReads),
];

/// More rows for the table of counts.
pub fn rows() -> Result<String> {
    let mut text = String::new();
    for (name, pattern) in PATTERNS {
        for ranks in SIZES.into_iter().filter(|&ranks| ranks > RANKS_PER_NODE) {
            let cells = pattern.count(ranks)?.cells(ranks);
            writeln!(text, "| `RwGuarded<u64>`, {name} | {ranks} | {cells} |")?;
        }
    }
    Ok(text)
}

/// The windows of one simulated lock.
struct Cluster {
    shape: CohortShape,
    table: internals::TableShape,
    directory: Window,
    stations: Vec<Window>,
    locals: Vec<Window>,
}

impl Cluster {
    fn new(ranks: usize) -> Self {
        let (nodes, lanes) = ((ranks / RANKS_PER_NODE) as u32, RANKS_PER_NODE as u32);
        let shape = CohortShape { nodes, lanes, value_len: size_of::<u64>() };
        let table = internals::TableShape::for_ranges(RANKS_PER_NODE, 2 * RANKS_PER_NODE);
        let on_each_node =
            |layout| (0..nodes).map(|_| Window::new(layout, RANKS_PER_NODE)).collect();
        Self {
            shape,
            table,
            directory: Window::new(shape.directory(), ranks),
            stations: on_each_node(shape.station()),
            locals: on_each_node(RangeTable::<CountingFabric<'_>>::layout(table)),
        }
    }

    fn side(&self, rank: usize) -> Lock<'_> {
        let (node, lane, neighbours) =
            (rank / RANKS_PER_NODE, rank % RANKS_PER_NODE, self.shape.lanes);
        let network = Network {
            directory: self.directory.fabric(rank),
            station: CountingFabric { is_near: true, ..self.stations[node].fabric(lane) },
            far_stations: self.stations.iter().map(|station| Some(station.fabric(0))).collect(),
            is_reached: true,
            shape: self.shape,
            location: RankLocation {
                rank: rank as u32,
                node: node as u32,
                lane: lane as u32,
                neighbours,
            },
            // The simulation has no clock.
            policy: Policy { patience: Duration::ZERO, ..Policy::shipped() },
        };
        CohortLock { local: RangeTable::new(self.locals[node].fabric(lane), self.table), network }
    }

    /// Writers add one. Returns what the rank found.
    fn turn(&self, rank: usize, mode: Mode, linger: impl FnOnce()) -> sharedfp::Result<u64> {
        let lock = self.side(rank);
        let mut held = lock.acquire::<u64>(mode, Timeout::Never)??;
        let found = *held;
        if mode == Mode::Write {
            *held.change() += 1;
        }
        linger();
        held.release().map(|()| found)
    }

    /// Rank 0 holds the lock until all others wait, in rank order.
    fn queue_up(&self, ranks: usize) -> sharedfp::Result<Vec<u64>> {
        thread::scope(|scope| {
            let mut others = Vec::new();
            let first = self.turn(0, Mode::Write, || {
                for rank in 1..ranks {
                    others.push(scope.spawn(move || self.turn(rank, Mode::Write, || ())));
                    match rank % RANKS_PER_NODE {
                        0 => self.directory.waiters.take(),
                        _ => self.locals[rank / RANKS_PER_NODE].waiters.take(),
                    }
                }
            });
            let others = others.into_iter().map(|rank| rank.join().expect("no rank panics"));
            [first].into_iter().chain(others).collect()
        })
    }

    /// Takes the counts so far. A station is reached only through its server, also beside RMA.
    fn take_counts(&self) -> Counts {
        let mut all = self.directory.take_counts();
        for Counts { calls, served_bytes, .. } in self.stations.iter().map(Window::take_counts) {
            all.calls += calls;
            all.rma_bytes += served_bytes;
            all.served_bytes += served_bytes;
        }
        all
    }
}

impl Pattern {
    /// The totals of one turn by each rank.
    fn count(self, ranks: usize) -> Result<Counts> {
        let (cluster, nodes) = (Cluster::new(ranks), ranks / RANKS_PER_NODE);
        let each = |mode, rank_of: &dyn Fn(usize) -> usize| -> sharedfp::Result<Vec<u64>> {
            (0..ranks).map(|turn| cluster.turn(rank_of(turn), mode, || ())).collect()
        };
        if matches!(self, Rereading | WriteAfterReads) {
            cluster.turn(0, Mode::Write, || ())?;
            if self == Rereading {
                each(Mode::Read, &|turn| turn)?;
            }
            cluster.take_counts();
            let mut found = each(Mode::Read, &|turn| turn)?;
            if self == WriteAfterReads {
                found.push(cluster.turn(0, Mode::Write, || ())?);
            }
            ensure!(found.iter().all(|&value| value == 1), "a reader missed the write");
            return Ok(cluster.take_counts());
        }
        let found = match self {
            Scattered => each(Mode::Write, &|turn| turn % nodes * RANKS_PER_NODE + turn / nodes),
            NodeByNode => each(Mode::Write, &|turn| turn),
            _ => cluster.queue_up(ranks),
        };
        ensure!(found?.into_iter().eq(0..ranks as u64), "the turns are lost or out of order");
        Ok(cluster.take_counts())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::assert_level;
    use super::*;

    #[test]
    fn a_turn_costs_the_same_at_any_size() {
        for pattern in [Scattered, NodeByNode, WriteAfterReads] {
            assert_level(pattern, |ranks| pattern.count(ranks).unwrap());
        }
    }

    /// How often a waiter looks depends on the schedule.
    #[test]
    fn a_queued_node_takes_a_few_calls_for_all_its_ranks() {
        for ranks in [128, 1024] {
            let Counts { calls, wake_ups, .. } = AllQueued.count(ranks).unwrap();
            assert!(calls + wake_ups <= 9 * ranks / RANKS_PER_NODE, "{calls} and {wake_ups}");
        }
    }

    #[test]
    fn reading_again_sends_nothing() {
        assert_eq!(Rereading.count(128).unwrap().means(1), [0.0; 6]);
    }
}
