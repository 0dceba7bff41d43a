//! A file that is open already, or that the program has locked.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use mpi::topology::SimpleCommunicator;
use rustix::fs::{FlockOperation, fcntl_lock, flock};
use sharedfp::{Buffering, File, OpenOptions};
use sharedfp_testkit::{Job, Rank, cluster, on_ranks, stored};

use crate::parts::on_rank_0;
use crate::support::*;
use crate::ways::Way;

/// A plain file and a set, in an otherwise empty folder.
fn each_storage(body: impl Fn(&Rank, Way, &Path)) {
    Job::new(&[2, 4]).variable("SHAREDFP_TUNE", "append-wait=1s").run(|job| {
        for (index, way) in Way::all(100).filter(|it| it.buffering == Buffering::None).enumerate() {
            eprintln!("{way:?}");
            let dir = job.dir.join(index.to_string());
            on_rank_0(job, || fs::create_dir(&dir).unwrap());
            body(job, way, &dir.join("log"));
            let is_hidden = |path: &Path| path.file_name().unwrap().as_encoded_bytes()[0] == b'.';
            job.barrier();
            assert_eq!(listing(&dir).iter().find(|path| is_hidden(path)), None);
        }
    });
}

fn appending(way: Way) -> OpenOptions {
    way.options().read(false).truncate(false).append(true).clone()
}

/// Tries on all ranks, and then on the last alone, which to the first opening is as another job.
#[track_caller]
fn assert_refused(job: &Rank, options: &OpenOptions, path: &Path) {
    let error = same_error(job, options.open(&job.world, path), ErrorKind::ResourceBusy);
    assert_says(&error, "another opening");
    if job.rank == job.size - 1 && hosts_share_locks() {
        let error = options.open(&SimpleCommunicator::self_comm(), path).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ResourceBusy, "{error}");
    }
    job.barrier();
}

#[test]
fn nothing_appends_to_or_empties_a_file_that_is_open_to_append() {
    each_storage(|job, way, path| {
        let mut file = appending(way).open(&job.world, path).unwrap();
        file.write_ordered(&record(job.rank, 0)).unwrap();
        assert_refused(job, &appending(way), path);
        assert_refused(job, &way.options(), path);
        file.write_ordered(&record(job.rank, 1)).unwrap();
        file.close().unwrap();
        assert_records(&way.content(&stored(path)), job.size, 2);
    });
}

#[test]
fn nothing_appends_to_a_file_that_is_being_created() {
    each_storage(|job, way, path| {
        on_rank_0(job, || symlink(path, path.with_file_name("../link")).unwrap());
        let mut file = way.options().read(false).open(&job.world, path).unwrap();
        file.write_ordered(&record(job.rank, 0)).unwrap();
        assert_refused(job, &appending(way), &path.with_file_name("../link"));
        file.close().unwrap();
        on_rank_0(job, || fs::remove_file(path.with_file_name("../link")).unwrap());
        assert_records(&way.content(&stored(path)), job.size, 1);
    });
}

/// The ranks also race to make the file, and to hand it on.
#[test]
fn openings_that_try_again_append_every_line() {
    on_ranks(&[2, 4], |job| {
        let (alone, path) = (SimpleCommunicator::self_comm(), job.dir.join("log"));
        let options = File::options().append(true).create(true).clone();
        if !hosts_share_locks() {
            let file = options.open(&job.world, &path).unwrap();
            return assert!(file.description().to_string().contains("only on rank 0's host"));
        }
        for index in 0..10 {
            let file = loop {
                match options.open(&alone, &path) {
                    Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
                    opened => break opened.unwrap(),
                }
            };
            // The others try meanwhile.
            thread::sleep(Duration::from_millis(20));
            file.write_shared(&record(job.rank, index)).unwrap();
            file.close().unwrap();
            job.barrier();
        }
        assert_records(&read_stored(&path), job.size, 10);
        assert_eq!(listing(&job.dir), [path]);
    });
}

#[test]
fn readers_writers_at_offsets_and_later_openings_are_welcome() {
    each_storage(|job, way, path| {
        let (world, alone) = (&job.world, &SimpleCommunicator::self_comm());
        let creators = [(); 2].map(|()| way.options().open(world, path).unwrap());
        for (index, file) in creators.into_iter().enumerate() {
            file.write_at((index * job.size + job.rank) as u64, b"c").unwrap();
        }
        let mut log = appending(way).open(world, path).unwrap();
        log.write_ordered(b"a").unwrap();
        way.options().write(false).create(false).truncate(false).open(world, path).unwrap();
        let patch = way.options().truncate(false).open(world, path).unwrap();
        patch.write_at(job.rank as u64, b"p").unwrap();
        drop((patch, log));
        if job.rank == job.size - 1 {
            appending(way).open(alone, path).unwrap().write_shared(b"z").unwrap();
        }
        job.barrier();
        let expected = [b"p", b"c", b"a"].map(|it| it.repeat(job.size)).concat();
        assert_eq!(way.content(&stored(path)), [&expected[..], b"z"].concat());
    });
}

#[test]
fn a_log_that_was_renamed_away_does_not_hold_its_name() {
    on_ranks(&[2], |job| {
        let (path, rotated) = (job.dir.join("log"), job.dir.join("log.1"));
        let old = File::options().write(true).create_new(true).open(&job.world, &path).unwrap();
        assert_refused(job, File::options().append(true), &path);
        on_rank_0(job, || fs::rename(&path, &rotated).unwrap());
        let mut new = File::options().append(true).create(true).open(&job.world, &path).unwrap();
        new.write_ordered(b"n").unwrap();
        old.close().and(new.close()).unwrap();
        assert_eq!(read_stored(&path), b"nn");
        assert_eq!(listing(&job.dir), [path, rotated]);
    });
}

/// On NFS, both kinds of lock cover every byte, and bind the process's other descriptors too.
#[test]
fn the_program_may_lock_the_whole_file_before_or_after_opening_it() {
    on_ranks(&[2], |job| {
        for case in 0..8 {
            let [is_flock, is_first, appends] = [1, 2, 4].map(|bit| case & bit != 0);
            let path = job.dir.join(case.to_string());
            on_rank_0(job, || fs::write(&path, "").unwrap());
            let lock = || {
                let own = (job.rank == case % 3 % 2).then(|| {
                    let own = fs::File::options().write(true).open(&path).unwrap();
                    let how = if is_flock { flock } else { fcntl_lock };
                    how(&own, FlockOperation::NonBlockingLockExclusive).unwrap();
                    own
                });
                job.barrier();
                own
            };
            let _before = is_first.then(lock);
            let mut options = File::options();
            options.write(true).append(appends).truncate(!appends);
            let mut file = options.open(&job.world, &path).unwrap();
            let _after = (!is_first).then(lock);
            file.write_shared(&record(job.rank, 0)).unwrap();
            file.write_ordered(&record(job.rank, 1)).unwrap();
            if case == 7 {
                assert_refused(job, &options, &path);
            }
            file.close().unwrap();
            assert_records(&read_stored(&path), job.size, 2);
        }
    });
}

#[test]
fn what_a_killed_job_leaves_holds_up_nothing_and_goes() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("log");
        let options = File::options().append(true).create(true).clone();
        let file = options.open(&job.world, &path).unwrap();
        let while_open = listing(&job.dir);
        assert!(cluster::is_running() || while_open == [&*path]);
        job.barrier();
        file.close().unwrap();
        on_rank_0(job, || while_open.iter().for_each(|path| fs::write(path, "").unwrap()));
        options.open(&job.world, &path).unwrap().close().unwrap();
        assert_eq!(listing(&job.dir), [path]);
    });
}
