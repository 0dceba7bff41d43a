//! Lines and records in chunks.

use std::io::{ErrorKind, SeekFrom};
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use sharedfp::{Chunk, File};
use sharedfp_testkit::{Rank, on_ranks};

use crate::support::*;
use crate::ways::Way;

fn csv_record(bytes: &[u8]) -> Option<usize> {
    let mut is_quoted = false;
    let ends = |&byte: &u8| {
        is_quoted ^= byte == b'"';
        byte == b'\n' && !is_quoted
    };
    bytes.iter().position(ends).map(|at| at + 1)
}

/// Collective. Checks that all ranks' chunks have dense indices, and are `records` from `origin` on.
#[track_caller]
fn assert_chunks(job: &Rank, chunks: &[Chunk], origin: usize, records: &[&str]) {
    const MOST: usize = 128;
    let text = records.concat();
    let starts: Vec<_> = (0..=records.len()).map(|count| records[..count].concat().len()).collect();
    let mut own = [[0_u64; 3]; MOST];
    for Chunk { index, offset, bytes, .. } in chunks {
        let start = *offset as usize - origin;
        assert!(starts.contains(&start) && starts.contains(&(start + bytes.len())));
        assert_eq!(*bytes, text.as_bytes()[start..][..bytes.len()]);
        own[*index as usize] = [own[*index as usize][0] + 1, start as u64, bytes.len() as u64];
    }
    let all = gather(job, own);
    let (mut end, mut is_over) = (0, false);
    for index in 0..MOST {
        match all.iter().map(|it| it[index]).filter(|it| it[0] > 0).collect::<Vec<_>>()[..] {
            [] => is_over = true,
            [[1, start, len]] if !is_over && start == end => end += len,
            ref others => panic!("chunk {index} is {others:?}, after {end} bytes"),
        }
    }
    assert_eq!(end, text.len() as u64);
}

#[test]
fn every_line_comes_once_whatever_its_end_and_length() {
    on_ranks(&[1, 3, 4], |job| {
        let long = "x".repeat(300) + "\n";
        let texts: [&[&str]; 4] =
            [&[], &["\n", "\n"], &["one\r\n", "two\r\n"], &["a\n", &long, "b\n", "\n", "no end"]];
        for (setup, lines) in setups(job).zip(texts.iter().cycle().skip(3)) {
            let mut file = setup.open(job, ("head\n".to_owned() + &lines.concat()).as_bytes());
            for size in [7, 1 << 40] {
                file.seek_shared(SeekFrom::Start(5)).unwrap();
                let take = || file.line_chunks(size).map(Result::unwrap).collect::<Vec<_>>();
                let (other, own) = thread::scope(|it| (it.spawn(take).join().unwrap(), take()));
                assert_chunks(job, &[own, other].concat(), 5, lines);
            }
        }
    });
}

#[test]
fn records_come_whole_whether_or_not_their_starts_can_be_recognised() {
    on_ranks(&[2, 4], |job| {
        let long = format!(">\"{}\"\r\n", "a,b\n".repeat(40));
        let records = [">1,\"two\nlines\"\n", &long, ">\"\"\"\n\"\n", ">\n", ">\"open\nto the end"];
        let next_start = |it: &[u8]| it.windows(2).position(|it| it == b"\n>").map(|at| at + 1);
        for way in Way::all(50) {
            let mut file =
                way.options().open(&job.world, job.dir.join(format!("{way:?}"))).unwrap();
            let text = if job.rank == 0 { records.concat() } else { String::new() };
            file.write_ordered(text.as_bytes()).unwrap();
            file.sync().unwrap();
            file.seek_shared(SeekFrom::Start(0)).unwrap();
            let chunks: Vec<_> = file.parsed_chunks(9, csv_record).map(Result::unwrap).collect();
            assert_chunks(job, &chunks, 0, &records);
            file.seek_shared(SeekFrom::Start(0)).unwrap();
            let chunks: Vec<_> = file.record_chunks(9, next_start).map(Result::unwrap).collect();
            assert_chunks(job, &chunks, 0, &records);
        }
    });
}

/// Shown bytes from within a separator, the function cannot know that a record starts after it.
#[test]
fn no_record_is_lost_where_a_range_ends_within_a_separator() {
    on_ranks(&[1, 2], |job| {
        for (unit, dollars) in [(1, 4), (1000, 6000)] {
            let separator = "$".repeat(dollars) + "\n";
            let records = [9, 14, 1, 4].map(|len| "x".repeat(len * unit) + &separator);
            let finder = memchr::memmem::Finder::new(&separator);
            let next_start = |it: &[u8]| finder.find(it).map(|at| at + separator.len());
            let mut file =
                default_setups(job).next().unwrap().open(job, records.concat().as_bytes());
            for size in (1..12).map(|it| it * unit) {
                file.seek_shared(SeekFrom::Start(0)).unwrap();
                let chunks: Vec<_> =
                    file.record_chunks(size, next_start).map(Result::unwrap).collect();
                assert_chunks(job, &chunks, 0, &records.each_ref().map(String::as_str));
            }
        }
    });
}

#[test]
fn misuse_and_long_lines_are_errors_that_leave_no_rank_waiting() {
    on_ranks(&[3], |job| {
        let endless = File::open(&job.world, "/dev/zero").unwrap();
        let mut chunks = endless.line_chunks(64).longest_record(100_000);
        let error = chunks.next().unwrap().unwrap_err();
        assert_eq!((error.kind(), chunks.next()), (ErrorKind::InvalidData, None));
        assert_says(&error, "more than 100000 bytes");

        let mut file = default_setups(job).next().unwrap().open(job, &b"line\n".repeat(100));
        assert_says(&file.line_chunks(0).next().unwrap().unwrap_err(), "from 1 byte");
        let taken = file.line_chunks(10 + job.rank).next().unwrap();
        assert_eq!(gather(job, u64::from(taken.is_ok())).iter().sum::<u64>(), 1);

        file.seek_shared(SeekFrom::Start(0)).unwrap();
        let mut chunks = file.line_chunks(10);
        chunks.next().unwrap().unwrap();
        job.barrier();
        file.read_shared(&mut [0_u8]).unwrap();
        assert_says(&chunks.next().unwrap().unwrap_err(), "has moved the shared pointer");

        file.seek_shared(SeekFrom::Start(0)).unwrap();
        let error = file.record_chunks(10, |_| Some(0)).next().unwrap().unwrap_err();
        assert_says(&error, "at least 1");

        file.seek_shared(SeekFrom::Start(0)).unwrap();
        let mut chunks = file.parsed_chunks(10, |_| panic::resume_unwind(Box::new(())));
        let error = panic::catch_unwind(AssertUnwindSafe(|| chunks.next().unwrap().unwrap_err()));
        error.iter().for_each(|error| assert_says(error, "chunk 0 failed"));
        assert_eq!(gather(job, u64::from(error.is_err())).iter().sum::<u64>(), 1);
    });
}

#[test]
fn a_read_of_one_chunks_size_takes_no_line_from_the_chunks() {
    on_ranks(&[2], |job| {
        let file = default_setups(job).next().unwrap().open(job, &b"line\n".repeat(100));
        let mut chunks = file.line_chunks(10).map(Result::unwrap);
        let first = chunks.next().unwrap();
        job.barrier();
        file.read_shared(&mut [0_u8; 10]).unwrap();
        let all: Vec<_> = [first].into_iter().chain(chunks).collect();
        assert_chunks(job, &all, 0, &["line\n"; 100]);
    });
}

#[test]
fn a_file_that_grows_once_its_end_was_read_gives_an_error_and_then_the_rest() {
    on_ranks(&[1, 2], |job| {
        for (more, is_parsed) in [(1, false), (40, false), (1, true), (40, true)] {
            let mut file = default_setups(job).next().unwrap().open(job, b"one\ntwo\n");
            let read = |file: &File| -> sharedfp::Result<Vec<_>> {
                match is_parsed {
                    true => file.parsed_chunks(5, csv_record).collect(),
                    false => file.line_chunks(5).collect(),
                }
            };
            assert_chunks(job, &read(&file).unwrap(), 0, &["one\n", "two\n"]);
            assert_eq!(read(&file).unwrap(), []);
            job.barrier();
            if job.rank == 0 {
                file.write_at(8, &b"3\n".repeat(more)).unwrap();
            }
            file.sync().unwrap();
            assert_says(&read(&file).unwrap_err(), "has grown past byte 8");
            file.seek_shared(SeekFrom::Start(8)).unwrap();
            assert_chunks(job, &read(&file).unwrap(), 8, &vec!["3\n"; more]);
        }

        // One rank reads the end, and the other then takes a later range.
        let mut file = default_setups(job).next().unwrap().open(job, b"one\n");
        if job.rank == 0 {
            assert_eq!(file.line_chunks(5).count(), 1);
            file.write_at(4, &b"3\n".repeat(40)).unwrap();
        }
        file.sync().unwrap();
        if job.rank == job.size - 1 {
            let error = file.line_chunks(5).find_map(Result::err).unwrap();
            assert_says(&error, "has grown past byte 4");
        }
    });
}
