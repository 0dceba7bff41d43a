//! Mutexes, the readers' lock, the counter and turns.

use std::io::{ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{fs, thread};

use mpi::Threading;
use sharedfp::lock::{Algorithm, LockOptions, Mode, Mutex, RwLock};
use sharedfp::{Progress, Transport, set_aside};
use sharedfp_testkit::{Job, Rank, across_hosts, is_open_mpi, on_ranks};

use crate::bank::Bank;
use crate::support::*;

pub const MOMENT: Duration = Duration::from_millis(20);

fn mutexes(job: &Rank) -> impl Iterator<Item = Mutex> {
    lock_setups(job).flat_map(move |mut options| {
        let algorithms = [Algorithm::Fifo, Algorithm::Waitlist, Algorithm::Cohort].into_iter();
        algorithms.map(move |algorithm| options.algorithm(algorithm).mutex(&job.world).unwrap())
    })
}

fn rw_locks(job: &Rank) -> impl Iterator<Item = (RwLock, Algorithm)> {
    lock_setups(job).flat_map(move |mut options| {
        let algorithms = [Algorithm::Fifo, Algorithm::Cohort].into_iter();
        algorithms.map(move |it| (options.algorithm(it).rw_lock(&job.world).unwrap(), it))
    })
}

/// Retries until a time-out, which is often too short, lets it through.
pub fn impatiently<G>(lock: impl Fn(Duration) -> sharedfp::Result<G>) -> G {
    let attempt = |micros| {
        lock(Duration::from_micros(micros))
            .map_err(|error| assert_eq!(error.kind(), ErrorKind::TimedOut))
    };
    (0..).find_map(|tries| attempt(10 * tries).ok()).unwrap()
}

#[test]
fn a_mutex_guards_accounts_from_ranks_and_threads_in_every_form() {
    on_ranks(SIZES, |job| {
        for mutex in mutexes(job) {
            let bank = Bank::open(job);
            let clerk = |clerk| {
                for index in 0..30 {
                    let _guard = match index % 3 {
                        0 => mutex.lock().unwrap(),
                        1 => mutex.try_lock().unwrap().unwrap_or_else(|| mutex.lock().unwrap()),
                        _ => impatiently(|timeout| mutex.lock_timeout(timeout)),
                    };
                    bank.audit();
                    bank.transfer(Bank::pair(clerk, index));
                }
            };
            let first = 2 * job.rank;
            thread::scope(|scope| {
                scope.spawn(|| clerk(first));
                clerk(first + 1);
            });
            mutex.close().unwrap();
            bank.assert_transfers(2 * job.size, 30);
        }
    });
}

#[test]
fn a_time_out_names_the_holder_and_unwinding_releases() {
    on_ranks(SEVERAL, |job| {
        for mutex in mutexes(job) {
            let guard = (job.rank == 1).then(|| mutex.lock().unwrap());
            job.barrier();
            if job.rank == 1 {
                assert_eq!(mutex.lock().unwrap_err().kind(), ErrorKind::Deadlock);
            } else {
                assert!(mutex.try_lock().unwrap().is_none());
                let error = mutex.lock_timeout(MOMENT).unwrap_err();
                assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)));
                assert_says(&error, "rank 1");
            }
            job.barrier();
            let unwind = AssertUnwindSafe(move || {
                let _guard = guard;
                panic::resume_unwind(Box::new(()));
            });
            assert!(panic::catch_unwind(unwind).is_err());
            mutex.lock_timeout(Duration::MAX).unwrap().release().unwrap();
        }
    });
}

#[test]
fn readers_share_and_never_see_half_a_transfer() {
    on_ranks(SIZES, |job| {
        for (lock, algorithm) in rw_locks(job) {
            let bank = Bank::open(job);
            let reading = lock.read().unwrap();
            job.barrier();
            match algorithm {
                Algorithm::Cohort => {
                    assert_eq!(lock.try_write().unwrap_err().kind(), ErrorKind::Deadlock)
                }
                _ => assert_eq!(lock.try_write().unwrap().is_some(), job.size == 1),
            }
            job.barrier();
            drop(reading);
            for index in 0..30 {
                let writing = if index % 2 == 0 {
                    lock.write().unwrap()
                } else {
                    impatiently(|timeout| lock.write_timeout(timeout))
                };
                bank.transfer(Bank::pair(job.rank, index));
                drop(writing);
                let _reading = impatiently(|timeout| lock.read_timeout(timeout));
                bank.audit();
            }
            lock.close().unwrap();
            bank.assert_transfers(job.size, 30);
        }
    });
}

#[test]
fn a_waiting_writer_keeps_new_readers_out() {
    let check = |job: &Rank, algorithm| {
        let lock = LockOptions::new().algorithm(algorithm).rw_lock(&job.world).unwrap();
        let [seen, wrote] =
            ["seen", "wrote"].map(|name| job.coherent_dir.join(format!("{name}-{algorithm:?}")));
        let reading = (job.rank == 0).then(|| lock.read().unwrap());
        job.barrier();
        match job.rank {
            0 => {
                stay_out_of_mpi_until(|| seen.exists());
                // The holder itself may read again, or it would wait for its own waiter.
                drop((lock.read().unwrap(), reading));
            }
            1 => {
                let _writing = lock.write().unwrap();
                fs::write(wrote, "").unwrap();
            }
            _ => {
                while lock.try_read().unwrap().is_some() {}
                assert_eq!(lock.read_timeout(MOMENT).unwrap_err().rank(), Some(0));
                fs::write(seen, "").unwrap();
                let _reading = lock.read().unwrap();
                assert!(wrote.exists());
            }
        }
    };
    on_ranks(&[3], |job| {
        check(job, Algorithm::Fifo);
        check(job, Algorithm::Cohort);
    });
}

#[test]
fn a_counter_hands_out_each_number_once() {
    on_ranks(SIZES, |job| {
        for options in lock_setups(job) {
            let mut counter = options.counter(&job.world).unwrap();
            let mine: [u64; 50] = std::array::from_fn(|_| counter.fetch_add(1).unwrap());
            let total = counter.reset(7).unwrap();
            let mut all = gather(job, mine).concat();
            all.sort_unstable();
            assert_eq!(all, (0..total).collect::<Vec<_>>());
            assert_eq!(counter.load().unwrap(), 7);
        }
    });
}

#[test]
fn turns_go_round_in_rank_order() {
    on_ranks(SIZES, |job| {
        for (index, options) in lock_setups(job).enumerate() {
            let turns = options.turns(&job.world).unwrap();
            if job.rank > 0 {
                assert!(turns.try_wait().unwrap().is_none());
                assert_eq!(turns.wait_timeout(MOMENT).unwrap_err().rank(), Some(0));
            }
            job.barrier();
            let path = job.coherent_dir.join(index.to_string());
            let mut log = fs::File::options().append(true).create(true).open(&path).unwrap();
            for _ in 0..20 {
                let _turn = impatiently(|timeout| turns.wait_timeout(timeout));
                assert_eq!(turns.wait().unwrap_err().kind(), ErrorKind::Deadlock);
                log.write_all(&[job.rank as u8]).unwrap();
            }
            turns.close().unwrap();
            assert_eq!(fs::read(path).unwrap(), [0, 1, 2, 3][..job.size].repeat(20));
        }
    });
}

#[test]
fn a_set_aside_rank_serves_every_kind() {
    Job::new(&[3, 4]).threading(Threading::Single).run(|job| {
        let bank = Bank::open(job);
        let Some(workers) = set_aside(&job.world, job.size - 1).unwrap() else {
            return bank.assert_transfers(job.size - 1, 40);
        };
        let (comm, options) =
            (workers.communicator(), LockOptions::new().transport(Transport::Served).clone());
        let mutex = options.mutex(comm).unwrap();
        assert_eq!(mutex.route().progress(), Progress::SetAsideRank);
        for index in 0..20 {
            let _guard = mutex.lock().unwrap();
            bank.transfer(Bank::pair(job.rank, index));
        }
        let table = options.lock_table(comm).unwrap();
        for index in 20..40 {
            let (from, to) = Bank::pair(job.rank, index);
            let _guard = table.lock(&[(from, Mode::Write), (to, Mode::Write)]).unwrap();
            bank.transfer((from, to));
        }
        let (turns, counter) = (options.turns(comm).unwrap(), options.counter(comm).unwrap());
        let _turn = turns.wait().unwrap();
        assert_eq!(counter.fetch_add(1).unwrap(), job.rank as u64);
    });
}

#[test]
fn any_rank_can_be_the_home_and_rank_0_is_then_not_needed() {
    on_ranks(SEVERAL, |job| {
        let home = job.size - 1;
        for (index, mut options) in lock_paths(job).enumerate() {
            let (mutex, counter) = (
                options.home(home).mutex(&job.world).unwrap(),
                options.counter(&job.world).unwrap(),
            );
            let table = options.lock_table(&job.world).unwrap();
            assert_eq!(mutex.route().home(), home);
            assert!(mutex.route().to_string().contains(&format!("rank {home}")));
            // Open MPI 5 keeps a part of every `MPI_Win_lock` at rank 0.
            if across_hosts() && is_open_mpi() && mutex.route().transport() == Transport::Rma {
                continue;
            }
            let done = job.coherent_dir.join(index.to_string());
            if job.rank == 0 {
                stay_out_of_mpi_until(|| done.exists());
            }
            let _guards = (mutex.lock().unwrap(), table.lock(&[(7, Mode::Write)]).unwrap());
            let before = counter.fetch_add(1).unwrap() as usize;
            assert_eq!(before == job.size - 1, job.rank == 0);
            if before == job.size - 2 {
                fs::write(done, "").unwrap();
            }
        }
        let outside = LockOptions::new().home(job.size).mutex(&job.world);
        assert_says(&same_error(job, outside, ErrorKind::InvalidInput), "cannot be the home");
    });
}

#[test]
fn unequal_options_or_kinds_are_refused_everywhere() {
    on_ranks(&[2], |job| {
        let mut options = LockOptions::new();
        same_error(job, options.capacity(0).lock_table(&job.world), ErrorKind::InvalidInput);
        same_error(
            job,
            options.capacity(1 + job.rank).rw_lock(&job.world),
            ErrorKind::InvalidInput,
        );
        let result = if job.rank == 0 {
            Mutex::new(&job.world).map(drop)
        } else {
            RwLock::new(&job.world).map(drop)
        };
        assert_says(&result.unwrap_err(), "rank 1 is in RwLock::new");
    });
}
