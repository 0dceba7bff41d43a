//! Calls in rank order.

use std::fs;
use std::io::{ErrorKind, SeekFrom};

use sharedfp_testkit::{Job, on_ranks};

use crate::support::*;

#[test]
fn unequal_and_empty_pieces_land_in_rank_order() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            for lens in [[10, 1, 1, 2], [0, 5, 0, 3], [4096, 4097, 9, 4096], [5000, 1, 2, 70_000]] {
                let mut file = setup.open(job, b"");
                let piece = |rank: usize| vec![b'a' + rank as u8; lens[rank]];
                let expected: Vec<u8> = (0..job.size).flat_map(piece).collect();
                let wrote = file.write_ordered(&piece(job.rank)).unwrap();
                assert_eq!(wrote.offset as usize, lens[..job.rank].iter().sum::<usize>());
                assert_eq!(wrote.bytes, lens[job.rank]);
                assert_eq!(file.write_ordered::<u8>(&[]).unwrap().offset, expected.len() as u64);
                assert_pointer(job, &file, expected.len() as u64);
                assert_eq!(setup.finish(file), expected);
            }
        }
    });
}

#[test]
fn reads_at_the_end_give_the_true_count() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"0123456789");
            let mut buffer = *b"........";
            let got = file.read_ordered(&mut buffer).unwrap();
            assert_eq!((got.offset, got.bytes), (8 * job.rank as u64, [8, 2, 0, 0][job.rank]));
            assert_eq!(&buffer, [b"01234567", b"89......", b"........", b"........"][job.rank]);
            assert_pointer(job, &file, 8 * job.size as u64);
        }
    });
}

#[test]
fn ranks_in_different_calls_get_an_error_and_go_on() {
    on_ranks(SEVERAL, |job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, b"");
            let result = match job.rank {
                1 => file.sync(),
                _ => file.write_ordered(b"no").map(drop),
            };
            assert_eq!(result.as_ref().unwrap_err().kind(), ErrorKind::InvalidInput);
            assert_says(&result.unwrap_err(), "rank 1 is in sync while rank 0 is in write_ordered");
            file.write_ordered(b"yes").unwrap();
            assert_eq!(setup.finish(file), b"yes".repeat(job.size));
        }
    });
}

/// Zeros that take no memory, between two marks.
fn marked(len: usize, mark: u8) -> Vec<u8> {
    let mut data = vec![0; len];
    (data[0], data[len - 1]) = (mark, mark);
    data
}

#[test]
fn sizes_and_offsets_pass_two_gibibytes() {
    const PIECE: u64 = 1100 << 20;
    const HUGE: u64 = (1 << 31) + 8;
    const FAR: u64 = 5 << 30;
    Job::new(&[2]).on_one_host().run(|job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, b"");
            file.write_ordered(&marked(PIECE as usize, 1 + job.rank as u8)).unwrap();
            assert_pointer(job, &file, 2 * PIECE);
            if job.rank == 1 {
                assert_eq!(
                    file.write_shared(&marked(HUGE as usize, 3)).unwrap().bytes as u64,
                    HUGE
                );
            }
            assert_pointer(job, &file, 2 * PIECE + HUGE);
            file.seek_shared(SeekFrom::Start(FAR)).unwrap();
            file.write_ordered(&[4 + job.rank as u8]).unwrap();
            assert_eq!(file.seek_shared(SeekFrom::End(0)).unwrap(), FAR + 2);
            let edges = [(PIECE, [1, 2]), (2 * PIECE, [2, 3]), (2 * PIECE + HUGE, [3, 0])];
            for (edge, expected) in edges.into_iter().chain([(FAR + 1, [4, 5])]) {
                let mut around = [9u8; 2];
                file.read_at(edge - 1, &mut around).unwrap();
                assert_eq!(around, expected, "at {edge}");
            }
            file.close().unwrap();
            if job.rank == 0 {
                fs::remove_file(&setup.path).unwrap();
            }
        }
    });
}
