//! Results in the order of their indices.

use std::io::{ErrorKind, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::{fs, thread};

use nix::libc;
use sharedfp::{File, OrderedWriter};
use sharedfp_testkit::{Rank, on_ranks};

use crate::failures::break_system_calls;
use crate::support::*;
use crate::ways::Way;

/// Every seventh is empty.
fn result(index: u64) -> Vec<u8> {
    if index % 7 == 3 { Vec::new() } else { record(0, index as usize) }
}

fn results(indices: Range<u64>) -> Vec<u8> {
    indices.flat_map(result).collect()
}

fn write_all(file: &File, indices: impl IntoIterator<Item = u64>) {
    indices.into_iter().for_each(|index| file.write_in_sequence(index, &result(index)).unwrap());
}

/// Two threads of each rank write a share of `indices`, in no order.
fn write_shuffled(job: &Rank, file: &File, indices: Range<u64>) {
    let mut all: Vec<_> = indices.collect();
    fastrand::Rng::with_seed(job.size as u64).shuffle(&mut all);
    thread::scope(|scope| {
        for thread in [job.rank, job.size + job.rank] {
            let own = all.iter().copied().skip(thread).step_by(2 * job.size);
            scope.spawn(move || write_all(file, own));
        }
    });
}

#[test]
fn results_land_in_index_order_on_every_path() {
    on_ranks(&[1, 3, 4], |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"");
            file.write_ordered(b"<").unwrap();
            write_shuffled(job, &file, 0..30);
            file.write_ordered(b">").unwrap();
            let [head, tail] = [b"<", b">"].map(|it| it.repeat(job.size));
            assert_eq!(setup.finish(file), [head, results(0..30), tail].concat());
        }
    });
}

#[test]
fn a_sequence_goes_on_after_a_sync_and_starts_again_when_finished() {
    on_ranks(&[2, 4], |job| {
        for way in Way::all(100) {
            let path = job.dir.join(format!("{way:?}"));
            let mut file = way.options().open(&job.world, &path).unwrap();
            write_shuffled(job, &file, 0..20);
            file.sync().unwrap();
            let mut read = vec![0; 10_000];
            let len = file.read_at(0, &mut read).unwrap().bytes;
            assert_eq!(read[..len], results(0..20));
            job.barrier();
            write_shuffled(job, &file, 20..30);
            assert_eq!(file.finish_sequence(), Ok(30));
            write_shuffled(job, &file, 0..10);
            let expected = [results(0..30), results(0..10)].concat();
            assert_eq!(file.seek_shared(SeekFrom::End(0)), Ok(expected.len() as u64));
            write_shuffled(job, &file, 10..20);
            file.close().unwrap();
            assert_eq!(way.content(&path), [expected, results(10..20)].concat());
        }
    });
}

/// The results of the last rank outgrow the home's table, before rank 0 writes the first.
#[test]
fn a_trailer_follows_results_that_were_far_ahead() {
    on_ranks(&[2], |job| {
        for (setup, by_writer) in default_setups(job).zip([false, true]) {
            let mut file = setup.open(job, b"");
            write_all(&file, (1..1100).filter(|_| job.rank == 1));
            job.barrier();
            write_all(&file, (0..1).filter(|_| job.rank == 0));
            if by_writer {
                OrderedWriter::new(&mut file).append(b"end").unwrap();
            } else {
                file.write_ordered(b"end").unwrap();
            }
            assert_eq!(setup.finish(file), [results(0..1100), b"endend".into()].concat());
        }
    });
}

#[test]
fn a_rank_that_computes_holds_up_only_its_own_results() {
    on_ranks(&[2], |job| {
        for computing in [0, 1] {
            let (path, done) = (job.dir.join("out"), job.coherent_dir.join(computing.to_string()));
            let file = File::create(&job.world, &path).unwrap();
            write_all(&file, (1..2).filter(|_| job.rank == computing));
            job.barrier();
            if job.rank == computing {
                stay_out_of_mpi_until(|| done.exists());
            } else {
                write_all(&file, (2..50).rev().chain([0]));
                // The other rank's timer may have filled the place of its result by now.
                let content = fs::read(&path).unwrap();
                assert!(content.starts_with(&result(0)));
                assert_eq!(content[results(0..2).len()..], results(2..50));
                fs::write(done, "").unwrap();
            }
            file.close().unwrap();
            assert_eq!(read_stored(&path), results(0..50));
            job.barrier();
        }
    });
}

#[test]
fn a_repeated_or_missing_index_is_named_and_nothing_hangs() {
    on_ranks(&[3], |job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, b"");
            write_all(&file, [[0, 2, 4][job.rank]]);
            job.barrier();
            for index in [0, 2] {
                let error = file.write_in_sequence(index, b"again").unwrap_err();
                assert_says(&error, &format!("index {index} of the sequence was written before"));
            }
            let error = same_error(job, file.sync(), ErrorKind::InvalidInput);
            assert_says(&error, "index 1 of the sequence is missing");
            write_all(&file, (1..2).filter(|_| job.rank == 2));
            let error = same_error(job, file.close(), ErrorKind::InvalidInput);
            assert_says(&error, "index 3 of the sequence is missing");
            assert_eq!(read_stored(&setup.path), results(0..3));
        }
    });
}

#[test]
fn files_with_results_may_be_closed_in_any_order() {
    on_ranks(&[2], |job| {
        let paths = ["a", "b"].map(|name| job.dir.join(name));
        let mut files = paths.each_ref().map(|path| File::create(&job.world, path).unwrap());
        files.rotate_left(job.rank);
        write_all(&files[0], [1]);
        job.barrier();
        write_all(&files[1], [0]);
        files.into_iter().for_each(|file| file.close().unwrap());
        job.barrier();
        paths.iter().for_each(|path| assert_eq!(read_stored(path), results(0..2)));
    });
}

#[test]
fn early_results_stay_within_the_memory_bound_and_survive_a_failed_write() {
    on_ranks(&[1], |job| {
        let path = job.dir.join("out");
        let file = File::create(&job.world, &path).unwrap();
        let results: Vec<_> = (0..12).map(|index| vec![index; (3 << 19) + 1]).collect();
        let write = |index: usize| file.write_in_sequence(index as u64, &results[index]);
        let resident = || {
            let pages = fs::read_to_string("/proc/self/statm").unwrap();
            pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
        };
        let before = resident();
        (1..12).try_for_each(write).unwrap();
        assert!(resident() < before + (12 << 20));
        thread::scope(|scope| {
            scope.spawn(|| {
                break_system_calls([(libc::SYS_pwrite64, vec![])].into(), libc::ENOSPC);
                assert_eq!(write(0).unwrap_err().kind(), ErrorKind::StorageFull);
            });
        });
        file.close().unwrap();
        assert!(read_stored(path) == results.concat());
    });
}

/// With several slow ranks, a fast one may have early results from the first chunk to the last.
#[test]
fn spilled_results_give_their_room_back_while_others_still_wait() {
    on_ranks(&[1], |job| {
        const LEAD: u64 = 12;
        let path = job.dir.join("out");
        let file = File::create(&job.world, &path).unwrap();
        let result = |number: u64| vec![number as u8; (1 << 20) - 1];
        for number in 0..40 {
            file.write_in_sequence(2 * number + 1, &result(number)).unwrap();
            if let Some(due) = number.checked_sub(LEAD) {
                file.write_in_sequence(2 * due, b"").unwrap();
            }
        }
        let is_spill = |to: std::path::PathBuf| {
            to.starts_with(std::env::temp_dir()) && to.to_string_lossy().contains("/#")
        };
        let mut open = fs::read_dir("/proc/self/fd").unwrap().map(|it| it.unwrap().path());
        let spill = open.find(|it| fs::read_link(it).is_ok_and(is_spill)).unwrap();
        assert!(fs::metadata(spill).unwrap().blocks() * 512 < 8 << 20);
        (40 - LEAD..40).for_each(|due| file.write_in_sequence(2 * due, b"").unwrap());
        file.close().unwrap();
        assert!(read_stored(path) == (0..40).map(result).collect::<Vec<_>>().concat());
    });
}
