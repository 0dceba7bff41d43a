//! Thousands of open files.

use std::fs;

use mpi::topology::SimpleCommunicator;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sharedfp::{Buffering, File};
use sharedfp_testkit::on_ranks;

use crate::support::*;

/// How many System V segments this process has.
fn segments() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("/SYSV")).count()
}

#[test]
fn five_thousand_files_share_a_few_segments() {
    on_ranks(&[2], |job| {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
        let path = |index: usize| job.dir.join(index.to_string());
        let mut files = vec![File::create(&job.world, path(0)).unwrap()];
        let before = segments();
        files.extend((1..5000).map(|index| File::create(&job.world, path(index)).unwrap()));
        assert!(segments() < before + 40, "{} after {before}", segments());
        for (index, file) in files.iter_mut().enumerate() {
            file.write_ordered(&record(job.rank, index)).unwrap();
        }
        for (index, file) in files.into_iter().enumerate() {
            file.close().unwrap();
            assert_eq!(read_stored(path(index)), [record(0, index), record(1, index)].concat());
        }
    });
}

#[test]
fn ranks_that_each_open_their_own_take_no_segment() {
    on_ranks(&[4], |job| {
        let (before, path) = (segments(), job.dir.join(job.rank.to_string()));
        let mut options = File::options();
        options.write(true).create(true).buffering(Buffering::Node);
        let file = options.open(&SimpleCommunicator::self_comm(), &path).unwrap();
        file.write_shared(b"own").unwrap();
        assert_eq!(segments(), before);
        file.close().unwrap();
        assert_eq!(read_stored(path), b"own");
    });
}
