//! Who serves the subfiles, and what happens when they fail, are busy, or are not there.

use std::io::ErrorKind;
use std::{fs, mem};

use mpi::Threading;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sharedfp::{File, Subfiling, set_aside};
use sharedfp_testkit::{Job, Rank};

use super::parts::*;
use crate::support::*;

fn served(count: usize) -> Subfiling {
    striped(count).always_concentrate(true)
}

#[test]
fn a_progress_thread_serves_to_the_end() {
    // Over TCP, MPICH 4.0 cannot be relied on to get through `MPI_Finalize`.
    Job::new(&[2]).on_one_host().run(|job| {
        a_busy_concentrator_still_serves(job);
        a_concentrators_error_reaches_the_caller(job);

        let stubs = ["leaked", "late"].map(|name| job.dir.join(name));
        let [leaked, late] =
            stubs.each_ref().map(|it| make(&job.world, it, served(2), &pattern(50)));
        mem::forget(leaked);
        job.finalize();
        assert_says(&late.write_at(0, b"late").unwrap_err(), "MPI is not running");
        drop(late);
        assert_eq!(stubs.map(|stub| assemble(&stub, STRIPE, 2)), [pattern(50), pattern(50)]);
    });
}

fn a_busy_concentrator_still_serves(job: &Rank) {
    let file = make(&job.world, &job.dir.join("busy"), served(1), b"");
    let done = job.dir.join("done");
    if job.rank == 0 {
        stay_out_of_mpi_until(|| done.exists());
    } else {
        file.write_shared(&pattern(50)).unwrap();
        assert_eq!(read_all(&file), pattern(50));
        fs::write(done, "").unwrap();
    }
    assert_eq!(finish(file), pattern(50));
}

fn a_concentrators_error_reaches_the_caller(job: &Rank) {
    const LIMIT: u64 = 1 << 30;
    if job.rank == 0 {
        let (_, hard) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
        setrlimit(Resource::RLIMIT_FSIZE, LIMIT, hard).unwrap();
    }
    let stub = job.dir.join("limited");
    let mut file = make(&job.world, &stub, served(2).stripe_size(1 << 20), b"");
    if job.rank == 1 {
        // Subfile 2 takes the first ten bytes, and subfile 1 is full.
        let error = file.write_at(2 * LIMIT - 10, &pattern(30)).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EFBIG));
        assert_eq!(error.unfilled(), Some(2 * LIMIT..2 * LIMIT + 20));
        assert_says(&error, "_1_of_2");
        let mut written = [0u8; 10];
        file.read_at(2 * LIMIT - 10, &mut written).unwrap();
        assert_eq!(written[..], pattern(10));
    }
    same_error(job, file.set_len(3 * LIMIT), ErrorKind::FileTooLarge);
    file.close().unwrap();
}

#[test]
fn without_threads_access_is_direct_or_through_set_aside_ranks() {
    Job::new(&[4]).on_one_host().threading(Threading::Single).run(|job| {
        let (stub, content) = (job.dir.join("f"), pattern(200));
        let result = creating(served(3)).open(&job.world, &stub);
        let error = same_error(job, result, ErrorKind::Unsupported);
        assert_says(&error, "Threading::Multiple");
        assert_says(&error, "set_aside");
        assert!(listing(&job.dir).is_empty());
        assert_eq!(finish(make(&job.world, &stub, striped(2), &content)), content);

        let Some(three) = set_aside(&job.world, 0).unwrap() else { return };
        let Some(two) = set_aside(three.communicator(), 2).unwrap() else { return };
        let comm = two.communicator();
        let mut file = make(comm, &stub, served(3), &content);
        assert!(file.description().uses_concentrators());
        file.set_len(150).unwrap();
        file.sync().unwrap();
        assert_eq!(finish(file), content[..150]);
        assert_eq!(read_all(&reading(served(3)).open(comm, &stub).unwrap()), content[..150]);
        File::delete(comm, &stub).unwrap();
        assert!(listing(&job.dir).is_empty());
    });
}
