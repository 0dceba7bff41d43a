//! Waits for a value race with changes of it, with each other and with time-outs.
//!
//! A lost wake-up is a deadlock.

use std::rc::Rc;
use std::time::Instant;

use sharedfp::internals::{Condition, Fabric, Timeout};
use sharedfp::lock::Mode::Write;
use sharedfp_loom_tests::Network::{self, DroppedWakeUp, Sound};
use sharedfp_loom_tests::{LoomFabric, LoomMemory, Medium, Node};

use crate::cohort::{SERVED, connect};
use crate::requests::Wait::{self, Forever, Timed};

/// A thread's rank, and the values that it waits for in turn. It adds 1 to each, unless its time was up.
type Script = &'static [(usize, &'static [(Wait, u64)])];

/// To the lock each thread is a rank, on one of these `nodes`. Its own models have the threads.
fn run(network: Network, nodes: crate::cohort::Script, script: Script) {
    let (job, locks) = connect(SERVED, nodes, 2 * size_of::<u64>());
    let layout = Condition::<LoomFabric>::layout(nodes.len());
    let fabrics = network.connect(job.schedule(), layout, nodes.len());
    let side = |rank| {
        Rc::new(Condition {
            fabric: fabrics(rank),
            news: LoomMemory::new(Node::Sound, job.schedule(), 1),
        })
    };
    let sides = Vec::from_iter((0..nodes.len()).map(side));
    let threads = script
        .iter()
        .zip(&locks)
        .map(|(&(rank, steps), lock)| (lock.clone(), sides[rank].clone(), steps));
    let turns = job.run_threads(threads.collect(), |(lock, condition, steps)| {
        let step = |&&(wait, least): &&(Wait, u64)| {
            let taken =
                condition.acquire_when(&lock, wait.timeout(), |&it: &u64| it >= least).unwrap();
            let Ok(Some(mut held)) = taken else { return false };
            *held.change() += 1;
            condition.release(&mut held).is_ok()
        };
        steps.iter().filter(step).count() as u64
    });
    assert_eq!(
        *locks[0].acquire::<u64>(Write, Timeout::Zero).unwrap().unwrap(),
        turns.iter().sum()
    );
    for side in sides {
        assert_eq!(side.fabric.wait(Some(Instant::now())), Ok(None), "a wake-up is left");
    }
}

const APART: crate::cohort::Script = &[(0, &[]), (1, &[])];
const TWO: crate::cohort::Script = &[(0, &[]), (0, &[])];
const THREE: crate::cohort::Script = &[(0, &[]), (0, &[]), (0, &[])];

models! {
    a_change_races_a_waiter_on_another_node: Exhaustive, run(Sound, APART, &[(0, &[(Forever, 0)]), (1, &[(Forever, 1)])]);
    two_wait_for_each_other_bounded: Preemptions(3),
        run(Sound, TWO, &[(0, &[(Forever, 0), (Forever, 2)]), (1, &[(Forever, 1), (Forever, 3)])]);
    announcements_overtake_each_other_bounded: Preemptions(3),
        run(Sound, THREE, &[(0, &[(Forever, 0)]), (1, &[(Forever, 1)]), (2, &[(Forever, 2)])]);
    a_time_out_races_a_wake_up_bounded: Preemptions(4),
        run(Sound, TWO, &[(0, &[(Forever, 0)]), (1, &[(Timed, 1), (Forever, 1)])]);
    one_thread_listens_for_another_bounded: Preemptions(2),
        run(Sound, THREE, &[(0, &[(Forever, 0)]), (1, &[(Forever, 1)]), (1, &[(Forever, 2)])]);
    the_listener_leaves_bounded: Preemptions(2),
        run(Sound, THREE, &[(0, &[(Forever, 0)]), (1, &[(Timed, 9)]), (1, &[(Forever, 1)])]);
    #[should_panic(expected = "deadlock")]
    a_lost_wake_up_is_found: Exhaustive, run(DroppedWakeUp, APART, &[(0, &[(Forever, 0)]), (1, &[(Forever, 1)])]);
}
