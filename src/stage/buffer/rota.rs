//! Which node buffers the pieces of ordered calls, and when the nodes write.
//!
//! No rank can go on while another writes, so the job would get one host's bandwidth if each run were
//! written as it filled. Instead the nodes take turns to buffer a run, and then all write at once.

/// More writers add nothing to what the holder's link takes in, and their runs would outlast the timer.
const MOST_WRITERS: usize = 16;

/// It is the same on all ranks.
#[derive(Debug)]
pub struct Rota {
    nodes: usize,
    pub run: u64,
    /// The bytes of the run that is being filled, and how many came before it.
    filled: u64,
    runs: Option<usize>,
}

/// What a step leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// That node takes the pointer.
    Borrow(usize),
    /// All nodes write what they have. The holder then goes on.
    Write,
}

impl Rota {
    /// For runs of so many bytes.
    pub fn new(nodes: usize, run: u64) -> Self {
        Self { nodes, run, filled: 0, runs: None }
    }

    /// Notes a step of `total` bytes.
    pub fn advance(&mut self, total: u64) -> Option<Duty> {
        self.filled = self.filled.saturating_add(total);
        let runs = match self.runs {
            Some(_) if self.filled < self.run => return None,
            runs => *self.runs.insert(runs.map_or(0, |runs| runs + 1)),
        };
        self.filled = 0;
        let writers = self.nodes.min(MOST_WRITERS);
        let is_round = runs > 0 && runs.is_multiple_of(writers);
        Some(if is_round {
            Duty::Write
        } else {
            Duty::Borrow((runs - runs / writers) % self.nodes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Duty::{Borrow, Write};
    use super::*;

    #[test]
    fn every_node_has_one_run_when_all_write() {
        let mut rota = Rota::new(3, 100);
        let duties = Vec::from_iter((0..13).filter_map(|_| rota.advance(50)));
        assert_eq!(duties, [Borrow(0), Borrow(1), Borrow(2), Write, Borrow(0), Borrow(1), Write]);
    }
}
