//! [`SpreadTable`] as threads use it, where time decides what happens.

use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use super::Mode::{Read, Write};
use super::*;
use crate::protocol::fabric::local::{self, LocalFabric};

type Table = SpreadTable<LocalFabric>;

/// Each rank's side, and a key of each shard.
fn connect<const RANKS: usize, const SHARDS: usize>(
    capacity: usize,
) -> ([Table; RANKS], [u64; SHARDS]) {
    let shape = TableShape::for_keys(RANKS, capacity);
    let windows = [(); SHARDS].map(|()| local::connect(Table::layout(shape), RANKS));
    let side = |rank| Table::new(windows.iter().map(|fabric_of| fabric_of(rank)).collect(), shape);
    let tables: [Table; RANKS] = std::array::from_fn(side);
    let keys =
        std::array::from_fn(|shard| (0..).find(|&key| tables[0].shard_of(key) == shard).unwrap());
    (tables, keys)
}

fn take<'t>(table: &'t Table, keys: &[(u64, Mode)]) -> Result<Spread<'t, LocalFabric>> {
    table.acquire(LockRequest::group(keys).to_vec(), Timeout::Never).map(Attempt::unwrap)
}

fn is_free(table: &Table, key: u64, mode: Mode) -> bool {
    table.acquire(LockRequest::group(&[(key, mode)]).to_vec(), Timeout::Zero).unwrap().is_ok()
}

/// Returns once a writer holds `key` or waits for it.
fn await_writer(bystander: &Table, key: u64) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while is_free(bystander, key, Read) {
        assert!(Instant::now() < deadline, "no writer is waiting");
        thread::yield_now();
    }
}

#[test]
fn keys_a_stride_apart_fill_all_shards_and_all_their_buckets() {
    let ([table], _) = connect::<1, 4>(1);
    for stride in [1, 4, 4096, 1 << 40] {
        let mut filled = [[0; 4]; 4];
        for key in (0..1600).map(|index| index * stride) {
            filled[table.shard_of(key)][crate::hash::spread(key, 4) as usize] += 1;
        }
        assert!(filled.as_flattened().iter().all(|keys| (50..150).contains(keys)), "{filled:?}");
    }
}

#[test]
fn each_shard_has_the_capacity_and_a_refused_group_keeps_nothing() {
    let ([ours, theirs], [low, high]) = connect(1);
    drop(take(&ours, &[(low, Write), (high, Write)]).unwrap());
    let _held = take(&theirs, &[(high, Read)]).unwrap();
    let error = take(&ours, &[(low, Write), (high, Read)]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(is_free(&ours, low, Write));
}

#[test]
fn a_group_that_times_out_names_the_holder_and_keeps_nothing() {
    let ([ours, theirs], [low, high]) = connect(4);
    let _held = take(&theirs, &[(high, Read)]).unwrap();
    // One ends before the first limit, and one after it.
    for timeout in [1, 20].map(Duration::from_millis) {
        let (start, group) =
            (Instant::now(), LockRequest::group(&[(low, Write), (high, Write)]).to_vec());
        assert_eq!(ours.acquire(group, Timeout::after(timeout)).unwrap().err(), Some(Blocked(1)));
        assert!(start.elapsed() >= timeout && is_free(&theirs, low, Write));
    }
}

#[test]
fn a_holder_passes_the_queue_of_another_shard_once_it_is_waited_for() {
    let ([holder, reader, writer, late], [low, high]) = connect(8);
    let ready = Barrier::new(2);
    thread::scope(|scope| {
        let _held = take(&reader, &[(high, Read)]).unwrap();
        scope.spawn(|| drop(take(&writer, &[(high, Write)]).unwrap()));
        await_writer(&late, high);
        scope.spawn(|| {
            let _held = take(&holder, &[(low, Read)]).unwrap();
            let has_passed = is_free(&holder, high, Read);
            ready.wait();
            assert!(!has_passed, "it passed while nobody waited for it");
            drop(take(&holder, &[(high, Read)]).unwrap());
        });
        ready.wait();
        thread::sleep(Duration::from_millis(10));
        // The reader keeps the writer waiting, so this ends only if the holder passes that.
        drop(take(&late, &[(low, Write)]).unwrap());
    });
}

/// The queue of the group's last part waits for the reader, and the reader for its first part.
#[test]
fn a_group_that_waits_in_a_queue_leaves_its_other_parts_to_a_holder() {
    let ([holder, reader, writer, late], [low, high]) = connect(8);
    thread::scope(|scope| {
        let _held = take(&reader, &[(high, Read)]).unwrap();
        scope.spawn(|| drop(take(&writer, &[(high, Write)]).unwrap()));
        await_writer(&late, high);
        scope.spawn(|| {
            let _held = take(&holder, &[(u64::MAX, Read)]).unwrap();
            drop(take(&holder, &[(low, Write), (high, Read)]).unwrap());
        });
        // The group's limit grows longer than the reader's.
        thread::sleep(Duration::from_millis(100));
        drop(take(&reader, &[(low, Write)]).unwrap());
    });
}

/// Turns on the last key take longer than the first limit, and someone always waits for one.
#[test]
fn a_group_is_overtaken_only_until_its_limit_outlasts_the_queue() {
    const TURN: Duration = Duration::from_millis(10);
    let ([ours, rivals @ ..], [low, high]) = connect::<3, 2>(8);
    let (turns, has_had_it) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for rival in &rivals {
            scope.spawn(|| {
                while !has_had_it.load(SeqCst) {
                    let _held = take(rival, &[(high, Write)]).unwrap();
                    assert!(turns.fetch_add(1, SeqCst) < 200, "the group starves");
                    thread::sleep(TURN);
                }
            });
        }
        await_writer(&ours, high);
        let _held = take(&ours, &[(low, Write), (high, Write)]).unwrap();
        has_had_it.store(true, SeqCst);
    });
}

#[test]
fn threads_that_nest_groups_at_random_exclude_each_other_and_all_finish() {
    const KEYS: u64 = 6;
    let (tables, _) = connect::<3, 3>(64);
    let writers = [const { AtomicU64::new(0) }; KEYS as usize];
    let play = |table: &Table, name: u64| {
        let mut random = fastrand::Rng::with_seed(name);
        let mut key = || (random.u64(..KEYS), if random.bool() { Read } else { Write });
        let check = |keys: &[(u64, Mode)]| {
            for &(key, mode) in keys {
                let writer = &writers[key as usize];
                assert_eq!(writer.swap(if mode == Write { name } else { 0 }, SeqCst), 0);
                thread::yield_now();
                assert_eq!(writer.swap(0, SeqCst), if mode == Write { name } else { 0 });
            }
        };
        for _ in 0..60 {
            let (outer, inner) = ([key(), key()], [key(), key()]);
            let _outer = take(table, &outer).unwrap();
            check(&outer);
            match take(table, &inner) {
                Ok(_inner) => check(&[outer, inner].concat()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Deadlock),
            }
        }
    };
    thread::scope(|scope| {
        for (name, table) in (1..=6).zip(tables.iter().cycle()) {
            scope.spawn(move || play(table, name));
        }
    });
    assert!((0..KEYS).all(|key| is_free(&tables[0], key, Write)));
}
