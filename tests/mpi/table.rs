//! Groups of keys.

use std::io::ErrorKind;
use std::thread;

use sharedfp::lock::Mode::{Read, Write};
use sharedfp::lock::{LockOptions, LockTable};
use sharedfp_testkit::{Rank, on_ranks};

use crate::bank::Bank;
use crate::locks::{MOMENT, impatiently};
use crate::support::*;

fn tables(job: &Rank) -> impl Iterator<Item = LockTable> {
    lock_setups(job).map(|options| options.lock_table(&job.world).unwrap())
}

#[test]
fn groups_in_any_order_guard_accounts() {
    on_ranks(SIZES, |job| {
        let all: Vec<_> = (0..Bank::ACCOUNTS).map(|account| (account, Read)).collect();
        for table in tables(job) {
            let bank = Bank::open(job);
            let clerk = |clerk| {
                for index in 0..20 {
                    let (from, to) = Bank::pair(clerk, index);
                    let keys = [(from, Read), (to, Write), (from, Write)];
                    let guard = if index % 2 == 0 {
                        table.lock(&keys).unwrap()
                    } else {
                        impatiently(|timeout| table.lock_timeout(&keys, timeout))
                    };
                    bank.transfer((from, to));
                    guard.release().unwrap();
                    if index % 5 == 0 {
                        let _guard = table.lock(&all).unwrap();
                        bank.audit();
                    }
                }
            };
            let first = 2 * job.rank;
            thread::scope(|scope| {
                scope.spawn(|| clerk(first));
                clerk(first + 1);
            });
            table.close().unwrap();
            bank.assert_transfers(2 * job.size, 20);
        }
    });
}

#[test]
fn a_group_is_all_or_none_and_each_guard_counts() {
    on_ranks(&[2], |job| {
        for table in tables(job) {
            let take = |mode| table.lock(&[(u64::MAX, mode)]).unwrap();
            let mut guards =
                if job.rank == 0 { vec![take(Write), take(Write), take(Read)] } else { vec![] };
            for is_free in [(false, false), (false, false), (true, false), (true, true)] {
                job.barrier();
                if job.rank == 1 {
                    let can =
                        |mode| table.try_lock(&[(3, Write), (u64::MAX, mode)]).unwrap().is_some();
                    assert_eq!((can(Read), can(Write)), is_free);
                    let waited = table.lock_timeout(&[(3, Write), (u64::MAX, Write)], MOMENT);
                    assert_eq!(
                        waited.err().and_then(|error| error.rank()),
                        (!is_free.1).then_some(0)
                    );
                }
                job.barrier();
                if job.rank == 0 {
                    assert!(table.try_lock(&[(3, Write)]).unwrap().is_some());
                    guards = guards.into_iter().skip(1).collect();
                }
            }
            table.lock(&[]).unwrap().release().unwrap();
        }
    });
}

#[test]
fn waits_that_could_never_end_are_refused() {
    on_ranks(&[2], |job| {
        for table in tables(job) {
            let shared = table.lock(&[(1, Read)]).unwrap();
            job.barrier();
            let error = table.lock(&[(1, Write)]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Deadlock);
            assert_says(&error, "upgrading");
            job.barrier();
            drop(shared);

            let (mine, theirs) = (10 + job.rank as u64, 11 - job.rank as u64);
            let own = [table.lock(&[(mine, Read)]).unwrap(), table.lock(&[(mine, Write)]).unwrap()];
            job.barrier();
            let refused = table
                .lock(&[(theirs, Write)])
                .is_err_and(|error| error.kind() == ErrorKind::Deadlock);
            drop(own);
            assert_eq!(gather(job, u8::from(refused)).iter().sum::<u8>(), 1);
        }
    });
}

#[test]
fn ten_thousand_keys_fit_and_past_the_capacity_is_an_error() {
    on_ranks(&[2], |job| {
        let table = LockTable::new(&job.world).unwrap();
        let keys: Vec<_> =
            (0..5000).map(|key| ((2 * key + job.rank as u64) << 20, Write)).collect();
        let held: Vec<_> = if job.rank == 0 {
            keys.chunks(1).map(|key| table.lock(key).unwrap()).collect()
        } else {
            vec![table.lock(&keys).unwrap()]
        };
        job.barrier();
        assert!(
            keys.iter()
                .step_by(50)
                .all(|key| table.try_lock(&[(key.0 ^ 1 << 20, Read)]).unwrap().is_none())
        );
        job.barrier();
        drop(held);

        let small = LockOptions::new().capacity(4).lock_table(&job.world).unwrap();
        let guard = small.lock(&keys[..2]).unwrap();
        job.barrier();
        for too_many in [&keys[2..3], &keys] {
            let error = small.lock(too_many).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert_says(&error, "more than 4 locks");
        }
        job.barrier();
        drop(guard);
        small.lock(&keys[2..4]).unwrap().release().unwrap();
    });
}

#[test]
fn neither_other_keys_nor_other_threads_cost_a_waiter_its_place() {
    on_ranks(&[3], |job| {
        let table = LockTable::new(&job.world).unwrap();
        let held = (job.rank == 0).then(|| table.lock(&[(1, Read), (2, Read)]).unwrap());
        job.barrier();
        thread::scope(|scope| {
            if job.rank == 1 {
                for key in [1, 2] {
                    let table = &table;
                    scope.spawn(move || drop(table.lock(&[(key, Write)]).unwrap()));
                }
            } else if job.rank == 2 {
                // This ends only once both writers are queued, and keep this reader out.
                let _unrelated = table.lock(&[(9, Write)]).unwrap();
                while [1, 2].iter().any(|&key| table.try_lock(&[(key, Read)]).unwrap().is_some()) {}
            }
            job.barrier();
            drop(held);
        });
    });
}
