//! What shows only across hosts. `make test-hosts` runs this beside the whole contract.

mod identity;
#[expect(dead_code, reason = "the contract's tests use the rest")]
#[path = "../mpi/subfiling/parts.rs"]
mod parts;
#[path = "../faults/preload.rs"]
mod preload;
mod scale;
mod scarce;
#[path = "../faults/shortage.rs"]
mod shortage;
mod subfiling;
#[expect(dead_code, reason = "the contract's tests use the rest")]
#[path = "../mpi/support.rs"]
mod support;
#[path = "../mpi/ways.rs"]
mod ways;

use std::fs;
use std::io::ErrorKind;

use mpi::Threading;
use sharedfp::{File, Progress, Strategy, Transport, set_aside};
use sharedfp_testkit::{Job, on_ranks};
use support::*;

#[test]
fn with_threads_a_progress_thread_answers() {
    on_ranks(SEVERAL, |job| {
        for setup in default_setups(job) {
            let file = setup.open(job, b"");
            assert_eq!(file.description().route().progress(), Progress::Thread);
            let text = file.description().to_string();
            assert!(gather(job, text.len()).iter().all(|&len| len == text.len()));
            if !has_windows(job) && setup.strategy == Strategy::Auto {
                assert!(text.contains("no window"), "{text}");
            }
        }
        let result = File::options()
            .read(true)
            .transport(Transport::SharedMemory)
            .open(&job.world, "/dev/null");
        assert_says(&same_error(job, result, ErrorKind::Unsupported), "share no memory");
    });
}

#[test]
fn without_threads_it_is_rma_or_a_side_file() {
    Job::new(SEVERAL).threading(Threading::Single).run(|job| {
        for mut setup in default_setups(job) {
            let file =
                setup.options.write(true).create(true).open(&job.world, &setup.path).unwrap();
            let expected = match has_windows(job) {
                true => (Transport::Rma, Progress::DependsOnHome),
                false => (Transport::SideFile, Progress::Unneeded),
            };
            assert_eq!((file.route().transport(), file.route().progress()), expected);
            for index in 0..50 {
                file.write_shared(&record(job.rank, index)).unwrap();
            }
            assert_records(&setup.finish(file), job.size, 50);
        }
        if !has_windows(job) {
            // No other host can open a side file there.
            let result = File::create(&job.world, job.private_dir.join("f"));
            let error = same_error(job, result, ErrorKind::NotFound);
            assert_says(&error, "Threading::Multiple");
            assert_says(&error, "set_aside");
            assert!(listing(&job.private_dir).is_empty());
        }
    });
}

#[test]
fn a_set_aside_rank_is_used_unasked() {
    Job::new(&[3, 4]).threading(Threading::Single).run(|job| {
        let path = job.dir.join("f");
        if let Some(workers) = set_aside(&job.world, 0).unwrap() {
            let mut file = File::create(workers.communicator(), path).unwrap();
            assert_eq!(file.description().route().progress(), Progress::SetAsideRank);
            file.write_shared(&record(file.rank(), 0)).unwrap();
            file.write_ordered(&record(file.rank(), 1)).unwrap();
        } else {
            assert_records(&read_stored(path), job.size - 1, 2);
        }
    });
}

#[test]
fn a_path_that_hosts_do_not_share_is_refused() {
    on_ranks(SEVERAL, |job| {
        let path = job.private_dir.join("f");
        let error = same_error(job, File::create(&job.world, &path), ErrorKind::NotFound);
        assert_says(&error, "shared file system");
        assert!(!path.exists());

        // As an earlier run would have left it: one file of that name on each host.
        job.barrier();
        fs::write(&path, "old").unwrap();
        let error = same_error(job, File::create(&job.world, &path), ErrorKind::InvalidInput);
        assert_says(&error, "shared file system");
        assert_eq!(fs::read(&path).unwrap(), b"old");
    });
}

/// MPICH 5.0 loses a wake-up within this many rounds if it is received from any source.
#[test]
fn the_queue_lock_loses_no_wake_up_in_15_000_rounds() {
    on_ranks(&[2], |job| {
        for setup in setups(job).filter(|setup| setup.strategy == Strategy::QueueLock) {
            let file = setup.open(job, b"");
            for index in 0..15_000 {
                file.write_shared(&record(job.rank, index)).unwrap();
            }
            assert_records(&setup.finish(file), 2, 15_000);
        }
    });
}
