//! Errors and panics leave no rank waiting, and no memory in use by both MPI and the program.

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, mem, thread};

use mpi::Threading;
use sharedfp_rma::{Error, Result};
use sharedfp_rma::{FenceWindow, LockAllWindow, LockKind, LockWindow, PscwWindow};
use sharedfp_testkit::{Job, is_open_mpi};

use super::{assert_refused, is_open_mpi_4, job};

/// Unwinds without the hook that would end the job.
fn unwind<T>() -> T {
    panic::resume_unwind(Box::new(()))
}

fn unwinds<T>(body: impl FnOnce() -> T) -> bool {
    panic::catch_unwind(AssertUnwindSafe(body)).is_err()
}

#[test]
fn a_window_that_the_ranks_disagree_on_is_refused_on_all() {
    job(&[2]).run(|job| {
        let world = &job.world;
        let (types, modes) = match job.rank {
            0 => (
                FenceWindow::<u64>::allocate(world, 1).map(drop),
                FenceWindow::<u64>::allocate(world, 1).map(drop),
            ),
            _ => (
                FenceWindow::<f64>::allocate(world, 1).map(drop),
                LockWindow::<u64>::allocate(world, 1).map(drop),
            ),
        };
        assert_refused(types, "different elements or modes");
        assert_refused(modes, "different elements or modes");
        assert_refused(FenceWindow::<()>::allocate(world, 1), "size of zero");
        assert_refused(LockWindow::<u64>::allocate(world, job.rank << 61), "too large a window");
        match PscwWindow::<u8>::allocate(world, 1, &[job.rank + 1]) {
            made if job.rank == 1 => assert_refused(made, "no rank 2"),
            made => assert!(matches!(made, Err(Error::Peer(1)))),
        }

        let mut open = LockAllWindow::<u8>::allocate(world, 1).unwrap();
        if job.rank == 0 {
            assert_refused(open.local_all(|_| ()), "different collective calls");
        }
        open.free().unwrap();
    });
}

#[test]
fn a_window_beyond_the_memory_is_refused_on_all() {
    job(&[4]).run(|job| {
        // The first lengths add up to a few pages, modulo 2^64.
        for len in [1 << 62, (job.rank % 2) << 50] {
            assert_refused(FenceWindow::<u8>::allocate(&job.world, len), "too large a window");
        }
    });
}

#[test]
fn a_window_beyond_open_mpis_backing_directory_is_refused_on_all() {
    Job::new(&[2]).on_one_host().run(|job| {
        if is_open_mpi_4() && !env::vars().any(|(name, _)| name.starts_with("OMPI_MCA_osc")) {
            let report = Command::new("df").args(["-B1", "--output=size", "/dev/shm"]).output();
            let report = String::from_utf8(report.unwrap().stdout).unwrap();
            let size: usize = report.lines().last().unwrap().trim().parse().unwrap();
            assert_refused(FenceWindow::<u8>::allocate(&job.world, size / 2), "free in /dev/shm");
        }
    });
}

#[test]
fn a_fence_fails_on_all_ranks_or_on_none() {
    job(&[3]).run(|job| {
        let mut window = FenceWindow::<u8>::allocate(&job.world, 1).unwrap();
        window.local(|own| own[0] = 5).unwrap();
        let failed = window.fence(|epoch| epoch.put(job.rank, job.rank % 2, &[5]));
        match job.rank {
            1 => assert_refused(failed, "lie outside"),
            _ => assert!(matches!(failed, Err(Error::Peer(1)))),
        }

        let mut got = [0];
        if job.rank == 2 {
            assert!(unwinds(
                || window.fence(|epoch| epoch.get(0, 0, &mut got).map(|()| unwind::<()>()))
            ));
        } else {
            assert!(matches!(window.fence(|epoch| epoch.get(0, 0, &mut got)), Err(Error::Peer(2))));
        }
        assert_eq!(got, [5]);
        window.fence(|_| Ok(())).and(window.free()).unwrap();
    });
}

#[test]
fn a_failure_spreads_along_a_chain_of_neighbours() {
    job(&[4]).run(|job| {
        let chain = || PscwWindow::<u8>::allocate(&job.world, 1, &[job.rank.saturating_sub(1)]);
        // Rank 0 fails in its second epoch. With few epochs, that does not reach the far end.
        for epochs in [3, 9] {
            let (mut window, mut passed) = (chain().unwrap(), 0);
            let ended = (0..epochs).try_for_each(|number| {
                let fails = job.rank == 0 && number == 1;
                window.epoch(|_| if fails { Err(Error::Invalid("no".into())) } else { Ok(()) })?;
                passed += 1;
                Ok(())
            });
            assert_eq!(passed, job.rank.max(1).min(epochs));
            match job.rank {
                0 => assert_refused(ended, "no"),
                rank if rank >= epochs => ended.unwrap(),
                rank => assert!(matches!(ended, Err(Error::Peer(peer)) if peer == rank - 1)),
            }
            window.free().unwrap();
        }

        let mut window = chain().unwrap();
        if job.rank != 2 {
            let ended: Result<()> = (0..9).try_for_each(|_| window.epoch(|_| Ok(())));
            assert!(matches!(ended, Err(Error::Peer(_))));
            assert!(matches!(window.epoch(|_| Ok(())), Err(Error::Peer(_))));
        }
        window.free().unwrap();
    });
}

#[test]
fn a_panic_releases_its_locks_and_completes_its_transfers() {
    job(&[2]).run(|job| {
        let mut locked = LockWindow::<u8>::allocate(&job.world, 1).unwrap();
        let mut open = LockAllWindow::<u8>::allocate(&job.world, 1).unwrap();
        let (other, all) = (1 - job.rank, [0, 1].map(|rank| (rank, LockKind::Exclusive)));
        let fail = |started: Result<()>| started.map(|()| unwind::<()>());
        assert!(unwinds(|| locked.lock_many(&all, |epoch| fail(epoch.put(other, 0, &[3])))));
        assert!(unwinds(|| open.lock_all(|epoch| fail(epoch.put(other, 0, &[4])))));
        assert!(unwinds(|| locked.local(|_| unwind::<()>())));
        let panicked = unwinds(|| open.local_all(|_| (job.rank == 0).then(unwind::<()>)).unwrap());
        assert_eq!(panicked, job.rank == 0);
        assert_eq!(locked.local(|own| own[0]).unwrap(), 3);
        assert_eq!(open.local_all(|own| own[0]).unwrap(), 4);
    });
}

#[test]
fn windows_that_a_panic_drops_are_freed_when_mpi_ends() {
    job(&[2]).run(|job| {
        let mut fenced = FenceWindow::<u8>::allocate(&job.world, 1).unwrap();
        let mut paired = PscwWindow::<u8>::allocate(&job.world, 1, &[0]).unwrap();
        if job.rank == 0 {
            assert!(unwinds(move || {
                let (mut fenced, _paired) = (fenced, paired);
                fenced.fence(|_| unwind::<Result<()>>())
            }));
        } else {
            assert!(matches!(fenced.fence(|_| Ok(())), Err(Error::Peer(0))));
            assert!(matches!(paired.epoch(|_| Ok(())), Err(Error::Peer(0))));
            paired.free().and(fenced.free()).unwrap();
        }
        job.finalize_at_once();
    });
}

#[test]
fn a_failure_that_cannot_reach_a_rank_ends_the_job() {
    job(&[3]).run_to_failure(
        |job| {
            let line = [job.rank.saturating_sub(1)];
            let mut first = PscwWindow::<u8>::allocate(&job.world, 1, &line).unwrap();
            let mut second = PscwWindow::<u8>::allocate(&job.world, 1, &line).unwrap();
            let at = usize::from(job.rank == 0);
            // The last rank goes on to the first window, while its neighbour frees the second.
            while first
                .epoch(|_| Ok(()))
                .and_then(|()| second.epoch(|it| it.put(line[0], at, &[1])))
                .is_ok()
            {}
            fs::write(job.dir.join(job.rank.to_string()), "").unwrap();
            match job.rank {
                0 => thread::sleep(Duration::MAX),
                _ => drop(second),
            }
        },
        |_, dir| assert_eq!(["0", "1", "2"].map(|it| dir.join(it).exists()), [true, true, false]),
    );
}

#[test]
fn windows_that_end_on_the_wrong_thread_are_freed_when_mpi_ends() {
    job(&[2]).run(|job| {
        let fenced = FenceWindow::<u8>::allocate(&job.world, 1).unwrap();
        let paired = PscwWindow::<u8>::allocate(&job.world, 1, &[0]).unwrap();
        if job.rank == 0 {
            let freed = thread::spawn(|| {
                drop(paired);
                fenced.free()
            });
            assert!(matches!(freed.join().unwrap(), Err(Error::WrongThread)));
        } else {
            paired.free().and(fenced.free()).unwrap();
        }
        job.finalize_at_once();
    });
}

#[test]
fn a_window_that_outlives_mpi_lends_nothing() {
    // With that cache, MPICH aborts in `MPI_Finalize` if a window is left.
    job(&[1]).variable("UCX_RCACHE_ENABLE", "n").run(|job| {
        let mut window = FenceWindow::<u8>::allocate(&job.world, 1).unwrap();
        mem::forget(LockWindow::<u8>::allocate(&job.world, 1).unwrap());
        job.finalize();
        assert!(matches!(window.local(|_| ()), Err(Error::NotRunning)));
        assert!(matches!(window.fence(|_| Ok(())), Err(Error::NotRunning)));
        assert!(matches!(window.free(), Err(Error::NotRunning)));
    });
}

#[test]
fn finalizing_under_a_slice_ends_the_job() {
    job(&[1]).run_to_failure(
        |job| {
            let mut window = FenceWindow::<u8>::allocate(&job.world, 1).unwrap();
            let lent = window.local(|_| {
                fs::write(job.dir.join("entered"), "").unwrap();
                job.finalize();
                fs::write(job.dir.join("finalized"), "").unwrap();
            });
            lent.unwrap();
        },
        |_, dir| assert!(dir.join("entered").exists() && !dir.join("finalized").exists()),
    );
}

#[test]
fn finalizing_on_another_thread_under_a_slice_ends_the_job() {
    job(&[1]).run_to_failure(
        |job| {
            let mut window = FenceWindow::<u8>::allocate(&job.world, 1).unwrap();
            let universe = job.take_universe();
            let lent = window.local(|_| {
                fs::write(job.dir.join("entered"), "").unwrap();
                thread::spawn(move || drop(universe)).join().unwrap();
                fs::write(job.dir.join("finalized"), "").unwrap();
            });
            lent.unwrap();
        },
        |_, dir| assert!(dir.join("entered").exists() && !dir.join("finalized").exists()),
    );
}

#[test]
fn a_library_that_makes_no_window_names_the_cure() {
    // That leaves Open MPI 4 a component that refuses this thread level, and Open MPI 5 none.
    Job::new(&[2]).threading(Threading::Multiple).variable("OMPI_MCA_osc", "^sm,rdma,ucx").run(
        |job| match FenceWindow::<u8>::allocate(&job.world, 1) {
            Err(error) => {
                let text = error.to_string();
                assert!(text.contains("`--mca osc sm,ucx`") && !text.contains("pt2pt"), "{text}");
            }
            Ok(_) => assert!(!is_open_mpi()),
        },
    );
}

/// `sharedfp::run` has this thread level.
#[test]
fn that_cure_works_with_threads() {
    let job = Job::new(&[2]).threading(Threading::Multiple).variable("OMPI_MCA_osc", "sm,ucx");
    job.run(|job| {
        let mut window = FenceWindow::<u64>::allocate(&job.world, 1).unwrap();
        let own = [job.rank as u64 + 5];
        window.fence(|epoch| epoch.put(1 - job.rank, 0, &own)).unwrap();
        assert_eq!(window.local(|own| own[0]).unwrap(), 6 - job.rank as u64);
    });
}
