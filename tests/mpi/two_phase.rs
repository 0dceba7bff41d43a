//! Collective reads and writes.

use std::io::{ErrorKind, Seek};

use nix::libc;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sharedfp::{File, Order, View};
use sharedfp_testkit::shapes::{Shape, shape};
use sharedfp_testkit::{Rank, across_hosts, on_ranks, seeded, view_of};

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

pub fn interleaved(job: &Rank, file: &mut File, start: u64, block: u64, gap: u64) {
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
            let stored = read_stored(&setup.path);
            // A byte that several ranks write is any one's. Only on one node is it always the highest's.
            for (rank, part) in writes.iter().enumerate().filter(|_| across_hosts()) {
                for at in part.offsets() {
                    if stored.get(at) == Some(&((at * 5 + rank) as u8)) {
                        model[at] = stored[at];
                    }
                }
            }
            assert_eq!(stored, model, "{case:?}");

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
