//! What a file needs from the job, and what it leaves behind.

use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::{env, fs};

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use sharedfp::{File, Strategy};
use sharedfp_testkit::{Job, Rank, across_hosts, cluster, on_ranks, stored};

use crate::parts::on_rank_0;
use crate::support::*;

fn use_everything_alone(job: &mut Rank) {
    for mut setup in setups(job) {
        let path = setup.path.with_extension(job.rank.to_string());
        setup.options.read(true).write(true).create_new(true);
        let mut file = setup.options.open(&SimpleCommunicator::self_comm(), &path).unwrap();
        assert_eq!((file.rank(), file.size()), (0, 1));
        file.write_shared(b"ab").unwrap();
        file.write_ordered(b"cd").unwrap();
        assert_eq!(file.seek_shared(SeekFrom::End(-3)).unwrap(), 1);
        let mut buffer = [0u8; 3];
        file.read_shared(&mut buffer[..1]).unwrap();
        file.read_ordered(&mut buffer[1..]).unwrap();
        assert_eq!(&buffer, b"bcd");
        file.close().unwrap();
        assert_eq!(read_stored(path), b"abcd");
    }
}

#[test]
fn one_rank_needs_no_launcher() {
    Job::singleton().run(use_everything_alone);
}

#[test]
fn a_self_communicator_works_in_any_job() {
    on_ranks(SIZES, use_everything_alone);
}

/// On a shared file system, a writer's claim is a file.
fn listing_but_the_lock(dir: &Path) -> Vec<PathBuf> {
    let mut paths = listing(dir);
    let lock = paths.iter().position(|it| it.extension().is_some_and(|it| it == "lock"));
    lock.filter(|_| cluster::is_running()).map(|index| paths.remove(index));
    paths
}

#[test]
fn the_pointer_needs_no_side_file() {
    on_ranks(SIZES, |job| {
        if cluster::is_running() {
            // A job tries each FUSE mount once, with a file.
            File::create(&job.world, job.dir.join("first")).unwrap().close().unwrap();
        }
        for setup in default_setups(job) {
            setup.fill(job, b"x");
            // Root may write in a read-only folder, but not without changing its time.
            let changed = || {
                (!cluster::is_running())
                    .then(|| fs::metadata(&job.dir).unwrap().modified().unwrap())
            };
            let before = (changed(), listing(&job.dir));
            let mut file = setup.open(job, b"x");
            file.write_shared(b"y").unwrap();
            file.read_ordered(&mut [0u8]).unwrap();
            assert_eq!((changed(), listing_but_the_lock(&job.dir)), before);
            file.close().unwrap();
            // Rank 0 ends its claim last.
            job.barrier();
            assert_eq!((changed(), listing(&job.dir)), before);
        }
    });
}

#[test]
fn delete_on_close_survives_chdir() {
    on_ranks(SIZES, |job| {
        let elsewhere = job.dir.join("elsewhere");
        on_rank_0(job, || {
            fs::create_dir(&elsewhere).unwrap();
            fs::write(elsewhere.join("f"), "").unwrap();
        });
        for mut setup in default_setups(job) {
            env::set_current_dir(&job.dir).unwrap();
            setup.options.write(true).create(true).delete_on_close(true);
            let file = setup.options.open(&job.world, "f").unwrap();
            env::set_current_dir(&elsewhere).unwrap();
            assert_eq!(listing_but_the_lock(&job.dir), [elsewhere.clone(), job.dir.join("f")]);
            file.close().unwrap();
            assert!(!stored(job.dir.join("f")).exists() && stored(elsewhere.join("f")).exists());
        }
    });
}

#[test]
fn thousands_of_openings_leak_nothing() {
    on_ranks(&[1, 2, 4], |job| {
        let resources = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let shared = maps.lines().filter(|line| line.contains("rw-s")).count();
            (listing("/proc/self/fd".as_ref()).len(), shared)
        };
        for mut setup in default_setups(job) {
            setup.options.write(true).create(true);
            let cycle = |_| setup.options.open(&job.world, &setup.path).unwrap().close().unwrap();
            (0..20).for_each(cycle);
            let before = resources();
            // MPICH runs out after 2,046 leaked communicators. Its window calls spin, and take
            // a tenth of a second when ranks outnumber cores.
            let is_crowded =
                job.size > 2 && (setup.strategy == Strategy::QueueLock || across_hosts());
            // An opening on a cluster's file system takes over 20 ms.
            (0..if is_crowded || cluster::is_running() { 30 } else { 5000 }).for_each(cycle);
            let after = resources();
            // The library connects to peers lazily.
            let slack = 2 * job.size;
            assert!(
                after.0 <= before.0 + slack && after.1 <= before.1 + slack,
                "{before:?} {after:?}"
            );
        }
    });
}

#[test]
fn the_programs_messages_are_left_alone() {
    on_ranks(SIZES, |job| {
        for mut setup in setups(job) {
            setup.options.write(true).create(true);
            let freed = job.world.duplicate();
            let mut file = setup.options.open(&freed, &setup.path).unwrap();
            drop(freed);
            let other = setup.options.open(&job.world, &setup.path).unwrap();
            let of_file = file.communicator().unwrap();
            assert_eq!((of_file.rank(), of_file.size()), (job.world.rank(), job.world.size()));

            let comms = [&job.world, &of_file];
            let wildcards = comms.map(|comm| comm.any_process().immediate_receive::<u64>());
            for index in 0..50 {
                file.write_shared(&record(job.rank, index)).unwrap();
                other.reserve_shared(1).unwrap();
            }
            file.write_ordered(&record(job.rank, 50)).unwrap();
            for (comm, wildcard) in comms.into_iter().zip(wildcards) {
                comm.process_at_rank((comm.rank() + 1) % comm.size()).send(&77u64);
                assert_eq!(wildcard.get().0, 77);
            }
            of_file.barrier();
            assert_records(&setup.finish(file), job.size, 51);
        }
    });
}

#[test]
fn a_waiting_rank_keeps_the_programs_sends_moving() {
    on_ranks(&[2], |job| {
        let mut file = File::create(&job.world, job.dir.join("f")).unwrap();
        let large = vec![5u8; 8 << 20];
        mpi::request::scope(|scope| {
            let peer = job.world.process_at_rank(1 - job.world.rank());
            let send = (job.rank == 0).then(|| peer.immediate_synchronous_send(scope, &large[..]));
            if job.rank == 1 {
                assert!(peer.receive_vec::<u8>().0 == large);
            }
            assert_eq!(file.write_ordered(b"x").unwrap().offset, job.rank as u64);
            send.map(|send| send.wait());
        });
    });
}
