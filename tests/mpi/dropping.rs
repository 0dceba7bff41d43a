//! A drop waits for no other rank, and loses nothing.

use std::fs;

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use sharedfp::lock::Mutex;
use sharedfp::{BatchWriter, File};
use sharedfp_testkit::{Job, Rank, across_hosts, stored};

use crate::parts::on_rank_0;
use crate::support::*;
use crate::ways::{Storage, Way};

/// Only at `Multiple` can a thread go on with the close.
macro_rules! at_both_thread_levels {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn single() {
                super::$test(super::Job::new(&[3]).threading(super::Threading::Single));
            }

            #[test]
            fn multiple() {
                super::$test(super::Job::new(&[3]).threading(super::Threading::Multiple));
            }
        }
    )*};
}

at_both_thread_levels! {
    one_rank_drops_while_the_others_are_in_a_call_of_their_own,
    the_others_go_on_and_close,
    a_dropped_file_can_be_opened_again_at_once,
    one_rank_can_append_alone_once_all_have_dropped,
    a_dropped_scratch_file_goes_and_its_name_is_free,
    results_that_wait_are_written_whoever_drops,
    a_missing_index_ends_a_close_beside_a_drop,
    a_close_beside_a_drop_notices_a_removed_file,
    a_dropped_replacement_leaves_nothing,
}

/// With no threads, the hosts may have no route.
fn run(job: Job, body: impl FnOnce(&mut Rank)) {
    job.run(|job| {
        if has_route(job) {
            body(job);
        }
    });
}

fn one_rank_drops_while_the_others_are_in_a_call_of_their_own(job: Job) {
    run(job, |job| {
        let has_threads = sharedfp_rma::thread_level() == Threading::Multiple;
        let ways = Way::all(7).filter(|way| has_threads || way.storage != Storage::Concentrators);
        for (way, first) in ways.zip((0..job.size).cycle()) {
            let path = job.dir.join(format!("{:?}-{:?}", way.storage, way.buffering));
            let file = way.options().open(&job.world, &path).unwrap();
            file.write_shared(&record(job.rank, 0)).unwrap();
            let kept = Some(file).filter(|_| job.rank != first);
            job.barrier();
            drop(kept);
            job.barrier();
            // An opening completes the closes that were left for later.
            File::create(&job.world, job.dir.join("next")).unwrap().close().unwrap();
            assert_records(&way.content(&path), job.size, 1);
        }
    });
}

fn the_others_go_on_and_close(job: Job) {
    run(job, |job| {
        for first in 0..job.size {
            let path = job.dir.join(format!("f{first}"));
            let has_locks = has_windows(job) || sharedfp_rma::thread_level() == Threading::Multiple;
            let mutex = has_locks.then(|| Mutex::new(&job.world).unwrap());
            let mut writer = BatchWriter::new(File::create(&job.world, &path).unwrap());
            (0..2).for_each(|index| writer.append(&record(job.rank, index)).unwrap());
            let kept = Some((mutex, writer)).filter(|_| job.rank != first);
            job.barrier();
            if let Some((mutex, writer)) = kept {
                mutex.iter().for_each(|mutex| mutex.lock().unwrap().release().unwrap());
                mutex.into_iter().for_each(|mutex| mutex.close().unwrap());
                writer.finish().unwrap().close().unwrap();
            }
            job.barrier();
            assert_records(&read_stored(&path), job.size, 2);
        }
    });
}

fn a_dropped_file_can_be_opened_again_at_once(job: Job) {
    run(job, |job| {
        let path = job.dir.join("log");
        for index in 0..100 {
            let file = File::options().append(true).create(true).open(&job.world, &path).unwrap();
            file.write_shared(&record(job.rank, index)).unwrap();
        }
        job.barrier();
        assert_records(&read_stored(&path), job.size, 100);
    });
}

fn one_rank_can_append_alone_once_all_have_dropped(job: Job) {
    job.on_one_host().run(|job| {
        let (path, mut options) = (job.dir.join("log"), File::options());
        options.append(true).create(true);
        options.open(&job.world, &path).unwrap().write_shared(b"a").unwrap();
        job.barrier();
        if job.rank == 1 {
            let alone = options.open(&SimpleCommunicator::self_comm(), &path).unwrap();
            alone.write_shared(b"b").and(alone.close()).unwrap();
            assert_eq!(read_stored(&path), b"aaab");
        }
    });
}

fn a_dropped_scratch_file_goes_and_its_name_is_free(job: Job) {
    run(job, |job| {
        let (path, mut options) = (job.dir.join("scratch"), File::options());
        options.write(true).create(true).delete_on_close(true);
        let kept = Some(options.open(&job.world, &path).unwrap()).filter(|_| job.rank != 0);
        job.barrier();
        kept.into_iter().for_each(|file| _ = file.write_shared(b"late").unwrap());
        File::create(&job.world, &path).unwrap().write_ordered(b"new").unwrap();
        job.finalize();
        assert_eq!(fs::read(stored(&path)).unwrap(), b"newnewnew");
    });
}

fn results_that_wait_are_written_whoever_drops(job: Job) {
    run(job, |job| {
        // More than the table holds, so that the owners must take turns.
        let count = if across_hosts() { 300 } else { 20_000 };
        for closer in [0, 1, job.size] {
            let path = job.dir.join(format!("f{closer}"));
            let file = File::create(&job.world, &path).unwrap();
            // Rank 2 has none, and rank 0 brings the first index last.
            let own = (0..count).rev().filter(|index| index % 2 == job.rank as u64);
            own.for_each(|index| file.write_in_sequence(index, &[index]).unwrap());
            let expected = Vec::from_iter((0..count).flat_map(u64::to_ne_bytes));
            if job.rank == closer {
                file.close().unwrap();
                assert!(read_stored(&path) == expected);
            } else {
                drop(file);
            }
            File::create(&job.world, job.dir.join("next")).unwrap().close().unwrap();
            assert!(read_stored(&path) == expected);
        }
    });
}

fn a_missing_index_ends_a_close_beside_a_drop(job: Job) {
    run(job, |job| {
        let file = File::create(&job.world, job.dir.join("f")).unwrap();
        if job.rank != 2 {
            file.write_in_sequence(1 + job.rank as u64, b"late").unwrap();
            assert_says(&file.close().unwrap_err(), "index 0 of the sequence is missing");
        }
    });
}

fn a_close_beside_a_drop_notices_a_removed_file(job: Job) {
    job.on_one_host().run(|job| {
        let path = job.dir.join("log");
        let file = File::options().append(true).create(true).open(&job.world, &path).unwrap();
        file.write_shared(b"lost").unwrap();
        on_rank_0(job, || fs::remove_file(&path).unwrap());
        if job.rank != 1 {
            assert_says(&file.close().unwrap_err(), "removed");
        }
    });
}

fn a_dropped_replacement_leaves_nothing(job: Job) {
    job.on_one_host().run(|job| {
        drop(
            File::options()
                .write(true)
                .replace(true)
                .open(&job.world, job.dir.join("state"))
                .unwrap(),
        );
        job.barrier();
        assert_eq!(fs::read_dir(&job.dir).unwrap().count(), 0);
    });
}
