//! Two threads of rank 0 share its side of a protocol, and compete with rank 1.

use std::rc::Rc;

use sharedfp::Strategy::QueueLock;
use sharedfp::internals::{LockRequest, Pointer, RangeTable, TableShape, Timeout, Turnstile};
use sharedfp::lock::Mode;
use sharedfp_loom_tests::{Guarded, Job, LoomFabric, LoomMemory, Network, Node};

/// Whether a rank's threads pass one turnstile. One for each is the fault.
#[derive(Clone, Copy, PartialEq)]
enum Turnstiles {
    PerRank,
    PerThread,
}
use Turnstiles::{PerRank, PerThread};

/// The side of each thread: rank 1's, and rank 0's twice.
fn sides<T>(
    job: &Job<LoomFabric>,
    turnstiles: Turnstiles,
    side: impl Fn(LoomFabric, Turnstile<LoomMemory>) -> T,
) -> Vec<Rc<T>> {
    let turnstile = || Turnstile(LoomMemory::new(Node::Sound, job.schedule(), 1));
    let side = |rank| Rc::new(side(job.fabric(rank), turnstile()));
    let first = side(0);
    let second = if turnstiles == PerRank { Rc::clone(&first) } else { side(0) };
    vec![side(1), first, second]
}

fn reserve(turnstiles: Turnstiles) {
    let job = Job::new(Network::Sound, Pointer::<LoomFabric>::layout(QueueLock, 2), 2);
    let sides =
        sides(&job, turnstiles, |fabric, it| Pointer::with_turnstile(fabric, QueueLock, it));
    let mut starts = job.run_threads(sides, |pointer| pointer.reserve(1).unwrap());
    starts.sort_unstable();
    assert_eq!(starts, [0, 1, 2], "a gap or an overlap");
}

/// Each thread locks a span of the keys 0 and 1. Of two that wait in one rank, one must poll.
fn lock(turnstiles: Turnstiles, spans: [(u64, u64); 3]) {
    let shape = TableShape::for_ranges(2, 4);
    let job = Job::new(Network::Sound, RangeTable::<LoomFabric>::layout(shape), 2);
    let sides = sides(&job, turnstiles, |fabric, it| RangeTable::with_turnstile(fabric, shape, it));
    let (home, data) = (RangeTable::new(job.home(), shape), <[Guarded<()>; 2]>::default());
    job.run_threads(sides.into_iter().zip(spans).collect(), move |(table, (first, last))| {
        let request = LockRequest::new(first, last, Mode::Write);
        let _held = table.acquire(&[request], Timeout::Never).unwrap().unwrap();
        (first..=last).for_each(|key| data[key as usize].replace(()));
    });
    let all = LockRequest::new(0, 1, Mode::Write);
    assert!(home.attempt(&[all], Timeout::Zero).unwrap().is_ok(), "a key is still held");
}

const ONE_KEY: [(u64, u64); 3] = [(0, 0); 3];
/// One release sets both threads of rank 0 free.
const TWO_KEYS: [(u64, u64); 3] = [(0, 1), (0, 0), (1, 1)];

models! {
    pointer_bounded: Preemptions(3), reserve(PerRank);
    one_key_bounded: Preemptions(3), lock(PerRank, ONE_KEY);
    two_keys_bounded: Preemptions(3), lock(PerRank, TWO_KEYS);

    // The second thread marks the holder's byte as waiting, so the rank hands over to itself.
    #[should_panic(expected = "overlap the write")]
    two_threads_in_one_waitlist_byte_are_found: Exhaustive, reserve(PerThread);
    #[should_panic(expected = "a wake-up is already pending")]
    two_sleepers_are_found_bounded: Preemptions(3), lock(PerThread, TWO_KEYS);
}
