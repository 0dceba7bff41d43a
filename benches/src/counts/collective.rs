//! What collective calls are made of, counted on the shipped code: a round, and an exchange with aggregators.
//!
//! A process cannot have a thread for each of so many ranks. So a rank that lacks a message gives up, and
//! later starts its call again, with all the messages that have been sent by then.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, pod_collect_to_vec};
use sharedfp::internals::agreement::{Contribution, Network, Rounds, Tree};
use sharedfp::internals::router::{Exchange, Part, Router};
use sharedfp::internals::{Blocked, Call};
use sharedfp_rma::Atomic;

/// Nodes, and ranks on each.
const JOBS: [[usize; 2]; 6] = [[8, 4], [8, 32], [8, 128], [32, 128], [128, 4], [128, 128]];
const AGGREGATORS_PER_NODE: usize = 4;

const HEAD: &str = "
Counts for one round, and for one exchange in which each rank has 8 B for each of 4 aggregators a node.
A rank's steps are the messages that it sends and receives, also within its node.

| Nodes | Ranks | Round: between nodes | Most steps | Longest message, B | Exchange: between nodes | Most steps |
|--:|--:|--:|--:|--:|--:|--:|
";

pub fn markdown() -> Result<String> {
    let mut text = HEAD.to_owned();
    for [nodes, ranks] in JOBS {
        let (round, exchange) = (count(nodes, ranks, round)?, count(nodes, ranks, exchange)?);
        let cells = [
            nodes,
            nodes * ranks,
            round.far,
            round.steps,
            round.longest,
            exchange.far,
            exchange.steps,
        ];
        writeln!(text, "| {} |", cells.map(|it| it.to_string()).join(" | "))?;
    }
    Ok(text)
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
struct Counts {
    /// Of all ranks: the messages that leave a node.
    far: usize,
    /// Of the rank with most.
    steps: usize,
    longest: usize,
}

/// By sender, receiver, and the count of earlier ones between those two.
type Messages = RefCell<HashMap<[usize; 3], Vec<u8>>>;

/// One try at a rank's call.
struct Rank<'j> {
    nodes: &'j [Vec<usize>],
    messages: &'j Messages,
    rank: usize,
    /// How many it has passed, by sender and receiver.
    passed: RefCell<HashMap<[usize; 2], usize>>,
    has_given_up: Cell<bool>,
    counts: Cell<Counts>,
}

impl Rank<'_> {
    fn size(&self) -> usize {
        self.nodes.len() * self.nodes[0].len()
    }

    fn node_of(&self, rank: usize) -> usize {
        rank / self.nodes[0].len()
    }

    fn next_key(&self, from: usize, to: usize) -> [usize; 3] {
        self.counts.update(|counts| Counts { steps: counts.steps + 1, ..counts });
        [
            from,
            to,
            *self.passed.borrow_mut().entry([from, to]).and_modify(|it| *it += 1).or_default(),
        ]
    }

    fn post(&self, to: usize, message: &[u8]) {
        let is_far = self.node_of(to) != self.node_of(self.rank);
        self.counts.update(|Counts { far, steps, longest }| Counts {
            far: far + usize::from(is_far),
            steps,
            longest: longest.max(message.len()),
        });
        if !self.has_given_up.get() {
            self.messages.borrow_mut().insert(self.next_key(self.rank, to), message.to_vec());
        }
    }

    fn take(&self, from: usize) -> Result<Vec<u8>, Blocked> {
        let message = self.messages.borrow().get(&self.next_key(from, self.rank)).cloned();
        self.has_given_up.update(|it| it || message.is_none());
        message.ok_or(Blocked(from))
    }
}

impl Network for Rank<'_> {
    type Memory = Atomic<u64>;

    fn round(&self) -> u64 {
        1
    }

    fn mailboxes(&self) -> Option<&Atomic<u64>> {
        None
    }

    fn await_mail(&self, _: usize, _: impl FnMut() -> bool) -> sharedfp::Result<()> {
        unreachable!("there is no mailbox")
    }

    fn send(&self, to: usize, message: &[u64]) -> sharedfp::Result<()> {
        self.post(to, cast_slice(message));
        Ok(())
    }

    fn receive(&self, from: usize, message: &mut Vec<u64>) -> sharedfp::Result<()> {
        *message = pod_collect_to_vec(&self.take(from)?);
        Ok(())
    }
}

impl Exchange for Rank<'_> {
    fn nodes(&self) -> &[Vec<usize>] {
        self.nodes
    }

    fn place(&self) -> (usize, usize) {
        (self.rank, self.node_of(self.rank))
    }

    fn exchange(
        &mut self,
        (outgoing, sent): (&[u8], &[Part]),
        (incoming, received): (&mut [u8], &[Part]),
        meanwhile: impl FnOnce(),
    ) -> sharedfp::Result<()> {
        sent.iter().for_each(|(to, place)| self.post(*to, &outgoing[place.clone()]));
        meanwhile();
        for (from, place) in received {
            incoming[place.clone()].copy_from_slice(&self.take(*from)?);
        }
        Ok(())
    }
}

fn round(own: &mut Rank<'_>) -> Result<()> {
    let mut rounds = Rounds::new(Tree::new(own.nodes, own.rank).into());
    let outcome =
        rounds.run(own, Call::Sync, Ok(Contribution::amount(1)), |_, _| (), |_, _| Ok(0))??;
    ensure!([outcome.before, outcome.total] == [own.rank, own.size()].map(|it| it as u64));
    Ok(())
}

fn exchange(own: &mut Rank<'_>) -> Result<()> {
    let (rank, size) = (own.rank, own.size());
    let targets = Vec::from_iter((0..size).step_by(own.nodes[0].len() / AGGREGATORS_PER_NODE));
    let rooms = Vec::from_iter(targets.iter().map(|&target| 8 * usize::from(target != rank)));
    let label = |sender: usize, target: usize| ((sender * size + target) as u64).to_le_bytes();
    let pack = |index: usize, parcel: &mut [u8]| {
        parcel.copy_from_slice(&label(rank, targets[index]));
        [8, 0]
    };
    let mut router = Router::default();
    router.send(own, (&targets, &rooms), pack, || ())?;
    let right = router.received().filter(|&(sender, parcel)| parcel == label(sender, rank)).count();
    ensure!(right == if targets.contains(&rank) { size - 1 } else { 0 }, "parcels are missing");
    Ok(())
}

fn count(nodes: usize, ranks: usize, call: fn(&mut Rank<'_>) -> Result<()>) -> Result<Counts> {
    let nodes =
        &Vec::from_iter((0..nodes).map(|node| Vec::from_iter(node * ranks..(node + 1) * ranks)));
    let (messages, mut all) = (&Messages::default(), Counts::default());
    let mut unfinished = nodes.concat();
    while !unfinished.is_empty() {
        let before = (unfinished.len(), messages.borrow().len());
        for rank in std::mem::take(&mut unfinished) {
            let (passed, has_given_up, counts) = Default::default();
            let mut own = Rank { nodes, messages, rank, passed, has_given_up, counts };
            let result = call(&mut own);
            if own.has_given_up.get() {
                unfinished.push(rank);
                continue;
            }
            let Counts { far, steps, longest } = result.map(|()| own.counts.get())?;
            all = Counts {
                far: all.far + far,
                steps: all.steps.max(steps),
                longest: all.longest.max(longest),
            };
        }
        ensure!(before != (unfinished.len(), messages.borrow().len()), "the ranks are deadlocked");
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_between_nodes_do_not_grow_with_their_ranks() {
        for (call, expected) in [(round as fn(&mut Rank<'_>) -> _, 2 * 4), (exchange, 2 * 4 * 20)] {
            assert_eq!([4, 12, 32].map(|ranks| count(5, ranks, call).unwrap().far), [expected; 3]);
        }
    }

    #[test]
    fn a_rounds_steps_grow_as_the_logarithm_and_its_messages_not_at_all() {
        let counts =
            [[2, 8], [4, 64], [1, 512]].map(|[nodes, ranks]| count(nodes, ranks, round).unwrap());
        assert_eq!(counts.map(|it| (it.steps, it.longest)), [(16, 32), (32, 32), (42, 32)]);
    }
}
