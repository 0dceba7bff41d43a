//! Independent calls on the shared pointer, and seeking it.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::time::Duration;
use std::{fs, thread};

use mpi::Threading;
use mpi::topology::Color;
use mpi::traits::Communicator;
use sharedfp::{Progress, Transfer};
use sharedfp_testkit::{Job, Rank, on_ranks, stored};

use crate::support::*;

const MAX: u64 = i64::MAX as u64;

#[test]
fn contending_ranks_write_every_record_where_they_were_told() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let file = setup.open(job, b"");
            let write = |index| file.write_shared(&record(job.rank, index)).unwrap();
            let transfers: Vec<Transfer> = (0..300).map(write).collect();
            let content = setup.finish(file);
            assert_records(&content, job.size, 300);
            for (index, Transfer { offset, bytes, .. }) in transfers.into_iter().enumerate() {
                assert_eq!(content[offset as usize..][..bytes], record(job.rank, index));
            }
        }
    });
}

#[test]
fn a_short_read_moves_the_pointer_by_the_amount_asked() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let file = setup.open(job, b"0123456789");
            if job.rank == job.size - 1 {
                let mut buffer = [u32::MAX; 4];
                let got = file.read_shared(&mut buffer).unwrap();
                assert_eq!((got.offset, got.bytes), (0, 10));
                assert_eq!(bytemuck::bytes_of(&buffer), b"0123456789\xff\xff\xff\xff\xff\xff");
            }
            assert_pointer(job, &file, 16);
        }
    });
}

#[test]
fn reserved_ranges_are_filled_later() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let file = setup.open(job, b"");
            let reserve =
                |index| file.reserve_shared(record(job.rank, index).len() as u64).unwrap();
            let ranges: Vec<_> = (0..20).map(reserve).collect();
            file.write_shared(&record(job.rank, 20)).unwrap();
            for (index, range) in ranges.iter().enumerate().rev() {
                file.write_at(range.start, &record(job.rank, index)).unwrap();
            }
            assert_says(&file.reserve_shared(u64::MAX).unwrap_err(), "1 TiB");
            assert_records(&setup.finish(file), job.size, 21);
        }
    });
}

#[test]
fn the_pointers_are_independent() {
    on_ranks(SIZES, |job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, b"");
            let at = 3 * job.rank as u64;
            file.seek_shared(SeekFrom::Start(50)).unwrap();
            assert_eq!(file.seek(SeekFrom::Current(at.cast_signed())).unwrap(), at);
            write!(file, "<{}>", job.rank).unwrap();
            assert!(file.seek(SeekFrom::Current(-100)).is_err());
            assert_eq!(file.stream_position().unwrap(), at + 3);
            file.sync().unwrap();
            let mut text = String::new();
            file.rewind().unwrap();
            file.read_to_string(&mut text).unwrap();
            assert_eq!(text, "<0><1><2><3>"[..3 * job.size]);
            assert_pointer(job, &file, 50);
        }
    });
}

#[test]
fn a_refused_seek_fails_everywhere_and_moves_nothing() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"abc");
            file.seek_shared(SeekFrom::Start(7)).unwrap();
            for to in [SeekFrom::Current(-8), SeekFrom::End(-4), SeekFrom::Start(MAX + 1)] {
                same_error(job, file.seek_shared(to), ErrorKind::InvalidInput);
            }
            if job.size > 1 {
                let odd_one = job.size - 1;
                for other in [SeekFrom::Start(2), SeekFrom::End(1)] {
                    let to = if job.rank == odd_one { other } else { SeekFrom::Start(1) };
                    let error = same_error(job, file.seek_shared(to), ErrorKind::InvalidInput);
                    assert_eq!(error.rank(), Some(odd_one));
                }
            }
            assert_pointer(job, &file, 7);
        }
    });
}

#[test]
fn a_seek_waits_for_a_slow_writer() {
    on_ranks(SEVERAL, |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"");
            file.seek_shared(SeekFrom::Start(50)).unwrap();
            if job.rank == 1 {
                thread::sleep(Duration::from_millis(50));
                file.write_shared(b"!").unwrap();
            }
            assert_eq!(file.seek_shared(SeekFrom::Start(0)).unwrap(), 0);
            assert_pointer(job, &file, 0);
            assert_eq!(setup.finish(file), [&[0; 50][..], b"!"].concat());
        }
    });
}

#[test]
fn overflow_is_refused_while_others_take_the_last_offsets() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"");
            let first = MAX - 30 * job.size as u64;
            file.seek_shared(SeekFrom::Start(first)).unwrap();
            let mine: [u64; 30] = std::array::from_fn(|_| {
                let error = file.write_shared(&[0u8; 200]).unwrap_err();
                assert_eq!((error.kind(), error.unfilled()), (ErrorKind::InvalidInput, None));
                file.reserve_shared(1).unwrap().start
            });
            let mut all = gather(job, mine).concat();
            all.sort_unstable();
            assert_eq!(all, (first..MAX).collect::<Vec<_>>());

            same_error(job, file.write_ordered(b"x"), ErrorKind::InvalidInput);
            assert!(file.write_at(MAX, b"x").is_err());
            assert!(file.read_at(u64::MAX, &mut [0u8; 2]).is_err());
            assert_pointer(job, &file, MAX);
            assert_eq!(setup.finish(file), b"");
        }
    });
}

#[test]
fn two_groups_each_read_the_whole_file() {
    on_ranks(&[4], |job| {
        let half = job.world.split_by_color(Color::with_value(job.world.rank() % 2)).unwrap();
        let content: Vec<u8> = (0..32).collect();
        for mut setup in default_setups(job) {
            setup.fill(job, &content);
            for _ in 0..200 {
                let file = setup.options.read(true).open(&half, &setup.path).unwrap();
                let (mut seen, mut byte) = (0u64, [0u8]);
                while file.read_shared(&mut byte).unwrap().bytes == 1 {
                    seen += 1 << byte[0];
                }
                file.close().unwrap();
                let seen = gather(job, seen);
                assert_eq!([seen[0] + seen[2], seen[1] + seen[3]], [u64::from(u32::MAX); 2]);
            }
        }
    });
}

fn write_while_rank_0_is_busy(job: &Rank, setups: impl Iterator<Item = Setup>) {
    for setup in setups {
        let file = setup.open(job, b"");
        let expected = 4 * (job.size as u64 - 1);
        if job.rank == 0 {
            stay_out_of_mpi_until(|| fs::metadata(stored(&setup.path)).unwrap().len() == expected);
        } else {
            file.write_shared(b"here").unwrap();
            file.flush().unwrap();
        }
        assert_ne!(file.description().route().progress(), Progress::DependsOnHome);
        assert_eq!(setup.finish(file), b"here".repeat(job.size - 1));
    }
}

#[test]
fn nobody_waits_for_a_busy_rank_0() {
    on_ranks(SEVERAL, |job| {
        write_while_rank_0_is_busy(job, default_setups(job).chain(setups(job)))
    });
}

#[test]
fn on_one_node_that_needs_no_threads() {
    Job::new(SEVERAL)
        .on_one_host()
        .threading(Threading::Single)
        .run(|job| write_while_rank_0_is_busy(job, default_setups(job)));
}
