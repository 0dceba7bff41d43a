//! Groups of keys.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp::lock::Mode::{Read, Write};
use sharedfp::lock::{Algorithm, Counter, LockOptions, LockTable};
use sharedfp_testkit::{Rank, on_ranks};

use crate::bank::Bank;
use crate::locks::{MOMENT, impatiently};
use crate::support::*;

fn tables(job: &Rank) -> impl Iterator<Item = LockTable> {
    let at_home = lock_setups(job).map(|options| options.lock_table(&job.world).unwrap());
    at_home.chain(spread_tables(job))
}

fn spread_tables(job: &Rank) -> impl Iterator<Item = LockTable> {
    lock_paths(job).map(|mut it| it.algorithm(Algorithm::Cohort).lock_table(&job.world).unwrap())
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

            // Where the keys are spread, some of these pairs are on two nodes.
            for pair in [10, 20, 30, 40] {
                let (mine, theirs) = (pair + job.rank as u64, pair + 1 - job.rank as u64);
                let own =
                    [table.lock(&[(mine, Read)]).unwrap(), table.lock(&[(mine, Write)]).unwrap()];
                job.barrier();
                let refused = table
                    .lock(&[(theirs, Write)])
                    .is_err_and(|error| error.kind() == ErrorKind::Deadlock);
                drop(own);
                assert_eq!(gather(job, u8::from(refused)).iter().sum::<u8>(), 1);
            }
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

#[test]
fn a_spread_group_that_waits_keeps_no_key_from_a_holder() {
    on_ranks(&[2], |job| {
        let all: Vec<_> = (0..8).map(|key| (key, Write)).collect();
        for table in spread_tables(job) {
            // Across hosts, some of these are on a later node than the others.
            for key in 0..3 {
                let held = (job.rank == 0).then(|| table.lock(&[(key, Write)]).unwrap());
                job.barrier();
                if held.is_some() {
                    thread::sleep(Duration::from_millis(2));
                }
                drop((table.lock(&all).unwrap(), held));
                job.barrier();
            }
        }
    });
}

#[test]
fn a_spread_group_gives_way_to_a_holder_in_a_collective_call() {
    on_ranks(&[2], |job| {
        let all: Vec<_> = (0..8).map(|key| (key, Write)).collect();
        let table = spread_tables(job).next().unwrap();
        for key in 0..3 {
            let held = (job.rank == 0).then(|| table.lock(&[(key, Write)]).unwrap());
            job.barrier();
            if held.is_none() {
                let error = table.lock(&all).unwrap_err();
                assert_eq!((error.kind(), error.rank()), (ErrorKind::Deadlock, Some(0)));
            }
            Counter::new(&job.world).unwrap().close().unwrap();
            drop(held);
            job.barrier();
        }
        table.lock(&all).unwrap().release().unwrap();
    });
}

#[test]
fn each_node_of_a_spread_table_has_the_capacity() {
    on_ranks(&[2], |job| assert_capacity_of_each_node(&job.world));
}

#[test]
fn a_table_is_spread_also_beside_a_set_aside_rank() {
    on_ranks(&[4], |job| {
        if let Some(workers) = sharedfp::set_aside(&job.world, 0).unwrap() {
            assert_capacity_of_each_node(workers.communicator());
        }
    });
}

fn assert_capacity_of_each_node(comm: &impl Communicator) {
    let mut options = LockOptions::new();
    let table = options.algorithm(Algorithm::Cohort).capacity(4).lock_table(comm).unwrap();
    let (is_first, mut nodes) = (usize::from(comm.split_shared(0).rank() == 0), 0);
    comm.all_reduce_into(&is_first, &mut nodes, SystemOperation::sum());
    if comm.rank() == 0 {
        let guards: Vec<_> = (0..64).map(|key| table.lock(&[(key, Write)])).collect();
        let errors: Vec<_> = guards.iter().filter_map(|it| it.as_ref().err()).collect();
        assert_eq!(guards.len() - errors.len(), 4 * nodes);
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::OutOfMemory));
    }
}
