//! Ranks close their handles in different orders.

use std::path::PathBuf;

use mpi::Threading;
use sharedfp::{Buffering, File, Transport, set_aside};
use sharedfp_testkit::{Job, Rank, on_ranks};

use crate::support::*;
use crate::ways::Way;

/// Adds a record to each file just before it closes it, when other ranks may have left.
fn write_and_close(mut files: Vec<File>) -> Vec<PathBuf> {
    let paths = files.iter().map(|file| file.path().to_owned()).collect();
    match files[0].rank() {
        0 => {}
        1 => files.reverse(),
        rank => fastrand::Rng::with_seed(rank as u64).shuffle(&mut files),
    }
    for file in files {
        file.write_shared(&record(file.rank(), 0)).unwrap();
        file.close().unwrap();
    }
    paths
}

fn open(job: &Rank, options: &mut sharedfp::OpenOptions, name: &str, count: usize) -> Vec<File> {
    options.write(true).create(true).truncate(true);
    let open = |index| options.open(&job.world, job.dir.join(format!("{name}-{index}"))).unwrap();
    (0..count).map(open).collect()
}

#[test]
fn two_files_on_every_transport() {
    on_ranks(&[2, 4], |job| {
        for mut setup in setups(job) {
            for path in write_and_close(open(job, &mut setup.options, "f", 2)) {
                assert_records(&read_stored(path), job.size, 1);
            }
        }
    });
}

/// Another node buffers them: rank 0's for the short pieces, and any for the longer.
#[test]
fn a_close_returns_with_the_ranks_ordered_pieces_written() {
    on_ranks(&[2, 4], |job| {
        for len in [100, 6000] {
            let mut files =
                open(job, File::options().buffering(Buffering::Node), &len.to_string(), 2);
            let piece = vec![job.rank as u8 + 1; len];
            files.iter_mut().for_each(|file| _ = file.write_ordered(&piece).unwrap());
            files.rotate_left(job.rank % 2);
            for file in files {
                let path = file.path().to_owned();
                file.close().unwrap();
                assert!(
                    read_stored(path).get(job.rank * len..(job.rank + 1) * len) == Some(&piece)
                );
            }
        }
    });
}

#[test]
fn a_hundred_files() {
    on_ranks(&[4], |job| {
        for path in write_and_close(open(job, &mut File::options(), "f", 100)) {
            assert_records(&read_stored(path), job.size, 1);
        }
    });
}

/// With another handle open, no close waits for the other ranks.
#[test]
fn closed_files_can_be_appended_to_again() {
    on_ranks(&[3], |job| {
        let other = open(job, &mut File::options(), "other", 1);
        let paths = write_and_close(open(job, &mut File::options(), "f", 2));
        for _ in 0..3 {
            let append = |path| File::options().append(true).open(&job.world, path).unwrap();
            write_and_close(paths.iter().map(append).collect());
        }
        other.into_iter().for_each(|file| file.close().unwrap());
        let len = 4 * (0..job.size).map(|rank| record(rank, 0).len()).sum::<usize>();
        paths.iter().for_each(|path| assert_eq!(read_stored(path).len(), len));
    });
}

#[test]
fn locks_on_every_transport() {
    on_ranks(&[3], |job| {
        for options in lock_setups(job) {
            let mut counters = [(); 3].map(|()| Some(options.counter(&job.world).unwrap()));
            let mut seen = [0; 3];
            for index in (0..3).map(|step| (job.rank + step) % 3) {
                let counter = counters[index].take().unwrap();
                seen[index] = counter.fetch_add(1).unwrap();
                counter.close().unwrap();
            }
            let all = gather(job, seen);
            assert!((0..3).all(|index| (0..3).all(|n| all.iter().any(|it| it[index] == n))));
        }
    });
}

#[test]
fn every_kind_of_storage_kept_or_deleted() {
    on_ranks(&[4], |job| {
        for way in Way::all(7) {
            let name = format!("{:?}-{:?}", way.storage, way.buffering);
            let paths = write_and_close(open(job, &mut way.options(), &name, 3));
            job.barrier();
            paths.iter().for_each(|path| assert_records(&way.content(path), job.size, 1));
            let before = listing(&job.dir);
            write_and_close(open(job, way.options().delete_on_close(true), "scratch", 3));
            job.barrier();
            assert_eq!(listing(&job.dir), before);
        }
    });
}

#[test]
fn a_set_aside_rank_serves_to_the_last_close() {
    Job::new(&[4]).threading(Threading::Single).run(|job| {
        let paths = ["a", "b", "c"].map(|name| job.dir.join(name));
        if let Some(workers) = set_aside(&job.world, 0).unwrap() {
            let mut options = File::options();
            options.write(true).create(true).transport(Transport::Served);
            let open = |path| options.open(workers.communicator(), path).unwrap();
            write_and_close(paths.iter().map(open).collect());
        } else {
            paths.iter().for_each(|path| assert_records(&read_stored(path), job.size - 1, 1));
        }
    });
}

/// The handles that a deadlock ended must give back what they took.
#[test]
fn no_descriptor_is_left() {
    on_ranks(&[2], |job| {
        let descriptors = || {
            let links = std::fs::read_dir("/proc/self/fd").unwrap();
            links.flat_map(|it| it.unwrap().path().read_link()).collect::<Vec<_>>()
        };
        let [first, second] = [(); 2].map(|()| {
            Way::all(7).for_each(|way| {
                write_and_close(open(job, way.options().delete_on_close(true), "f", 2));
            });
            descriptors()
        });
        assert_eq!(first.len(), second.len(), "{first:?}\n{second:?}");
    });
}

#[test]
fn finalize_closes_what_one_rank_has_leaked() {
    Job::new(&[3]).on_one_host().run(|job| {
        let mut options = File::options();
        let mut files = open(job, options.buffering(sharedfp::Buffering::Node), "f", 3);
        files.iter().for_each(|file| _ = file.write_shared(&record(job.rank, 0)).unwrap());
        std::mem::forget(files.remove(job.rank));
        drop(files);
        job.finalize_at_once();
        (0..3).for_each(|it| assert_records(&read_stored(job.dir.join(format!("f-{it}"))), 3, 1));
    });
}
