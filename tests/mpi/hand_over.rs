//! What was written under a lock is seen by its next holder.

use std::thread;

use mpi::topology::SimpleCommunicator;
use sharedfp::lock::{Algorithm, Guarded, LockOptions, LockTable, Mode, Mutex, RwLock, Turns};
use sharedfp::{Buffering, File, OpenOptions, Strategy};
use sharedfp_testkit::{Rank, on_ranks};

use crate::support::*;

const TURNS: u64 = 20;

type Write = fn(&File, u64);

const WRITES: [Write; 3] = [
    |file, value| _ = file.write_at(0, &[value]).unwrap(),
    |file, value| drop(file.iwrite_at(0, [value])),
    |file, value| thread::scope(|it| drop(it.spawn(|| file.write_at(0, &[value]).unwrap()))),
];

fn creating() -> OpenOptions {
    File::options().read(true).write(true).create(true).strategy(Strategy::QueueLock).clone()
}

/// Has all ranks add to one word, in each way of writing. `holding` runs a step under some lock.
fn assert_counts(job: &Rank, name: &str, holding: impl Fn(&File, &dyn Fn())) {
    for (kind, options) in
        [creating(), creating().gather_writes(1 << 20).clone()].iter().enumerate()
    {
        let path = job.dir.join(format!("{name} {kind}"));
        let file = options.open(&job.world, &path).unwrap();
        for write in WRITES.iter().cycle().take(3 * TURNS as usize) {
            holding(&file, &|| {
                let mut total = [0];
                file.read_at(0, &mut total).unwrap();
                write(&file, total[0] + 1);
            });
            // The ranks take turns, whatever the lock prefers.
            job.barrier();
        }
        file.close().unwrap();
        assert_eq!(read_stored(&path), (3 * TURNS * job.size as u64).to_ne_bytes(), "{path:?}");
    }
}

fn under<G>(guard: sharedfp::Result<G>, step: &dyn Fn()) {
    let _guard = guard.unwrap();
    step();
}

#[test]
fn no_update_is_lost_under_the_files_own_locks() {
    on_ranks(&[2, 4], |job| {
        assert_counts(job, "range", |file, step| under(file.lock_range(0..8, Mode::Write), step));
        assert_counts(job, "pointer", |file, step| under(file.hold_pointer(), step));
    });
}

#[test]
fn no_update_is_lost_under_any_other_lock() {
    on_ranks(&[2], |job| {
        let world = &job.world;
        let (mutex, rw_lock) = (Mutex::new(world).unwrap(), RwLock::new(world).unwrap());
        let (guarded, turns) = (Guarded::new(world, 0_u8).unwrap(), Turns::new(world).unwrap());
        let table = LockTable::new(world).unwrap();
        let cohort = LockOptions::new().algorithm(Algorithm::Cohort).mutex(world).unwrap();
        assert_counts(job, "mutex", |_, step| under(mutex.lock(), step));
        assert_counts(job, "cohort", |_, step| under(cohort.lock(), step));
        assert_counts(job, "rw_lock", |_, step| under(rw_lock.write(), step));
        assert_counts(job, "guarded", |_, step| under(guarded.lock(), step));
        assert_counts(job, "turns", |_, step| under(turns.wait(), step));
        assert_counts(job, "table", |_, step| under(table.lock(&[(7, Mode::Write)]), step));
    });
}

#[test]
fn a_lock_hands_buffered_bytes_to_another_opening() {
    on_ranks(&[2], |job| {
        let (path, turns) = (job.dir.join("file"), Turns::new(&job.world).unwrap());
        creating().open(&job.world, &path).unwrap().close().unwrap();
        let mut options = File::options();
        options.read(true).write(job.rank == 0).buffering(Buffering::Node);
        let file = options.open(&SimpleCommunicator::self_comm(), &path).unwrap();
        for value in 1..=TURNS {
            let (_turn, mut seen) = (turns.wait().unwrap(), [0]);
            if job.rank == 0 {
                file.write_shared(&[value]).unwrap();
            } else {
                file.read_shared(&mut seen).unwrap();
                assert_eq!(seen, [value]);
            }
        }
    });
}

/// Rank 1 needs the lock before it joins the collective call.
#[test]
fn a_release_waits_for_no_request_from_before_the_lock_and_for_no_collective_one() {
    on_ranks(&[2], |job| {
        let (path, mutex) = (job.dir.join("file"), Mutex::new(&job.world).unwrap());
        let mut file = File::create(&job.world, &path).unwrap();
        if job.rank == 0 {
            drop((file.iwrite_ordered(*b"a"), file.iwrite_at(4, *b"!")));
            let _guard = mutex.lock().unwrap();
            drop(file.iwrite_ordered(*b"c"));
            job.barrier();
        } else {
            job.barrier();
            drop(mutex.lock().unwrap());
            drop((file.iwrite_ordered(*b"b"), file.iwrite_ordered(*b"d")));
        }
        file.close().unwrap();
        assert_eq!(read_stored(&path), b"abcd!");
    });
}
