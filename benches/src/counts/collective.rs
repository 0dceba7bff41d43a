//! What collective calls are made of, counted on the shipped code with a thread for each rank: a round,
//! and an exchange with aggregators.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::fmt::Write;
use std::sync::{Condvar, Mutex};
use std::thread;

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, pod_collect_to_vec};
use sharedfp::internals::Call;
use sharedfp::internals::agreement::{Contribution, Network, Rounds, Tree};
use sharedfp::internals::router::{Exchange, Part, Router};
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

/// A rank's messages by sender, and the sender that it waits for.
type Inbox = (Mutex<(HashMap<usize, VecDeque<Vec<u8>>>, Option<usize>)>, Condvar);

struct Rank<'j> {
    nodes: &'j [Vec<usize>],
    inboxes: &'j [Inbox],
    rank: usize,
    counts: Cell<Counts>,
}

impl Rank<'_> {
    fn node_of(&self, rank: usize) -> usize {
        rank / self.nodes[0].len()
    }

    fn post(&self, to: usize, message: &[u8]) {
        let Counts { far, steps, longest } = self.counts.get();
        let far = far + usize::from(self.node_of(to) != self.node_of(self.rank));
        self.counts.set(Counts { far, steps: steps + 1, longest: longest.max(message.len()) });
        let (messages, awaited) = &mut *self.inboxes[to].0.lock().expect("no rank panics");
        messages.entry(self.rank).or_default().push_back(message.to_vec());
        if *awaited == Some(self.rank) {
            self.inboxes[to].1.notify_one();
        }
    }

    fn take(&self, from: usize) -> Vec<u8> {
        self.counts.update(|counts| Counts { steps: counts.steps + 1, ..counts });
        let (inbox, has_come) = &self.inboxes[self.rank];
        let mut inbox = inbox.lock().expect("no rank panics");
        loop {
            match inbox.0.get_mut(&from).and_then(VecDeque::pop_front) {
                Some(message) => return message,
                None => inbox.1 = Some(from),
            }
            inbox = has_come.wait(inbox).expect("no rank panics");
        }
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
        *message = pod_collect_to_vec(&self.take(from));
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
        received
            .iter()
            .for_each(|(from, place)| incoming[place.clone()].copy_from_slice(&self.take(*from)));
        Ok(())
    }
}

fn round(own: &mut Rank<'_>) -> Result<()> {
    let mut rounds = Rounds::new(Tree::new(own.nodes, own.rank).into());
    let outcome =
        rounds.run(own, Call::Sync, Ok(Contribution::amount(1)), |_, _| (), |_, _| Ok(0))??;
    ensure!([outcome.before, outcome.total] == [own.rank, own.inboxes.len()].map(|it| it as u64));
    Ok(())
}

fn exchange(own: &mut Rank<'_>) -> Result<()> {
    let (rank, size) = (own.rank, own.inboxes.len());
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
    let inboxes = &Vec::from_iter(nodes.iter().flatten().map(|_| Inbox::default()));
    thread::scope(|scope| {
        let start = |rank| {
            thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, move || {
                let mut own = Rank { nodes, inboxes, rank, counts: Cell::default() };
                call(&mut own).map(|()| own.counts.get())
            })
        };
        let threads = (0..inboxes.len()).map(start).collect::<Result<Vec<_>, _>>()?;
        threads.into_iter().try_fold(Counts::default(), |all, thread| {
            let Counts { far, steps, longest } = thread.join().expect("no rank panics")?;
            Ok(Counts {
                far: all.far + far,
                steps: all.steps.max(steps),
                longest: all.longest.max(longest),
            })
        })
    })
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
