//! Of holders that want each other's keys, exactly one is refused, and the others get through.

use std::io::ErrorKind;

use sharedfp::internals::{
    AtomicOp, Backoff, Fabric, Layout, LockRequest, RangeTable, TableShape, Timeout,
};
use sharedfp::lock::Mode;
use sharedfp_loom_tests::{Guarded, Job, LoomFabric, Network};

fn barrier(fabric: &LoomFabric) {
    let mut arrived = fabric.atomic(0, AtomicOp::Add(1)).unwrap() + 1;
    while arrived < fabric.size() as u64 {
        fabric.pause(&mut Backoff::new());
        arrived = fabric.atomic(0, AtomicOp::Load).unwrap();
    }
}

fn key(number: usize) -> LockRequest {
    LockRequest::new(number as u64, number as u64, Mode::Write)
}

/// Each rank takes its own key, and once all have, asks for the next rank's.
fn want_the_next_key(network: Network, ranks: usize) {
    let shape = TableShape::for_keys(ranks, 2 * ranks);
    let job =
        Job::new(network, Layout { words: 1, ..RangeTable::<LoomFabric>::layout(shape) }, ranks);
    let home = RangeTable::new(job.home(), shape);
    let data: Vec<Guarded<()>> = (0..ranks).map(|_| Guarded::default()).collect();
    let errors = job.run(move |fabric| {
        let (own, next) = (fabric.rank(), (fabric.rank() + 1) % ranks);
        let table = RangeTable::new(fabric, shape);
        let _held = table.attempt(&[key(own)], Timeout::Zero).unwrap().unwrap();
        barrier(&table.fabric);
        let second = table.attempt(&[key(next)], Timeout::Never).map(Result::unwrap);
        data[own].replace(());
        second.map(|_held| data[next].replace(())).err().map(|error| error.kind())
    });
    assert_eq!(errors.into_iter().flatten().collect::<Vec<_>>(), [ErrorKind::Deadlock]);
    let all: Vec<_> = (0..ranks).map(key).collect();
    assert!(home.attempt(&all, Timeout::Zero).unwrap().is_ok(), "a key is still held");
}

models! {
    two_holders: Exhaustive, want_the_next_key(Network::Sound, 2);
    three_holders_bounded: Preemptions(2), want_the_next_key(Network::Sound, 3);

    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found: Exhaustive, want_the_next_key(Network::DroppedWakeUp, 2);
}
