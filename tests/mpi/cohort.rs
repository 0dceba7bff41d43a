//! Locks that stay on a node, and the values that travel with them.

use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{fs, thread};

use mpi::Threading;
use sharedfp::lock::{Algorithm, Guarded, LockOptions, RwGuarded};
use sharedfp::{Progress, Transport, set_aside};
use sharedfp_testkit::{Job, on_ranks};

use crate::locks::{MOMENT, impatiently};
use crate::support::*;

/// Of a length that is not whole words. All bytes are equal between turns.
type Page = [u8; 1003];

fn advance(page: &mut Page) {
    assert_whole(page);
    *page = page.map(|byte| byte.wrapping_add(1));
}

fn assert_whole(page: &Page) {
    assert_eq!(*page, [page[0]; 1003]);
}

#[test]
fn no_update_of_any_thread_is_lost_on_any_path() {
    on_ranks(SIZES, |job| {
        for options in lock_paths(job) {
            let counts = options.guarded(&job.world, [100 + job.rank as u64; 8]).unwrap();
            let count = |index: usize| {
                for turn in 0..90 {
                    let mut guard = match turn % 3 {
                        0 => counts.lock().unwrap(),
                        1 => counts.try_lock().unwrap().unwrap_or_else(|| counts.lock().unwrap()),
                        _ => impatiently(|timeout| counts.lock_timeout(timeout)),
                    };
                    assert_eq!(guard[index], 100 + turn);
                    guard[index] += 1;
                    drop(guard);
                    thread::yield_now();
                }
            };
            let first = 2 * job.rank;
            thread::scope(|scope| {
                scope.spawn(|| count(first));
                count(first + 1);
            });
            let expected =
                std::array::from_fn(|index| if index < 2 * job.size { 190 } else { 100 });
            assert_eq!(counts.into_inner().unwrap(), expected);
        }
    });
}

#[test]
fn readers_see_whole_values_that_never_go_back() {
    on_ranks(SIZES, |job| {
        for options in lock_paths(job) {
            let page: RwGuarded<Page> = options.rw_guarded(&job.world, [3; 1003]).unwrap();
            let work = || {
                let mut last = 3;
                for turn in 0..150 {
                    if turn % 5 == 0 {
                        let mut guard = impatiently(|timeout| page.write_timeout(timeout));
                        advance(&mut guard);
                        last = guard[0];
                    }
                    let guard = match turn % 3 {
                        0 => page.read().unwrap(),
                        1 => page.try_read().unwrap().unwrap_or_else(|| page.read().unwrap()),
                        _ => impatiently(|timeout| page.read_timeout(timeout)),
                    };
                    assert_whole(&guard);
                    assert!(guard[0] >= last);
                    last = guard[0];
                    thread::yield_now();
                    assert_eq!(*page.read().unwrap(), *guard);
                }
            };
            thread::scope(|scope| {
                scope.spawn(work);
                work();
            });
            assert_eq!(page.into_inner().unwrap(), [3 + 60 * job.size as u8; 1003]);
        }
    });
}

#[test]
fn a_try_takes_what_an_earlier_holder_left_idle_and_readers_share() {
    on_ranks(SEVERAL, |job| {
        for options in lock_paths(job) {
            let value = options.rw_guarded(&job.world, 0usize).unwrap();
            for writer in 0..job.size {
                if job.rank == writer {
                    *value.try_write().unwrap().unwrap() += 1;
                }
                job.barrier();
                let reading = value.try_read().unwrap().unwrap();
                assert_eq!(*reading, writer + 1);
                assert_eq!(value.write().unwrap_err().kind(), ErrorKind::Deadlock);
                job.barrier();
                drop(reading);
                job.barrier();
            }
        }
    });
}

#[test]
fn a_node_that_computes_gives_the_value_up() {
    on_ranks(SEVERAL, |job| {
        let (value, done) = (Guarded::new(&job.world, 0u8).unwrap(), job.coherent_dir.join("done"));
        let last = job.size - 1;
        if job.rank == last {
            *value.lock().unwrap() = 7;
        }
        job.barrier();
        if job.rank == 0 {
            assert_eq!(*value.lock().unwrap(), 7);
            fs::write(&done, "").unwrap();
        }
        stay_out_of_mpi_until(|| done.exists());
    });
}

#[test]
fn a_busy_node_begins_at_most_64_turns_while_another_waits() {
    on_ranks(&[4], |job| {
        for options in lock_paths(job) {
            // The turns of ranks 2 and 3, and whether rank 0 has had its own.
            let state = options.guarded(&job.world, [0u32; 2]).unwrap();
            let first = (job.rank == 2).then(|| state.lock().unwrap());
            job.barrier();
            if job.rank == 0 {
                let mut guard = state.lock().unwrap();
                assert!(guard[0] <= 64, "{} turns went first", guard[0]);
                guard[1] = 1;
            } else if job.rank > 1 {
                // Far longer than rank 0 needs to ask.
                thread::sleep(15 * MOMENT);
                drop(first);
                while let [turns, 0] = &mut *state.lock().unwrap() {
                    *turns += 1;
                    // The neighbour is then always waiting.
                    thread::sleep(Duration::from_micros(200));
                }
            }
        }
    });
}

#[test]
fn a_panic_releases_the_value_with_its_changes() {
    on_ranks(SEVERAL, |job| {
        let value = Guarded::new(&job.world, 0.5f64).unwrap();
        let unwind = AssertUnwindSafe(|| {
            let mut guard = value.lock().unwrap();
            *guard += 1.0;
            assert_eq!(value.try_lock().unwrap_err().kind(), ErrorKind::Deadlock);
            panic::resume_unwind(Box::new("on purpose"));
        });
        assert_eq!(panic::catch_unwind(unwind).unwrap_err().downcast_ref(), Some(&"on purpose"));
        assert_eq!(value.into_inner().unwrap(), 0.5 + job.size as f64);
    });
}

#[test]
fn waiting_for_a_holder_that_is_in_a_collective_call_is_an_error() {
    on_ranks(&[4], |job| {
        let value = RwGuarded::new(&job.world, 0u8).unwrap();
        let reading = (job.rank == 3).then(|| value.read().unwrap());
        job.barrier();
        if job.rank < 2 {
            assert_eq!(value.write().unwrap_err().kind(), ErrorKind::Deadlock);
        }
        drop((LockOptions::new().counter(&job.world).unwrap(), reading));
        *value.write().unwrap() += 1;
        assert_eq!(value.into_inner().unwrap(), 4);
    });
}

#[test]
fn a_set_aside_rank_carries_the_value_where_there_are_no_threads() {
    Job::new(&[3, 4]).threading(Threading::Single).run(|job| {
        let Some(workers) = set_aside(&job.world, job.size - 1).unwrap() else { return };
        for home in [0, job.size - 2] {
            let options = LockOptions::new().transport(Transport::Served).home(home).clone();
            let page: RwGuarded<Page> =
                options.rw_guarded(workers.communicator(), [0; 1003]).unwrap();
            assert_eq!(page.route().progress(), Progress::SetAsideRank);
            for _ in 0..80 {
                advance(&mut page.write().unwrap());
                assert_whole(&page.read().unwrap());
            }
            assert_eq!(page.into_inner().unwrap(), [80 * (job.size as u8 - 1); 1003]);
        }
    });
}

#[test]
fn other_types_or_algorithms_are_refused_everywhere() {
    on_ranks(&[2], |job| {
        let mixed = match job.rank {
            0 => Guarded::new(&job.world, 0u64).map(drop),
            _ => Guarded::new(&job.world, 0f64).map(drop),
        };
        assert_says(&same_error(job, mixed, ErrorKind::InvalidInput), "same type");
        let fifo = LockOptions::new().algorithm(Algorithm::Fifo).guarded(&job.world, 0u8);
        assert_says(&same_error(job, fifo, ErrorKind::InvalidInput), "Cohort");
        assert_eq!(Guarded::new(&job.world, [0u8; 0]).unwrap().into_inner().unwrap(), [0u8; 0]);
    });
}

#[test]
fn a_capacity_or_a_forgotten_guard_of_another_lock_refuses_no_turn() {
    on_ranks(&[4], |job| {
        for _ in 0..3 {
            let count = LockOptions::new().capacity(1).guarded(&job.world, 0usize).unwrap();
            *count.lock().unwrap() += 1;
            assert_eq!(count.into_inner().unwrap(), job.size);
            let left = RwGuarded::new(&job.world, 0u8).unwrap();
            drop(left.write().unwrap());
            job.barrier();
            std::mem::forget(left.read().unwrap());
            left.close().unwrap();
        }
    });
}

#[test]
fn naming_the_default_algorithm_is_no_disagreement() {
    on_ranks(&[2], |job| {
        let mut options = LockOptions::new();
        if job.rank == 1 {
            options.algorithm(Algorithm::Fifo);
        }
        options.mutex(&job.world).unwrap().close().unwrap();
        assert_eq!(options.guarded(&job.world, 0u8).unwrap_err().rank(), Some(1));
    });
}
