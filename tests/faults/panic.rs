//! A rank that panics or returns early, and handles that outlive MPI.

use std::fs;
use std::io::{ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use sharedfp::lock::{LockTable, Mode, Mutex};
use sharedfp::{File, OrderedWriter, Strategy};
use sharedfp_testkit::{Job, Rank, is_open_mpi, on_ranks};

use crate::mix::KINDS;
use crate::support::{assert_records, assert_says, read_stored, record, stay_out_of_mpi_until};

/// A file of each kind, and locks.
struct Handles {
    files: Vec<File>,
    mutex: Mutex,
    table: LockTable,
}

impl Handles {
    fn new(job: &Rank) -> Self {
        Self {
            files: KINDS.iter().map(|kind| kind.create(job)).collect(),
            mutex: Mutex::new(&job.world).unwrap(),
            table: LockTable::new(&job.world).unwrap(),
        }
    }

    /// Takes every lock, adds this rank's record to each file, and runs `then` before it lets go.
    fn write_locked(&self, then: impl FnOnce()) {
        let _mutex = self.mutex.lock().unwrap();
        let _key = self.table.lock(&[(7, Mode::Write)]).unwrap();
        let _range = self.files[0].lock_range(0..9, Mode::Write).unwrap();
        let mut pointers = Vec::new();
        for file in &self.files {
            let line = record(file.rank(), 0);
            if file.description().strategy() == Strategy::QueueLock {
                let mut pointer = file.hold_pointer().unwrap();
                pointer.write_all(&line).unwrap();
                pointers.push(pointer);
            } else {
                file.write_shared(&line).unwrap();
            }
        }
        then();
    }
}

fn assert_one_record_each(size: usize, dir: &Path) {
    for kind in KINDS {
        assert_records(&kind.read(&kind.path(dir)), size, 1);
    }
}

#[test]
fn a_panic_frees_its_locks_saves_its_bytes_and_ends_the_job() {
    let body = |job: &mut Rank| {
        // The home in one job, and another rank in the other.
        let victim = job.job_number;
        let through = |rank| job.dir.join(format!("through-{rank}"));
        let mut handles = Handles::new(job);
        if job.rank == victim {
            let panic = panic::catch_unwind(AssertUnwindSafe(|| {
                let handles = handles;
                handles.write_locked(|| {
                    job.barrier();
                    panic::resume_unwind(Box::new(()));
                });
            }));
            // The drops have waited for nobody.
            for kind in KINDS {
                assert!(kind.read(&kind.path(&job.dir)).starts_with(&record(victim, 0)));
            }
            fs::write(through(victim), "").unwrap();
            stay_out_of_mpi_until(|| (0..job.size).all(|rank| through(rank).exists()));
            panic::resume_unwind(panic.unwrap_err());
        }
        job.barrier();
        // The locks came free before the files were dropped.
        handles.write_locked(|| stay_out_of_mpi_until(|| through(victim).exists()));
        handles.files.iter_mut().for_each(|file| file.flush().unwrap());
        fs::write(through(job.rank), "").unwrap();
        let returned = handles.files[0].sync();
        // Ending the job can fail the call, but it must not succeed.
        if returned.is_ok() {
            fs::remove_file(through(job.rank)).unwrap();
        }
    };
    Job::new(&[3, 2]).run_to_failure(body, |size, dir| {
        assert!((0..size).all(|rank| dir.join(format!("through-{rank}")).exists()));
        assert_one_record_each(size, dir);
    });
}

#[test]
fn a_panic_among_ordered_steps_fails_the_others_write_out() {
    let body = |job: &mut Rank| {
        let told = job.dir.join("told");
        let file = File::create(&job.world, job.dir.join("f")).unwrap();
        let finished = panic::catch_unwind(AssertUnwindSafe(|| {
            let (mut file, rank) = (file, job.rank);
            let mut writer = OrderedWriter::new(&mut file);
            (0..12).for_each(|step| writer.append(&record(rank, step)).unwrap());
            if rank == 1 {
                panic::resume_unwind(Box::new(()));
            }
            assert_says(&writer.finish().unwrap_err(), "rank 1");
            fs::write(&told, "").unwrap();
        }));
        stay_out_of_mpi_until(|| told.exists());
        finished.unwrap_or_else(|panic| panic::resume_unwind(panic));
    };
    Job::new(&[2]).run_to_failure(body, |size, dir| {
        assert!(dir.join("told").exists());
        assert_records(&read_stored(dir.join("f")), size, 9);
    });
}

#[test]
fn a_close_in_a_panic_says_that_it_has_not_deleted_the_file() {
    struct Closes<'o>(Option<File>, &'o mut Option<sharedfp::Result<()>>);

    impl Drop for Closes<'_> {
        fn drop(&mut self) {
            *self.1 = self.0.take().map(File::close);
        }
    }

    on_ranks(&[1, 2], |job| {
        for deletes in [false, true] {
            let (path, mut closed) = (job.dir.join("f"), None);
            let mut options = File::options();
            options.write(true).create(true).delete_on_close(deletes);
            let closes = Closes(Some(options.open(&job.world, &path).unwrap()), &mut closed);
            let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
                let _closes = closes;
                panic::resume_unwind(Box::new(()));
            }));
            assert!(unwound.is_err() && path.exists());
            match closed.unwrap() {
                Ok(()) => assert!(!deletes),
                Err(error) => assert!(deletes && error.to_string().contains("not deleted")),
            }
        }
    });
}

#[test]
fn a_caught_panic_fails_the_others_collective_calls() {
    on_ranks(&[3], |job| {
        let mut handles = Handles::new(job);
        handles.write_locked(|| ());
        if job.rank == 1 {
            let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
                let _handles = handles;
                panic::resume_unwind(Box::new(()));
            }));
            assert!(unwound.is_err());
        } else {
            for file in &mut handles.files {
                let error = file.write_ordered(b"no").unwrap_err();
                assert_eq!(error.rank(), Some(1), "{error}");
                assert_says(&error, "in a panic");
            }
            handles.files.drain(..).for_each(|file| file.close().unwrap());
        }
        job.barrier();
        assert_one_record_each(job.size, &job.dir);
    });
}

#[test]
fn an_early_return_frees_its_locks_and_fails_the_others_collective_calls() {
    on_ranks(&[3], |job| {
        for leaver in [0, 1] {
            let mut handles = Handles::new(job);
            if job.rank == leaver {
                handles.write_locked(|| job.barrier());
                drop(handles);
            } else {
                job.barrier();
                let assert_refused = |file: &mut File| {
                    let error = file.write_ordered(b"no").unwrap_err();
                    assert_says(&error, &format!("rank {leaver} is in close"));
                };
                assert_refused(&mut handles.files[0]);
                handles.write_locked(|| ());

                handles.files.drain(..).for_each(|mut file| assert_refused(&mut file));
                drop(handles);
            }
            job.barrier();
            assert_one_record_each(job.size, &job.dir);
            job.barrier();
        }
    });
}

#[test]
fn handles_that_outlive_mpi_give_errors_and_save_their_bytes() {
    // Over TCP, MPICH 4.0 cannot be relied on to get through `MPI_Finalize`.
    let job = if is_open_mpi() { Job::new(&[2]) } else { Job::new(&[2]).on_one_host() };
    job.run(|job| {
        let mut handles = Handles::new(job);
        handles.write_locked(|| ());
        let guard = handles.table.lock(&[(job.rank as u64, Mode::Write)]).unwrap();
        job.finalize();

        drop(guard);
        assert_says(&handles.mutex.lock().unwrap_err(), "MPI is not running");
        for file in &mut handles.files {
            assert_says(&file.write_shared(b"late").unwrap_err(), "MPI is not running");
            assert_eq!(file.sync().unwrap_err().kind(), ErrorKind::Other);
        }
        drop(handles);
        assert_one_record_each(job.size, &job.dir);
        let reopened = File::open(&job.world, KINDS[0].path(&job.dir));
        assert_says(&reopened.unwrap_err(), "MPI is not running");
    });
}
