//! [`RangeTable`] as threads use it: what it refuses, and whom it wakes.

use std::thread;
use std::time::{Duration, Instant};

use super::Mode::{Read, Write};
use super::*;
use crate::protocol::fabric::local::{self, LocalFabric};
use crate::protocol::waiting::Blocked;

type List = RangeTable<LocalFabric>;

fn connect(ranks: usize, capacity: usize) -> impl Fn(usize) -> List {
    let shape = TableShape::for_ranges(ranks, capacity);
    let fabric_of = local::connect(List::layout(shape), ranks);
    move |rank| RangeTable::new(fabric_of(rank), shape)
}

fn key(key: u64, mode: Mode) -> LockRequest {
    LockRequest::new(key, key, mode)
}

fn take<'l>(list: &'l List, requests: &[LockRequest]) -> Granted<'l, LocalFabric> {
    list.acquire(requests, Timeout::Never).unwrap().unwrap()
}

/// Takes `requests`, and gives them up at once.
fn ask(list: &List, requests: &[LockRequest], timeout: Timeout) -> Result<Attempt<()>> {
    list.acquire(requests, timeout).map(|attempt| attempt.map(drop))
}

fn soon() -> Timeout {
    Timeout::after(Duration::from_millis(1))
}

/// Returns once a writer waits for `number`, which readers hold.
fn await_writer(bystander: &List, number: u64) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while ask(bystander, &[key(number, Read)], Timeout::Zero).unwrap().is_ok() {
        assert!(Instant::now() < deadline, "no writer is waiting");
        thread::yield_now();
    }
}

#[test]
fn a_full_list_has_room_for_internal_requests_only() {
    let list = connect(3, 1)(0);
    let refusal =
        |requests: &[LockRequest]| ask(&list, requests, Timeout::Zero).unwrap_err().kind();
    assert_eq!(refusal(&[0, 1].map(|at| key(at, Read))), ErrorKind::OutOfMemory);
    let _held = take(&list, &[key(0, Read)]);
    assert_eq!(refusal(&[key(2, Read)]), ErrorKind::OutOfMemory);
    let internal = [key(2, Read).internal()];
    // There are 16 for each rank.
    let _spares: Vec<_> = (0..3 * 16).map(|_| take(&list, &internal)).collect();
    assert_eq!(refusal(&internal), ErrorKind::OutOfMemory);
}

#[test]
fn capacities_are_from_1_to_2_to_the_24() {
    let checked =
        [0, 1, 1 << 24, (1 << 24) + 1].map(|asked| TableShape::check_capacity(asked).ok());
    assert_eq!(checked, [None, Some(1), Some(1 << 24), None]);
}

#[test]
fn only_an_upgrade_of_a_shared_lock_is_refused() {
    let [ours, theirs] = [0, 1].map(connect(2, 8));
    let _held = take(&ours, &[key(0, Read), key(1, Read)]);
    let _also_held = take(&theirs, &[key(0, Read), key(2, Read)]);
    let error = ask(&ours, &[key(0, Write)], soon()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Deadlock);
    assert_eq!(ask(&ours, &[key(0, Write)], Timeout::Zero), Ok(Err(Blocked(1))));
    assert_eq!(ask(&ours, &[key(1, Write)], soon()), Ok(Ok(())));
    assert_eq!(ask(&ours, &[key(1, Write), key(2, Write)], soon()), Ok(Err(Blocked(1))));
    let _written = take(&theirs, &[key(3, Write)]);
    assert_eq!(ask(&ours, &[LockRequest::new(1, 3, Read)], soon()), Ok(Err(Blocked(1))));
}

#[test]
fn a_holder_passes_the_writer_that_waits_for_it() {
    let [reader, writer, bystander] = [0, 1, 2].map(connect(3, 8));
    thread::scope(|scope| {
        let _held = take(&reader, &[key(0, Read)]);
        scope.spawn(|| drop(take(&writer, &[key(0, Write)])));
        await_writer(&bystander, 0);
        // Twice, since giving up the second request must not make it forget the first.
        for _ in 0..2 {
            assert_eq!(ask(&reader, &[key(0, Read)], Timeout::Zero), Ok(Ok(())));
        }
    });
}

#[test]
fn each_waiting_thread_of_a_rank_gets_its_own_key() {
    let [holder, bystander, waiters] = [0, 1, 2].map(connect(3, 8));
    thread::scope(|scope| {
        let (holder, waiters) = (&holder, &waiters);
        let [sleeper, poller] = [0, 1].map(|number| {
            let held = take(holder, &[key(number, Read)]);
            let thread = scope.spawn(move || drop(take(waiters, &[key(number, Write)])));
            await_writer(&bystander, number);
            (held, thread)
        });
        assert_eq!(ask(waiters, &[key(0, Write)], soon()), Ok(Err(Blocked(0))));
        drop(poller.0);
        poller.1.join().unwrap();
        assert_eq!(waiters.fabric.wait(Some(Instant::now())), Ok(None));
        assert!(!sleeper.1.is_finished(), "it took a wake-up for another key");
    });
    assert_eq!(ask(&holder, &[key(0, Write), key(1, Write)], Timeout::Zero), Ok(Ok(())));
}
