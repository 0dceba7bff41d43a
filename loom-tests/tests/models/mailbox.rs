//! A team's mailbox delivers each note whole and in its own round, though both ways share a line.

use std::rc::Rc;

use sharedfp::internals::{Backoff, Mailbox};
use sharedfp_loom_tests::{LoomMemory, Node, Schedule};

const LEADER: usize = 0;
const WORDS_PER_MEMBER: usize = 16;

fn question(member: usize, round: u64) -> [u64; 4] {
    [1, 2, 3, 4].map(|word| 100 * round + 10 * member as u64 + word)
}

fn answer(member: usize, round: u64) -> [u64; 4] {
    question(member, round).map(|word| !word)
}

fn two_rounds(node: Node, ranks: usize) {
    let schedule: Rc<Schedule> = Rc::default();
    let memory = LoomMemory::new(node, &schedule, ranks * WORDS_PER_MEMBER);
    schedule.run((0..ranks).collect(), move |rank| {
        for round in 1..=2 {
            let up = |member| Mailbox::to_leader(&memory, member, round);
            let down = |member| Mailbox::to_member(&memory, member, round);
            if rank == LEADER {
                for member in 1..ranks {
                    assert_eq!(
                        up(member).take(Backoff::new()),
                        question(member, round),
                        "a stale note"
                    );
                }
                (1..ranks).for_each(|member| down(member).post(answer(member, round)));
            } else {
                up(rank).post(question(rank, round));
                assert_eq!(down(rank).take(Backoff::new()), answer(rank, round), "a stale note");
            }
        }
    });
}

models! {
    two_ranks: Exhaustive, two_rounds(Node::Sound, 2);
    three_ranks_bounded: Preemptions(2), two_rounds(Node::Sound, 3);

    #[should_panic(expected = "a stale note")]
    a_post_that_does_not_release_is_found: Exhaustive, two_rounds(Node::RelaxedStores, 2);
    #[should_panic(expected = "a stale note")]
    a_take_that_does_not_acquire_is_found: Exhaustive, two_rounds(Node::RelaxedLoads, 2);
}
