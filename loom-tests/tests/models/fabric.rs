//! The loom fabric rejects what the real ones leave undefined, and shows all that they may do.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use sharedfp::Result;
use sharedfp::internals::{AtomicOp, Backoff, Epoch, Fabric, Layout, Payload, Transaction};
use sharedfp_loom_tests::{Job, LoomFabric, Medium, Network, Node, Search};

const LAYOUT: Layout = Layout { words: 1, bytes: 8 };

/// Reads or writes two bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Access {
    at: u8,
    writes: u8,
}

fn read(at: u8) -> Access {
    Access { at, writes: 0 }
}

fn write(at: u8) -> Access {
    Access { at, writes: 1 }
}

/// Replies with the bytes that it read last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Accesses([Access; 2]);

impl Transaction for Accesses {
    type Reply = [u8; 2];

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<[u8; 2]> {
        let mut found = [0; 2];
        for Access { at, writes } in self.0 {
            match writes {
                0 => epoch.read(at.into(), &mut found)?,
                _ => epoch.write(at.into(), &[1, 2])?,
            }
        }
        Ok(found)
    }
}

fn one_rank() -> LoomFabric {
    Job::new(Network::Sound, LAYOUT, 1).home()
}

fn epoch(accesses: [Access; 2]) {
    one_rank().transact(Accesses(accesses)).unwrap();
}

fn lawful_epochs() {
    let fabric = one_rank();
    assert_eq!(fabric.transact(Accesses([read(6), write(6)])), Ok([0, 0]));
    assert_eq!(fabric.transact(Accesses([write(4), read(6)])), Ok([1, 2]));
    assert_eq!(fabric.transact(Accesses([write(3), read(5)])), Ok([2, 1]));
}

/// Rank 1 wakes rank 0 `sent` times, and rank 0 waits `taken` times.
fn wake_ups(medium: impl Medium, sent: usize, taken: usize) {
    Job::new(medium, LAYOUT, 2).run(move |fabric| match fabric.rank() {
        0 => (0..taken).for_each(|_| assert_eq!(fabric.wait(None), Ok(Some(7)))),
        _ => (0..sent).for_each(|_| fabric.wake(0, 7).unwrap()),
    });
}

fn poll_until_set(fabric: &impl Fabric) {
    while fabric.atomic(0, AtomicOp::Load) == Ok(0) {
        fabric.pause(&mut Backoff::new());
    }
}

fn poll_for_ever(medium: impl Medium) {
    Job::new(medium, LAYOUT, 2).run(|fabric| poll_until_set(&fabric));
}

models! {
    writes_after_reads_and_beside_writes_are_accepted: Exhaustive, lawful_epochs();
    #[should_panic(expected = "overlap the write")]
    a_read_of_a_write_is_rejected: Exhaustive, epoch([write(2), read(3)]);
    #[should_panic(expected = "overlap the write")]
    a_write_over_a_write_is_rejected: Exhaustive, epoch([write(2), write(1)]);
    #[should_panic(expected = "outside the layout")]
    a_read_past_the_end_is_rejected: Exhaustive, epoch([read(0), read(7)]);
    #[should_panic(expected = "outside the layout")]
    a_write_past_the_end_is_rejected: Exhaustive, epoch([read(0), write(7)]);
    #[should_panic(expected = "outside the layout")]
    a_word_past_the_end_is_rejected: Exhaustive, drop(one_rank().atomic(1, AtomicOp::Load));
    #[should_panic(expected = "outside the job")]
    a_wake_up_for_no_rank_is_rejected: Exhaustive, one_rank().wake(1, 7).unwrap();

    #[should_panic(expected = "already pending")]
    a_second_pending_wake_up_is_rejected: Exhaustive, wake_ups(Network::Sound, 2, 2);
    #[should_panic(expected = "is left over")]
    a_leftover_wake_up_is_rejected: Exhaustive, wake_ups(Network::Sound, 1, 0);
    #[should_panic(expected = "is left over")]
    a_leftover_wake_up_in_memory_is_rejected: Exhaustive, wake_ups(Node::Sound, 1, 0);

    #[should_panic(expected = "deadlock")]
    an_endless_poll_is_a_deadlock: Exhaustive, poll_for_ever(Network::Sound);
    #[should_panic(expected = "deadlock")]
    an_endless_poll_in_memory_is_a_deadlock: Exhaustive, poll_for_ever(Node::Sound);
}

/// Every result of `program` on `ranks` ranks, over all schedules.
fn outcomes<T: Ord + Send + 'static>(
    ranks: usize,
    program: fn(LoomFabric) -> T,
) -> BTreeSet<Vec<T>> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    Search::Exhaustive.check(move || {
        let results = Job::new(Network::Sound, LAYOUT, ranks).run(program);
        record.lock().unwrap().insert(results);
    });
    std::mem::take(&mut seen.lock().unwrap())
}

#[test]
fn every_order_of_epochs_is_tried() {
    let orders = outcomes(3, |fabric| {
        for _ in 0..2 {
            fabric.transact(Accesses([read(0), write(0)])).unwrap();
        }
        Some(fabric.epoch_ranks()).filter(|order| order.len() == 6)
    });
    // 6! / (2! 2! 2!)
    assert_eq!(orders.len(), 90);
}

#[test]
fn a_wait_with_a_deadline_may_miss_a_wake_up_that_was_sent() {
    let timeouts = outcomes(2, |fabric| {
        if fabric.rank() == 0 {
            fabric.wake(1, 7).unwrap();
            fabric.atomic(0, AtomicOp::Swap(1)).unwrap();
            return 0;
        }
        poll_until_set(&fabric);
        (0..).find(|_| fabric.wait(Some(Instant::now())) == Ok(Some(7))).unwrap()
    });
    assert_eq!(timeouts, [vec![0, 0], vec![0, 1]].into());
}

#[test]
fn a_wait_with_a_deadline_times_out_without_a_wake_up() {
    let results = outcomes(1, |fabric| fabric.wait(Some(Instant::now())).unwrap());
    assert_eq!(results, [vec![None]].into());
}
