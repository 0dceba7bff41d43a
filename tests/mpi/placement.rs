//! Ranks that are dealt out to the hosts in turn, so that ranks 0 and 2 share one.

use std::fs;
use std::io::ErrorKind;

use mpi::topology::SimpleCommunicator;
use nix::libc;
use sharedfp::{Buffering, Concentrators, File, Transfer, View};
use sharedfp_testkit::{Job, Rank, across_hosts};

use crate::failures::break_system_calls;
use crate::parts::{creating, finish, pattern, striped};
use crate::support::*;

const LEN: usize = 1 << 20;

/// The ranks on which this is true.
fn ranks_where(job: &Rank, is_true: bool) -> Vec<usize> {
    let all = gather(job, u8::from(is_true));
    (0..job.size).filter(|&rank| all[rank] == 1).collect()
}

/// Makes this rank's writes fail, so that a collective call names it if it has any.
fn writes(
    job: &Rank,
    rank: usize,
    write: impl FnOnce() -> sharedfp::Result<Transfer> + Send,
) -> bool {
    let is_broken = job.rank == rank;
    // The fault lasts as long as its thread.
    let attempt = || {
        if is_broken {
            break_system_calls([(libc::SYS_pwrite64, vec![])].into(), libc::ENOSPC);
        }
        write()
    };
    let written = std::thread::scope(|scope| scope.spawn(attempt).join().unwrap());
    written.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::StorageFull)).is_err()
}

#[track_caller]
fn assert_one_on_each_host(writers: &[usize]) {
    assert!(
        writers.len() == 2 && (!across_hosts() || writers[0] % 2 != writers[1] % 2),
        "{writers:?}"
    );
}

#[test]
fn ordered_calls_keep_rank_order() {
    Job::new(&[4]).round_robin().run(|job| {
        for setup in setups(job) {
            let (mut file, mut expected) = (setup.open(job, b""), Vec::new());
            for index in 0..20 {
                file.write_ordered(&record(job.rank, index)).unwrap();
                expected.extend((0..job.size).flat_map(|rank| record(rank, index)));
            }
            file.sync().unwrap();
            file.seek_shared(std::io::SeekFrom::Start(0)).unwrap();
            let mut first = vec![0; record(job.rank, 0).len()];
            file.read_ordered(&mut first).unwrap();
            assert_eq!(first, record(job.rank, 0));
            assert_eq!(setup.finish(file), expected);
        }
    });
}

#[test]
fn both_hosts_aggregate_and_concentrate() {
    Job::new(&[4]).round_robin().run(|job| {
        let (whole, path) = (pattern(LEN), job.dir.join("f"));
        let own: Vec<u8> = whole.chunks(64).skip(job.rank).step_by(4).flatten().copied().collect();
        let mut options = File::options();
        options.read(true).write(true).create(true).buffering(Buffering::None).aggregators(2);
        options.collective_alignment(4096).collective_buffer(LEN);
        let rank = job.rank;
        let write = || {
            let mut file = options.open(&SimpleCommunicator::world(), &path)?;
            file.set_view(View::strided(64 * rank as u64, 64, 256)?)?;
            file.write_at_all(0, &own)
        };
        write().unwrap();
        assert_one_on_each_host(&Vec::from_iter((0..4).filter(|&rank| writes(job, rank, write))));
        assert!(read_stored(path) == whole);

        let layout = striped(2).always_concentrate(true).concentrators(Concentrators::Total(2));
        let file = options.subfiling(layout).open(&job.world, job.dir.join("set")).unwrap();
        let mut open =
            fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| fs::read_link(it?.path()));
        let has_subfile = open.any(|path| path.to_string_lossy().ends_with("_of_2"));
        assert_one_on_each_host(&ranks_where(job, has_subfile));
        file.write_at(100 * job.rank as u64, &whole[100 * job.rank..][..100]).unwrap();
        assert_eq!(finish(file), whole[..400]);
    });
}

/// Three subfiles on two concentrators, and stripes that are longer than the buffer.
#[test]
fn a_stripe_is_always_written_by_its_subfiles_concentrator() {
    const STRIPE: usize = 70_000;
    Job::new(&[4]).round_robin().run(|job| {
        let layout = striped(3).stripe_size(STRIPE as u64).concentrators(Concentrators::Total(2));
        let mut options = creating(layout);
        let mut file =
            options.collective_buffer(20_000).open(&job.world, job.dir.join("set")).unwrap();
        file.set_view(View::strided(10 * job.rank as u64, 10, 40).unwrap()).unwrap();
        let second = if across_hosts() { 1 } else { 2 };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                break_system_calls([(libc::SYS_pwrite64, vec![])].into(), libc::ENOSPC);
                for (stripe, owner) in [0, second, 0, 0, second].into_iter().enumerate() {
                    for within in [0, 30_000, STRIPE - 400] {
                        let written =
                            file.write_at_all((stripe * STRIPE + within) as u64 / 4, &[1u8; 100]);
                        assert_eq!(written.unwrap_err().rank(), Some(owner), "{stripe} {within}");
                    }
                }
            });
        });
        let whole = pattern(8 * STRIPE + 4000);
        let own: Vec<u8> = whole.chunks(10).skip(job.rank).step_by(4).flatten().copied().collect();
        file.write_at_all(0, &own).unwrap();
        let mut back = vec![0; own.len()];
        file.read_at_all(0, &mut back).unwrap();
        assert!(back == own);
        file.set_view(View::default()).unwrap();
        assert!(finish(file) == whole);
    });
}
