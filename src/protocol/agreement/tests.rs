//! Whole rounds among threads, under any placement.

use std::sync::Mutex;
use std::thread;

use proptest::prelude::*;
use sharedfp_testkit::seeded;

use super::*;
use crate::context::Call;
use crate::protocol::fabric::local::LocalMemory;

struct Threads<'t> {
    rank: usize,
    round: u64,
    memory: &'t LocalMemory,
    /// Sender, receiver and message.
    sent: &'t Mutex<Vec<(usize, usize, Vec<u64>)>>,
}

impl Network for Threads<'_> {
    type Memory = LocalMemory;

    fn round(&self) -> u64 {
        self.round
    }

    fn mailboxes(&self) -> Option<&LocalMemory> {
        Some(self.memory)
    }

    fn await_mail(&self, _: usize, mut has_come: impl FnMut() -> bool) -> Result<()> {
        self.memory.wait_for(|| has_come().then_some(Ok(())))
    }

    fn send(&self, to: usize, message: &[u64]) -> Result<()> {
        self.sent.lock().unwrap().push((self.rank, to, message.to_vec()));
        Ok(())
    }

    fn receive(&self, from: usize, message: &mut Vec<u64>) -> Result<()> {
        self.await_mail(from, || {
            let mut sent = self.sent.lock().unwrap();
            let at = sent.iter().position(|it| (it.0, it.1) == (from, self.rank));
            at.map(|at| *message = sent.remove(at).2).is_some()
        })
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_round_scans_in_rank_order_and_gives_the_lowest_ranks_error(
        ranks in prop::collection::vec((0..5usize, 0..1000u64, any::<bool>()), 1..14)
    ) {
        let on_node = |node| (0..ranks.len()).filter(|&rank| ranks[rank].0 == node).collect();
        let mut nodes: Vec<Vec<_>> = (0..5).map(on_node).collect();
        nodes.retain(|node| !node.is_empty());
        nodes.sort();
        let memories = [(); 5].map(|()| LocalMemory::new(ranks.len() * WORDS_PER_MAILBOX));
        let (sent, ranks, nodes) = (&Mutex::default(), &ranks, &nodes);
        let sum = |end| ranks[..end].iter().map(|rank: &(_, u64, _)| rank.1).sum::<u64>();
        thread::scope(|scope| {
            for (rank, &(node, amount, fails)) in ranks.iter().enumerate() {
                let memory = &memories[node];
                scope.spawn(move || {
                    let mut rounds = Rounds::new(Arc::new(Tree::new(nodes, rank)));
                    let mut run = |round, own| {
                        let network = Threads { rank, round, memory, sent };
                        rounds.data = vec![rank as u64];
                        let merge = Vec::extend_from_slice;
                        let outcome = rounds.run(&network, Call::Sync, own, merge, |it, _| Ok(it + 1));
                        rounds.data.sort_unstable();
                        (outcome.unwrap(), rounds.data.clone())
                    };
                    let own = if fails { Err(Error::invalid("no")) } else { Ok(Default::default()) };
                    let blamed = run(1, own).0.err().and_then(|error| error.rank());
                    assert_eq!(blamed, ranks.iter().position(|rank| rank.2));
                    let total = sum(ranks.len());
                    let outcome = Outcome { value: total + 1, before: sum(rank), total };
                    let all = (0..ranks.len() as u64).collect();
                    assert_eq!(run(2, Ok(Contribution::amount(amount))), (Ok(outcome), all));
                });
            }
        });
    }
}
