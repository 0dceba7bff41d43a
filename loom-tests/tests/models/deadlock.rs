//! A wait that fails with `Deadlock` races with the hand-over. The waiter either leaves the queue
//! or has the lock after all, and no wake-up is left over.

use std::io::ErrorKind;
use std::time::Instant;

use sharedfp::Result;
use sharedfp::internals::{
    AtomicOp, Fabric, Layout, LockRequest, Payload, QueueLock, RangeTable, TableShape, Timeout,
    Transaction, Turnstile,
};
use sharedfp::lock::Mode;
use sharedfp_loom_tests::{Guarded, Job, LoomFabric, Network};

/// Reports a deadlock whenever a check finds a rank in the way.
#[derive(Clone)]
struct AlwaysDeadlocked(LoomFabric);

impl Fabric for AlwaysDeadlocked {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        self.0.atomic(word, op)
    }

    fn transact_with<T: Transaction>(&self, step: T, payload: Payload<'_>) -> Result<T::Reply> {
        self.0.transact_with(step, payload)
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        self.0.wake(rank, value)
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        self.0.wait(deadline)
    }

    fn wait_behind(&self, holder: impl Fn() -> Result<Option<usize>>) -> Result<Option<u64>> {
        let Some(holder) = holder()? else { return self.wait(None) };
        assert!(holder != self.rank() && holder < self.size(), "rank {holder} is not in the way");
        // Errors have no public constructor, and entering twice gives one of the right kind.
        let turnstile: Turnstile = Turnstile::default();
        let _pass = turnstile.enter(Timeout::Zero);
        turnstile.enter(Timeout::Zero).map(|_| None)
    }
}

/// Runs the closure under a lock.
type Hold = fn(&AlwaysDeadlocked, &dyn Fn()) -> Result<()>;

const QUEUE: Hold = |fabric, work| {
    let value = QueueLock(fabric).acquire()?;
    work();
    QueueLock(fabric).release(value)
};

const RANGES: Hold = |fabric, work| {
    let table = RangeTable::new(fabric.clone(), TableShape::for_ranges(3, 4));
    let mut held = table.attempt(&[LockRequest::new(0, 0, Mode::Write)], Timeout::Never)?.unwrap();
    work();
    held.release()
};

fn race(network: Network, hold: Hold, ranks: usize) {
    // The largest of the three.
    let layout: Layout = RangeTable::<LoomFabric>::layout(TableShape::for_ranges(3, 4));
    let (job, data) = (Job::new(network, layout, ranks), Guarded::default());
    let home = AlwaysDeadlocked(job.home());
    let results = job.run(move |fabric| hold(&AlwaysDeadlocked(fabric), &|| data.replace(())));
    assert!(results.contains(&Ok(())), "nobody had the lock");
    assert!(
        results.iter().flat_map(|it| it.as_ref().err()).all(|it| it.kind() == ErrorKind::Deadlock)
    );
    assert_eq!(hold(&home, &|| ()), Ok(()), "the lock went to a rank that had left");
}

models! {
    queue_two_ranks: Exhaustive, race(Network::Sound, QUEUE, 2);
    queue_three_ranks: Exhaustive, race(Network::Sound, QUEUE, 3);

    ranges_three_ranks: Exhaustive, race(Network::Sound, RANGES, 3);

    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found: Exhaustive, race(Network::DroppedWakeUp, QUEUE, 2);
}
