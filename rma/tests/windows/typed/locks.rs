//! Shared and exclusive locks, on one target and on several.

use std::thread;
use std::time::Duration;

use sharedfp_rma::LockKind::{Exclusive, Shared};
use sharedfp_rma::{LockAllWindow, LockWindow, Op};
use sharedfp_testkit::Rank;

use super::{give_signal, job, take_signal, with_component};

#[test]
fn shared_locks_are_held_together() {
    job(&[2]).run(|job| {
        let mut window = LockWindow::<u8>::allocate(&job.world, 1).unwrap();
        let met = window.lock(0, Shared, |epoch| {
            epoch.read(0, 0, &mut [0])?;
            give_signal(job);
            take_signal(job);
            Ok(())
        });
        met.unwrap();
    });
}

#[test]
fn transfers_between_ranks_are_atomic_and_cannot_deadlock() {
    job(&[2, 3]).run(|job| {
        const ROUNDS: usize = 12;
        let mut accounts = LockWindow::<i64>::allocate(&job.world, 1).unwrap();
        let everyone = Vec::from_iter((0..job.size).rev().map(|rank| (rank, Shared)));
        // Each rank names itself first, so locks that were taken as named would form a ring.
        let (own, next, amount) = (job.rank, (job.rank + 1) % job.size, 1 << job.rank);
        for _ in 0..ROUNDS {
            let locks = [(own, Exclusive), (next, Shared), (next, Exclusive)];
            let paid = accounts.lock_many(&locks, |epoch| {
                let mut balance = [0];
                epoch.local(|own| own[0] -= amount)?;
                epoch.read(next, 0, &mut balance)?;
                epoch.write(next, 0, &[balance[0] + amount])
            });
            paid.unwrap();

            let mut balances = vec![0; job.size];
            let audited = accounts.lock_many(&everyone, |epoch| {
                (0..).zip(balances.chunks_mut(1)).try_for_each(|(rank, it)| epoch.get(rank, 0, it))
            });
            audited.unwrap();
            assert_eq!(balances.iter().sum::<i64>(), 0, "{balances:?}");
        }
        job.barrier();
        let received = 1 << ((job.rank + job.size - 1) % job.size);
        let expected = i64::try_from(ROUNDS).unwrap() * (received - amount);
        accounts.local(|own| assert_eq!(own, [expected])).unwrap();

        let seen = accounts.lock(own, Exclusive, |epoch| {
            epoch.put(own, 0, &[77])?;
            epoch.local(|own| own[0])
        });
        assert_eq!(seen.unwrap(), 77);
        let nothing = accounts.lock_many(&[], |epoch| epoch.flush_local_all(|it| it.flush_all()));
        nothing.unwrap();
    });
}

#[test]
fn one_target_is_completed_while_another_has_a_fetch_pending() {
    // Left to itself, that component hangs in this.
    with_component("pt2pt", &[3]).run(|job| {
        let mut locked = LockWindow::allocate(&job.world, 1).unwrap();
        let mut open = LockAllWindow::allocate(&job.world, 1).unwrap();
        let fill = |own: &mut [usize]| own[0] = 10 + job.rank;
        locked.local(fill).and(open.local_all(fill)).unwrap();
        let ([one, two], mut got) = ([1, 2].map(|step| (job.rank + step) % 3), [[0]; 4]);
        let [a, b, c, d] = &mut got;
        let unlocked = locked.lock_many(&[(one, Shared), (two, Shared)], |epoch| {
            epoch.get(one, 0, a).and(epoch.get(two, 0, b))
        });
        let flushed = open.lock_all(|epoch| {
            epoch.get(one, 0, c)?;
            epoch.flush_local(two, |batch| batch.get(two, 0, d))
        });
        unlocked.and(flushed).unwrap();
        assert_eq!(got, [one, two, one, two].map(|rank| [10 + rank]));
    });
}

/// Rank 0 makes no call but the one that looks at its own flag.
fn poll_own_flag(job: &mut Rank) {
    let mut open = LockAllWindow::<u64>::allocate(&job.world, 1).unwrap();
    let mut locked = LockWindow::<u64>::allocate(&job.world, 1).unwrap();
    for step in 1..=5 {
        job.barrier();
        if job.rank == 1 {
            thread::sleep(Duration::from_millis(50));
            match step {
                1 | 2 => open.lock_all(|epoch| epoch.fetch_and_op(0, 0, Op::REPLACE, step)),
                _ => locked.lock(0, Exclusive, |it| it.write(0, 0, &[step]).map(|()| 0)),
            }
            .unwrap();
            continue;
        }
        let mut look = || match step {
            1 => open.lock_all(|epoch| epoch.load(0, 0)),
            2 => open.lock_all(|epoch| {
                while epoch.load(0, 0)? != step {}
                Ok(step)
            }),
            3 => locked.local(|own| own[0]),
            4 => locked.lock(0, Shared, |epoch| epoch.load(0, 0)),
            _ => locked.lock_many(&[(0, Exclusive)], |epoch| epoch.local(|own| own[0])),
        };
        while look().unwrap() != step {
            thread::yield_now();
        }
    }
}

#[test]
fn a_rank_that_polls_its_own_flag_sees_it_set() {
    job(&[2]).run(poll_own_flag);
}

#[test]
fn it_does_so_under_open_mpis_ucx_component_too() {
    with_component("ucx", &[2]).variable("UCX_TLS", "tcp,self").run(poll_own_flag);
}

#[test]
fn it_does_so_under_open_mpis_pt2pt_component_too() {
    with_component("pt2pt", &[2]).run(poll_own_flag);
}
