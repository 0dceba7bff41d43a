//! Collective reads and writes.

use std::fs;
use std::io::{ErrorKind, Seek};

use mpi::topology::SimpleCommunicator;
use nix::libc;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sharedfp::{File, Order, View};
use sharedfp_testkit::shapes::{Shape, shape};
use sharedfp_testkit::{Rank, cluster, on_ranks, seeded, view_of};

use crate::failures::break_system_calls;
use crate::support::*;

/// What one rank does in a call.
#[derive(Debug)]
struct Part {
    shape: Shape,
    offset: usize,
    len: usize,
    /// Whether its memory has a byte of padding after each byte of data.
    is_padded: bool,
}

impl Part {
    fn offsets(&self) -> Vec<usize> {
        let shown = (0..3000).filter(|&at| self.shape.shows(at as u64));
        shown.skip(self.offset).take(self.len).collect()
    }

    fn memory(&self) -> View {
        View::strided(0, 1, 1 + u64::from(self.is_padded)).unwrap()
    }

    fn in_memory(&self, data: impl Iterator<Item = u8>) -> Vec<u8> {
        data.flat_map(|byte| [byte, 0xee].into_iter().take(1 + usize::from(self.is_padded)))
            .collect()
    }
}

fn interleaved(job: &Rank, file: &mut File, start: u64, block: u64, gap: u64) {
    let view = View::strided(start + block * job.rank as u64, block, block * job.size as u64 + gap);
    file.set_view(view.unwrap()).unwrap();
}

#[test]
fn random_views_match_a_byte_by_byte_model() {
    on_ranks(&[1, 2, 3, 4, 5], |job| {
        let part = (shape().boxed(), 0..30usize, 0..250usize, any::<bool>());
        let part =
            part.prop_map(|(shape, offset, len, is_padded)| Part { shape, offset, len, is_padded });
        let calls = || prop::collection::vec(part.clone(), job.size);
        let tuning = (1..4usize, 16..300usize, 1..8usize);
        let mut runner = TestRunner::new(seeded(0));
        for _ in 0..12 {
            let case = (tuning.clone(), calls(), calls()).new_tree(&mut runner).unwrap().current();
            let ((aggregators, buffer, alignment), writes, reads) = &case;
            let mut setup = default_setups(job).next().unwrap();
            setup.options.aggregators(*aggregators);
            setup.options.collective_buffer(*buffer).collective_alignment(*alignment);
            let mut model = vec![0xff; 200];
            let mut file = setup.open(job, &model);

            for (rank, part) in writes.iter().enumerate() {
                let data = |at: &usize| (at * 5 + rank) as u8;
                let offsets = part.offsets();
                for at in &offsets {
                    model.resize(model.len().max(at + 1), 0);
                    model[*at] = data(at);
                }
            }
            let (own, offsets) = (&writes[job.rank], writes[job.rank].offsets());
            let data = own.in_memory(offsets.iter().map(|at| (at * 5 + job.rank) as u8));
            file.set_view(view_of!(own.shape)).unwrap();
            let wrote = file.write_at_all_from(own.offset as u64, &data, &own.memory()).unwrap();
            assert_eq!(wrote.bytes, offsets.len());
            sync_between_caches(&mut file);
            assert_eq!(read_stored(&setup.path), model, "{case:?}");

            let (own, offsets) = (&reads[job.rank], reads[job.rank].offsets());
            let mut buffer = own.in_memory(offsets.iter().map(|_| 0xee));
            file.set_view(view_of!(own.shape)).unwrap();
            let read =
                file.read_at_all_into(own.offset as u64, &mut buffer, &own.memory()).unwrap();
            assert_eq!(
                read.bytes,
                offsets.iter().filter(|&&at| at < model.len()).count(),
                "{case:?}"
            );
            let expected = offsets.iter().map(|&at| model.get(at).copied().unwrap_or(0xee));
            assert_eq!(buffer, own.in_memory(expected), "{case:?}");
        }
    });
}

#[test]
fn holes_in_a_filled_file_stay_as_they_were() {
    on_ranks(SIZES, |job| {
        for (setup, block) in default_setups(job).zip([8, 300_000]) {
            let (period, blocks) = (block * job.size + 5, (160_000 / block).max(4));
            let mut expected = vec![b'.'; 13 + period * blocks + 100];
            let mut file = setup.open(job, &expected);
            interleaved(job, &mut file, 13, block as u64, 5);
            let data = vec![job.rank as u8; block * blocks];
            for half in data.chunks(data.len() / 2) {
                file.write_collective(half).unwrap();
            }
            file.rewind().unwrap();
            let mut back = vec![9; data.len()];
            assert_eq!(file.read_collective(&mut back).unwrap().bytes, data.len());
            assert!(back == data && file.stream_position().unwrap() == data.len() as u64);
            for tile in expected[13..].chunks_mut(period).take(blocks) {
                (0..)
                    .zip(tile.chunks_exact_mut(block).take(job.size))
                    .for_each(|(rank, own)| own.fill(rank));
            }
            assert!(setup.finish(file) == expected);
        }
    });
}

#[test]
fn pieces_a_terabyte_apart_do_not_take_for_ever() {
    const APART: u64 = 1 << 40;
    on_ranks(&[2], |job| {
        let mut file = default_setups(job).next().unwrap().open(job, b"");
        file.set_view(View::strided(job.rank as u64, 1, APART).unwrap()).unwrap();
        file.write_at_all(0, [b"ac", b"bd"][job.rank]).unwrap();
        let mut back = [0u8; 3];
        assert_eq!(file.read_at_all(0, &mut back).unwrap().bytes, 2);
        assert_eq!(&back, [b"ac\0", b"bd\0"][job.rank]);
        sync_between_caches(&mut file);
        assert_eq!(file.len().unwrap(), APART + 2);
    });
}

#[test]
fn an_aggregators_error_reaches_all_ranks() {
    on_ranks(SEVERAL, |job| {
        let mut setup = default_setups(job).next().unwrap();
        setup.options.collective_buffer(256);
        let mut file = setup.open(job, &[0; 10_000]);
        interleaved(job, &mut file, 0, 4, 0);
        let results = std::thread::scope(|scope| {
            let failing = scope.spawn(|| {
                if file.rank() == 1 {
                    break_system_calls(
                        [(libc::SYS_pwrite64, vec![]), (libc::SYS_pread64, vec![])].into(),
                        libc::ENOSPC,
                    );
                }
                [file.write_at_all(0, &[1u8; 2000]), file.read_at_all(0, &mut [0u8; 2000])]
            });
            failing.join().unwrap()
        });
        for result in results {
            assert_eq!(same_error(job, result, ErrorKind::StorageFull).rank(), Some(1));
        }
        let offset = if job.rank == 1 { u64::MAX } else { 0 };
        same_error(job, file.write_at_all(offset, b"x"), ErrorKind::InvalidInput);
        file.write_at_all(0, &[1u8; 2000]).unwrap();
        assert_eq!(setup.finish(file)[..2000 * job.size], vec![1; 2000 * job.size]);
        for options in [
            File::options().aggregators(0),
            File::options().collective_buffer(64).collective_alignment(33),
        ] {
            same_error(
                job,
                options.read(true).open(&job.world, &setup.path),
                ErrorKind::InvalidInput,
            );
        }
    });
}

/// How many system calls to write this thread makes in `work`.
fn write_calls(work: impl FnOnce()) -> usize {
    let count = || -> usize {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
    };
    let before = count();
    work();
    count() - before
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
            let unreadable = setup.options.write(true).open(&job.world, &setup.path);
            assert_says(&same_error(job, unreadable, ErrorKind::InvalidInput), "set `read`");
        }
    });
}
