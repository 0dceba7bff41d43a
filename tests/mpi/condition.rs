//! Waiting until a value suits.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use mpi::Threading;
use sharedfp::lock::{Guarded, LockOptions};
use sharedfp::set_aside;
use sharedfp_testkit::{Job, on_ranks};

use crate::locks::{MOMENT, impatiently};
use crate::support::*;

/// The threads of all ranks take turns in a ring, so each turn needs a wake-up.
fn pass_round(turn: &Guarded<[u8; 3]>, own: usize, all: usize) {
    for round in 0..20 {
        let is_own = |it: &[u8; 3]| usize::from(it[1]) == round * all + own;
        let mut guard = match round % 4 {
            0 => impatiently(|timeout| turn.lock_when_timeout(timeout, is_own)),
            _ => turn.lock_when(is_own).unwrap(),
        };
        guard[1] += 1;
    }
}

#[test]
fn no_wake_up_of_any_thread_is_lost_on_any_path() {
    on_ranks(SIZES, |job| {
        for options in lock_paths(job) {
            let (turn, all) = (options.guarded(&job.world, [7, 0, 7]).unwrap(), 2 * job.size);
            thread::scope(|scope| {
                scope.spawn(|| pass_round(&turn, job.rank, all));
                pass_round(&turn, job.size + job.rank, all);
            });
            assert_eq!(turn.into_inner().unwrap(), [7, 20 * all as u8, 7]);
        }
    });
}

#[test]
fn a_rank_that_is_set_aside_serves_it() {
    Job::new(&[4]).threading(Threading::Single).run(|job| {
        let Some(workers) = set_aside(&job.world, 3).unwrap() else { return };
        let options = LockOptions::new().transport(sharedfp::Transport::Served).clone();
        let turn = options.guarded(workers.communicator(), [0; 3]).unwrap();
        pass_round(&turn, job.rank, 3);
        assert_eq!(turn.into_inner().unwrap(), [0, 60, 0]);
    });
}

#[test]
fn a_waiter_looks_again_only_after_a_change() {
    on_ranks(&[3], |job| {
        for options in lock_paths(job) {
            let (value, mut looks) = (options.guarded(&job.world, 0u64).unwrap(), 0);
            if job.rank == 0 {
                for _ in 0..20 {
                    assert_eq!(*value.lock().unwrap(), 0);
                    thread::sleep(Duration::from_millis(2));
                }
                *value.lock().unwrap() = 1;
            } else {
                drop(value.lock_when(|&it| (looks += 1, it == 1).1).unwrap());
                assert!(looks <= 2, "it looked {looks} times");
            }
            value.close().unwrap();
        }
    });
}

#[test]
fn a_wait_that_cannot_end_is_an_error() {
    on_ranks(&[2], |job| {
        let value = Guarded::new(&job.world, 0u32).unwrap();
        let kind = |error: sharedfp::Error| error.kind();
        assert_eq!(
            value.lock_when_timeout(MOMENT, |&it| it > 0).map(drop).map_err(kind),
            Err(ErrorKind::TimedOut)
        );
        let guard = value.lock().unwrap();
        assert_eq!(value.lock_when(|_| true).map(drop).map_err(kind), Err(ErrorKind::Deadlock));
        drop(guard);
        let nothing = Guarded::new(&job.world, ()).unwrap();
        drop(nothing.lock().unwrap());
        assert_says(&nothing.lock_when(|()| false).unwrap_err(), "never changes");
    });
}
