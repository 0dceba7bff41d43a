//! Fine blocks, and the holes between them.

use std::fs;

use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::Communicator;
use nix::libc;
use sharedfp::{File, View};
use sharedfp_testkit::{Rank, cluster, on_ranks};

use crate::failures::break_system_calls;
use crate::support::*;
use crate::two_phase::interleaved;

fn io_count(name: &str) -> usize {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
}

/// How many system calls to write this thread makes in `work`.
fn write_calls(work: impl FnOnce()) -> usize {
    let before = io_count("syscw: ");
    work();
    io_count("syscw: ") - before
}

/// `count` tiles of 8 bytes from each rank, and then a hole of 3 that holds `hole(tile)`.
fn tiles(job: &Rank, count: usize, hole: impl Fn(usize) -> u8) -> Vec<u8> {
    let blocks = || (1..=job.size as u8).flat_map(|rank| [rank; 8]);
    (0..count).flat_map(|tile| blocks().chain([hole(tile); 3])).collect()
}

#[test]
fn fine_blocks_take_few_calls_and_spare_what_others_write_into_their_holes() {
    on_ranks(&[1, 2, 4], |job| {
        let count = if cluster::is_running() { 300 } else { 20_000 };
        let alone = SimpleCommunicator::self_comm();
        for (setup, is_collective) in default_setups(job).zip([true, false]) {
            setup.fill(job, b"");
            let mut file = setup.options.clone().write(true).open(&job.world, &setup.path).unwrap();
            interleaved(job, &mut file, 0, 8, 3);
            // On NFS a plain write would send whole pages, and undo the blocks.
            let other = File::options().write(true).open(&alone, &setup.path).unwrap();
            let data = vec![job.rank as u8 + 1; 8 * count];
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    for tile in (job.rank..count).step_by(job.size) {
                        let hole = (tile + 1) * (8 * job.size + 3) - 3;
                        other.write_at(hole as u64, b"###").unwrap();
                    }
                });
                for _ in 0..if cluster::is_running() { 1 } else { 10 } {
                    let calls = write_calls(|| {
                        let written = match is_collective {
                            true => file.write_at_all(0, &data),
                            false => file.write_at(0, &data),
                        };
                        written.unwrap();
                    });
                    assert!(cluster::is_running() || calls < count / 100, "{calls}");
                }
            });
            drop(other);
            assert!(setup.finish(file) == tiles(job, count, |_| b'#'));
        }
    });
}

#[test]
fn fine_blocks_are_written_where_the_kernel_refuses_to_copy_them() {
    on_ranks(&[1], |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = setup.open(job, &[b'.'; 1100]);
        interleaved(job, &mut file, 0, 8, 3);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                break_system_calls([(libc::SYS_process_vm_readv, vec![])].into(), libc::EPERM);
                file.write_at(0, &[1u8; 800]).unwrap();
            });
        });
        assert_eq!(setup.finish(file), tiles(job, 100, |_| b'.'));
    });
}

#[test]
fn rewritten_holes_keep_what_any_rank_of_the_opening_wrote_there() {
    const COUNT: usize = 3000;
    on_ranks(SIZES, |job| {
        for mut setup in setups(job) {
            let period = 8 * job.size + 3;
            setup.options.rewrite_holes(true).collective_buffer(16 << 10);
            let mut file = setup.open(job, &vec![b'.'; COUNT / 2 * period]);
            // The old bytes are now in every host's cache, and no sync follows the new ones.
            file.read_at(0, &mut vec![0u8; COUNT * period]).unwrap();
            job.barrier();
            for tile in (99..COUNT).step_by(100).skip(job.rank).step_by(job.size) {
                file.write_at(((tile + 1) * period - 3) as u64, b"###").unwrap();
            }
            interleaved(job, &mut file, 0, 8, 3);
            let data = vec![job.rank as u8 + 1; 8 * COUNT];
            let calls = write_calls(|| _ = file.write_at_all(0, &data).unwrap());
            assert!(calls < COUNT / 10, "{calls}");
            let hole = |tile| match tile {
                _ if tile % 100 == 99 => b'#',
                _ if tile < COUNT / 2 => b'.',
                _ => 0,
            };
            assert!(setup.finish(file) == tiles(job, COUNT, hole));
        }
    });
}

/// Whether the claims of all hosts meet, without which holes are spared.
fn can_be_sure() -> bool {
    hosts_share_locks() && cluster::file_system().as_deref() != Some("caching")
}

#[test]
fn a_lone_opening_fills_holes_with_what_an_earlier_one_wrote_there() {
    const COUNT: usize = 1500;
    on_ranks(&[1, 2], |job| {
        let (path, period) = (job.dir.join("f"), 8 * job.size + 3);
        let mut file = File::create(&job.world, &path).unwrap();
        interleaved(job, &mut file, 0, 8, 3);
        let data = vec![job.rank as u8 + 1; 8 * COUNT];
        for hole in [b'#', b'%'] {
            let calls = write_calls(|| _ = file.write_at_all(0, &data).unwrap());
            assert!(calls < 30 || !can_be_sure(), "{calls}");
            if job.rank == job.size - 1 {
                let other = File::options()
                    .write(true)
                    .open(&SimpleCommunicator::self_comm(), &path)
                    .unwrap();
                other.write_at(100 * period as u64 - 3, &[hole; 3]).unwrap();
                other.close().unwrap();
            }
            job.barrier();
        }
        file.write_at_all(0, &data).unwrap();
        file.close().unwrap();
        let expected = tiles(job, COUNT, |tile| if tile == 99 { b'%' } else { 0 });
        assert!(read_stored(path) == expected[..expected.len() - 3]);
    });
}

#[test]
fn holes_are_spared_beside_a_second_name_or_another_programs_lock() {
    const COUNT: usize = 1500;
    on_ranks(&[1], |job| {
        let (path, link) = (job.dir.join("f"), job.dir.join("link"));
        let mut file = File::create(&job.world, &path).unwrap();
        interleaved(job, &mut file, 0, 8, 3);
        let mut reads_holes = || {
            let before = io_count("rchar: ");
            file.write_at_all(0, &[1u8; 8 * COUNT]).unwrap();
            io_count("rchar: ") - before > 8 * COUNT
        };
        reads_holes();
        assert_eq!(reads_holes(), can_be_sure());
        if !cluster::is_running() {
            fs::hard_link(&path, &link).unwrap();
            assert!(!reads_holes());
            fs::remove_file(link).unwrap();

            let other = fs::File::options().write(true).open(&path).unwrap();
            rustix::fs::fcntl_lock(&other, rustix::fs::FlockOperation::LockExclusive).unwrap();
            assert!(!reads_holes());
            drop(other);
            assert!(reads_holes());
        }
        file.close().unwrap();
        assert!(read_stored(path) == tiles(job, COUNT, |_| 0)[..11 * COUNT - 3]);
    });
}

/// One group writes again and again, while the other opens the file, writes a part of its holes and closes it.
#[test]
fn two_groups_that_write_each_others_holes_lose_nothing() {
    on_ranks(&[2, 4], |job| {
        let (parts, count) = if cluster::is_running() { (6, 30) } else { (40, 500) };
        let (path, group) = (job.dir.join("f"), job.rank % 2);
        let comm = job.world.split_by_color(Color::with_value(group.try_into().unwrap())).unwrap();
        let open = || {
            let mut file = File::options().write(true).create(true).open(&comm, &path).unwrap();
            file.set_view(View::strided(8 * job.rank as u64, 8, 8 * job.size as u64).unwrap())
                .unwrap();
            file
        };
        let own = vec![job.rank as u64 + 1; parts * count];
        let mut first = (group == 0).then(open);
        job.barrier();
        for part in 0..parts {
            if let Some(file) = &mut first {
                (0..3).for_each(|_| _ = file.write_at_all(0, &own).unwrap());
            } else {
                let mut file = open();
                file.write_at_all((8 * part * count) as u64, &own[..count]).unwrap();
                file.close().unwrap();
            }
            job.barrier();
        }
        first.map(File::close).transpose().unwrap();
        job.barrier();
        let expected = Vec::from_iter(1..=job.size as u64).repeat(parts * count);
        assert!(read_stored(path) == bytemuck::cast_slice::<_, u8>(&expected));
    });
}
