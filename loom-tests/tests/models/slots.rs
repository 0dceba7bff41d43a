//! The range table's short way, which only a window in the rank's own memory takes, races with the
//! queue.

use std::time::{Duration, Instant};

use sharedfp::Result;
use sharedfp::internals::{
    AtomicOp, Backoff, Fabric, LockRequest, Payload, RangeTable, TableShape, Timeout, Transaction,
};
use sharedfp::lock::Mode::{self, Read, Write};
use sharedfp_loom_tests::Network::{self, DroppedWakeUp, Sound};
use sharedfp_loom_tests::{Guarded, Job, LoomFabric};

use crate::requests::Wait::{self, Forever, Timed, Try};

struct Local(LoomFabric);

impl Fabric for Local {
    fn is_local(&self) -> bool {
        true
    }

    /// One pause outlasts the moment before queueing, so that the clock decides nothing.
    fn pause(&self, backoff: &mut Backoff) {
        while backoff.waited() < Duration::from_micros(3) {
            backoff.pause();
        }
    }

    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn atomic(&self, _: usize, _: AtomicOp) -> Result<u64> {
        unreachable!("the table has no words")
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        self.0.wait(deadline)
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        self.0.wake(rank, value)
    }

    fn transact_with<T: Transaction>(&self, step: T, payload: Payload<'_>) -> Result<T::Reply> {
        self.0.transact_with(step, payload)
    }
}

/// Each rank asks once for the one key.
fn play(network: Network, script: &'static [(Wait, Mode)]) {
    let shape = TableShape::for_ranges(script.len(), 4);
    let job = Job::new(network, RangeTable::<Local>::layout(shape), script.len());
    let (home, data) = (RangeTable::new(Local(job.home()), shape), Guarded::default());
    job.run(move |fabric| {
        let (wait, mode) = script[fabric.rank()];
        let table = RangeTable::new(Local(fabric), shape);
        match table.acquire(&[LockRequest::new(0, 0, mode)], wait.timeout()).unwrap() {
            Ok(_held) if mode == Write => data.replace(()),
            Ok(_held) => data.get(),
            Err(_) => assert!(wait != Forever && script.iter().any(|it| it.1 == Write)),
        }
    });
    let last = home.acquire(&[LockRequest::new(0, 0, Write)], Timeout::Zero);
    assert!(last.unwrap().is_ok(), "the key is still held");
}

const WRITERS: &[(Wait, Mode)] = &[(Forever, Write); 2];

models! {
    two_writers: Exhaustive, play(Sound, WRITERS);
    more_readers_than_slots: Exhaustive, play(Sound, &[(Try, Read); 3]);
    three_ranks_bounded: Preemptions(3), play(Sound, &[(Forever, Read), (Timed, Write), (Forever, Write)]);
    readers_behind_a_writer_bounded: Preemptions(3), play(Sound, &[(Forever, Write), (Forever, Read), (Try, Read)]);

    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found: Exhaustive, play(DroppedWakeUp, WRITERS);
}
