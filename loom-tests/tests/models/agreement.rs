//! A round is a barrier and a scan, and gives all ranks the same data or the same error.

use std::iter::repeat_with;
use std::rc::Rc;
use std::sync::Arc;

use loom::sync::mpsc::{Receiver, Sender, channel};
use sharedfp::Result;
use sharedfp::internals::Call;
use sharedfp::internals::agreement::{
    Contribution, Network, Outcome, Rounds, Tree, WORDS_PER_MAILBOX,
};
use sharedfp::internals::{Blocked, Memory};
use sharedfp_loom_tests::{Guarded, LoomMemory, Node, Schedule};

use self::Round::{Failing, Long, Medium, Mismatched, Short};

/// It takes a short list of data, and no error.
const TRAY: usize = 6;

/// Carries the messages from one rank to another.
type Channel = (Sender<Vec<u64>>, Receiver<Vec<u64>>);

struct LoomNetwork<'n> {
    rank: usize,
    round: u64,
    mailboxes: &'n LoomMemory,
    trays: &'n LoomMemory,
    /// By sender, then by receiver.
    channels: &'n [Vec<Channel>],
}

impl Network for LoomNetwork<'_> {
    type Memory = LoomMemory;

    fn round(&self) -> u64 {
        self.round
    }

    fn mailboxes(&self) -> Option<&LoomMemory> {
        Some(self.mailboxes)
    }

    fn tray(&self, mailbox: usize) -> &[<LoomMemory as Memory>::Word] {
        &self.trays.words()[mailbox * TRAY..][..TRAY]
    }

    fn await_mail(&self, _: usize, mut has_come: impl FnMut() -> bool) -> Result<()> {
        self.mailboxes.wait_for(|| has_come().then_some(Ok(())))
    }

    fn send(&self, to: usize, message: &[u64]) -> Result<()> {
        self.channels[self.rank][to].0.send(message.to_vec()).unwrap();
        Ok(())
    }

    fn receive(&self, from: usize, message: &mut Vec<u64>) -> Result<()> {
        *message = self.channels[from][self.rank].1.recv().unwrap();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    Short,
    /// Its data fits a tray.
    Medium,
    /// Its data does not.
    Long,
    /// The last rank brings an error.
    Failing,
    /// The last rank is in another call.
    Mismatched,
}

fn agree(node: Node, nodes: &[&[usize]], script: &'static [Round]) {
    let nodes: Vec<_> = nodes.iter().map(|ranks| ranks.to_vec()).collect();
    let (schedule, size) = (Rc::<Schedule>::default(), nodes.concat().len());
    let mut ranks = Vec::new();
    for members in &nodes {
        let memory = LoomMemory::new(node, &schedule, members.len() * WORDS_PER_MAILBOX);
        let trays = LoomMemory::new(node, &schedule, members.len() * TRAY);
        ranks.extend(members.iter().map(|&rank| (rank, memory.clone(), trays.clone())));
    }
    let row = || repeat_with(channel).take(size).collect();
    let channels: Vec<Vec<Channel>> = repeat_with(row).take(size).collect();
    let entered: Vec<Guarded<bool>> =
        repeat_with(Guarded::default).take(script.len() * size).collect();
    schedule.run(ranks, move |(rank, mailboxes, trays)| {
        let mut rounds = Rounds::new(Arc::new(Tree::new(&nodes, rank)));
        for ((round, &kind), entered) in (1..).zip(script).zip(entered.chunks(size)) {
            let network = LoomNetwork {
                rank,
                round,
                mailboxes: &mailboxes,
                trays: &trays,
                channels: &channels,
            };
            let odd_one = Some(kind).filter(|_| rank == size - 1);
            let call = if odd_one == Some(Mismatched) { Call::Close } else { Call::Sync };
            let own = match odd_one {
                Some(Failing) => Err(Blocked(rank).into()),
                _ => Ok(Contribution::amount(round << rank)),
            };
            let words = match kind {
                Long => 8,
                Medium => 1,
                _ => 0,
            };
            rounds.data = vec![rank as u64; words];
            entered[rank].replace(true);
            let merge = Vec::extend_from_slice;
            let outcome = rounds.run(&network, call, own, merge, |total, _| Ok(total + 1));
            assert!(entered.iter().all(Guarded::get), "a rank left before all had entered");

            let outcome = outcome.unwrap();
            if kind == Failing {
                assert_eq!(outcome.unwrap_err().rank(), Some(size - 1));
            } else if kind == Mismatched {
                assert!(outcome.unwrap_err().to_string().contains("is in close"));
            } else {
                let [before, total] = [rank, size].map(|end| round * ((1 << end) - 1));
                assert_eq!(outcome, Ok(Outcome { value: total + 1, before, total }));
                rounds.data.sort_unstable();
                let all: Vec<_> = (0..size as u64).flat_map(|rank| vec![rank; words]).collect();
                assert_eq!(rounds.data, all);
            }
        }
    });
}

const MIXED: &[Round] = &[Long, Failing, Short, Mismatched];

models! {
    two_ranks: Exhaustive, agree(Node::Sound, &[&[0, 1]], &[Short, Short]);
    two_ranks_by_tray: Exhaustive, agree(Node::Sound, &[&[0, 1]], &[Medium, Medium, Long]);
    two_ranks_mixed: Exhaustive, agree(Node::Sound, &[&[0, 1]], MIXED);
    two_nodes: Exhaustive, agree(Node::Sound, &[&[0], &[1]], MIXED);
    three_ranks_bounded: Preemptions(2), agree(Node::Sound, &[&[0, 1, 2]], &[Short, Failing]);
    three_ranks_round_robin_bounded: Preemptions(2), agree(Node::Sound, &[&[0, 2], &[1]], MIXED);
    three_ranks_remote_leader_bounded: Preemptions(2), agree(Node::Sound, &[&[0], &[1, 2]], MIXED);

    #[should_panic(expected = "Causality violation")]
    a_post_that_does_not_release_is_found: Exhaustive, agree(Node::RelaxedStores, &[&[0, 1]], &[Short]);
    #[should_panic(expected = "Causality violation")]
    a_take_that_does_not_acquire_is_found: Exhaustive, agree(Node::RelaxedLoads, &[&[0, 1]], &[Short]);
}
