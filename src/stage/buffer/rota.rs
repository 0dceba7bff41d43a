//! Which node buffers the pieces of ordered calls, and when the nodes write.
//!
//! No rank can go on while another writes, so the job would get one host's bandwidth if each run were
//! written as it filled. Instead the nodes take turns to buffer a run, and then all write at once.

/// It is the same on all ranks.
#[derive(Debug)]
pub struct Rota {
    nodes: usize,
    /// How many of them take turns.
    holders: usize,
    /// How many have a run when all write.
    writers: usize,
    run: u64,
    longest: [usize; 2],
    /// The bytes of the run that is being filled, and how many came before it.
    filled: u64,
    runs: Option<usize>,
    steps: u64,
}

/// What becomes of one call's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// It counts from 1.
    pub number: u64,
    /// The one that buffers them.
    pub node: usize,
    pub duty: Option<Duty>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// That node takes the pointer first.
    Borrow,
    /// All nodes write what they have afterwards.
    Write,
}

impl Rota {
    /// For runs of so many bytes, and at most so many `writers` if the pointer is lent. The `longest` mean share
    /// of a node that is buffered is the first for calls that fit a run, and the second for the rest.
    pub fn new(nodes: usize, writers: Option<usize>, run: u64, longest: [usize; 2]) -> Self {
        Self {
            nodes,
            holders: writers.map_or(1, |_| nodes),
            writers: writers.map_or(1, |most| most.min(nodes)),
            run,
            longest,
            filled: 0,
            runs: None,
            steps: 0,
        }
    }

    /// For a call of `total` bytes, unless most of its nodes had better write their own.
    pub fn plan(&mut self, total: u64) -> Option<Step> {
        // All that is buffered passes one link, which many nodes together outrun with short writes too.
        let longest = self.longest[usize::from(total > self.run)];
        if !(1..=(longest * self.nodes) as u64).contains(&total) {
            return None;
        }
        let is_new = self.runs.is_none() || self.filled >= self.run;
        let runs = *self.runs.insert(self.runs.map_or(0, |runs| runs + usize::from(is_new)));
        self.filled = total + if is_new { 0 } else { self.filled };
        // The holder stays for the first run after all have written.
        let writers = self.writers;
        let duty =
            if runs > 0 && runs.is_multiple_of(writers) { Duty::Write } else { Duty::Borrow };
        let duty = Some(duty).filter(|_| is_new && self.holders > 1);
        self.steps += 1;
        Some(Step { number: self.steps, node: (runs - runs / writers) % self.holders, duty })
    }
}

#[cfg(test)]
mod tests {
    use super::Duty::{Borrow, Write};
    use super::*;

    #[test]
    fn every_node_has_one_run_when_all_write() {
        let mut rota = Rota::new(3, Some(16), 100, [20, 5]);
        let steps =
            (0..13).filter_map(|_| rota.plan(50)).filter_map(|it| Some((it.node, it.duty?)));
        let expected = [
            (0, Borrow),
            (1, Borrow),
            (2, Borrow),
            (2, Write),
            (0, Borrow),
            (1, Borrow),
            (1, Write),
        ];
        assert_eq!(Vec::from_iter(steps), expected);
        assert_eq!([0, 61].map(|total| rota.plan(total)), [None; 2]);
    }
}
