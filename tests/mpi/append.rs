//! `io::Write` on a file, and files that were opened to append.

use std::fs;
use std::io::{BufWriter, ErrorKind, IoSlice, LineWriter, Read, Seek, SeekFrom, Write};

use sharedfp::{BatchWriter, File, LogSink, OrderedWriter, Strategy, View};
use sharedfp_testkit::{Rank, on_ranks};

use crate::support::*;

const OLD: &[u8] = b"old line\n";

fn appending(job: &Rank, setup: &Setup, content: &[u8]) -> File {
    setup.fill(job, content);
    setup.options.clone().read(true).append(true).open(&job.world, &setup.path).unwrap()
}

/// Writes a record by one of the trait's calls, in two pieces where the call has pieces.
pub fn write_record(to: &mut impl Write, writer: usize, index: usize) {
    let line = record(writer, index);
    let (front, back) = str::from_utf8(&line).unwrap().split_at(2);
    let pieces = [front, "", back].map(|piece| IoSlice::new(piece.as_bytes()));
    match index % 4 {
        0 => write!(to, "{front}{back}").unwrap(),
        1 => to.write_all(&line).unwrap(),
        2 => assert_eq!(to.write(&line).unwrap(), line.len()),
        _ => assert_eq!(to.write_vectored(&pieces).unwrap(), line.len()),
    }
}

/// Runs `prepare` on a file of `content`, and expects all ranks' records to follow `kept`.
fn assert_appends(job: &Rank, content: &[u8], kept: &[u8], prepare: impl Fn(&mut File)) {
    for setup in default_setups(job) {
        let mut file = appending(job, &setup, content);
        prepare(&mut file);
        job.barrier();
        (0..20).for_each(|index| write_record(&mut file, job.rank, index));
        file.write_collective(&record(job.rank, 20)).unwrap();
        write_record(&mut file, job.rank, 21);
        assert_records(setup.finish(file).strip_prefix(kept).unwrap(), job.size, 22);
    }
}

#[test]
fn no_line_is_lost_or_torn_among_all_kinds_of_write() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let mut file = appending(job, &setup, OLD);
            for index in 0..70 {
                let line = record(job.rank, index);
                match index % 7 {
                    0 => drop(file.write_shared(&line).unwrap()),
                    1 => drop(file.write_ordered(&line).unwrap()),
                    2 => drop(file.write_collective(&line).unwrap()),
                    _ => {
                        write_record(&mut file, job.rank, index);
                        let start = file.stream_position().unwrap() - line.len() as u64;
                        let mut seen = vec![0; line.len()];
                        file.read_at(start, &mut seen).unwrap();
                        assert_eq!(seen, line);
                    }
                }
            }
            assert_records(setup.finish(file).strip_prefix(OLD).unwrap(), job.size, 70);
        }
    });
}

#[test]
fn a_rank_that_comes_back_to_the_end_appends_again() {
    on_ranks(&[1, 3], |job| {
        let to_end = |file: &mut File| {
            job.barrier();
            file.seek(SeekFrom::End(0)).unwrap();
        };
        assert_appends(job, OLD, OLD, to_end);
        for content in [OLD, b""] {
            assert_appends(job, content, content, |file| {
                file.rewind().unwrap();
                assert_eq!(file.read_to_end(&mut Vec::new()).unwrap(), content.len());
            });
        }
        assert_appends(job, OLD, b"a longer first line\n", |file| {
            if job.rank == 0 {
                file.rewind().unwrap();
                writeln!(file, "a longer first line").unwrap();
            }
            file.sync().unwrap();
            to_end(file);
        });
        assert_appends(job, OLD, OLD, |file| {
            file.set_view(View::contiguous(2).unwrap()).unwrap();
            to_end(file);
        });
    });
}

#[test]
fn records_go_to_the_end_wherever_the_shared_pointer_is() {
    on_ranks(&[1, 3], |job| {
        for len in [1, 100] {
            assert_appends(job, OLD, OLD, |file| {
                file.seek_shared(SeekFrom::Start(0)).unwrap();
                file.read_shared(&mut vec![0u8; len]).unwrap();
            });
        }
        assert_appends(job, OLD, b"old", |file| file.set_len(3).unwrap());
        assert_appends(job, OLD, b"old", |file| {
            file.seek(SeekFrom::End(0)).unwrap();
            file.set_len(3).unwrap();
        });
        assert_appends(job, OLD, OLD, |file| {
            if file.description().strategy() == Strategy::QueueLock {
                file.hold_pointer().unwrap().rewind().unwrap();
            }
        });
        for setup in default_setups(job) {
            let mut file = appending(job, &setup, OLD);
            file.set_len(0).unwrap();
            write_record(&mut file, job.rank, 0);
            file.seek_shared(SeekFrom::End(0)).unwrap();
            write_record(&mut file, job.rank, 1);
            file.write_shared(&record(job.rank, 2)).unwrap();
            assert_records(&setup.finish(file), job.size, 3);
        }
    });
}

#[test]
fn a_rank_that_seeks_writes_where_it_went() {
    on_ranks(&[1, 3], |job| {
        let (slot, end) = (4 * job.rank as u64, OLD.len() as u64);
        let slots: String = (0..job.size).map(|rank| format!("{rank}:ab")).collect();
        let step = slot.cast_signed();
        for to in [SeekFrom::Start(end + slot), SeekFrom::Current(step), SeekFrom::End(step)] {
            for setup in default_setups(job) {
                let mut file = appending(job, &setup, OLD);
                assert_eq!(file.seek(to).unwrap(), end + slot);
                job.barrier();
                // The last rank goes first, so the file grows before rank 0 writes.
                for rank in (0..job.size).rev() {
                    if rank == job.rank {
                        write!(file, "{rank}:").unwrap();
                    }
                    file.sync().unwrap();
                }
                file.write_collective(b"ab").unwrap();
                assert_eq!(file.stream_position().unwrap(), end + slot + 4);
                assert_eq!(setup.finish(file), [OLD, slots.as_bytes()].concat());
            }
        }
        for setup in default_setups(job) {
            let mut file = appending(job, &setup, OLD);
            file.seek(SeekFrom::Start(end + slot + 1)).unwrap();
            assert_eq!(file.read(&mut [0]).unwrap(), 0);
            job.barrier();
            if job.rank == job.size - 1 {
                file.write_all(b"!").unwrap();
            }
            assert_eq!(setup.finish(file), [OLD, &vec![0; 4 * job.size - 3], b"!"].concat());

            let mut file = appending(job, &setup, OLD);
            file.set_view(View::contiguous(job.rank as u64).unwrap()).unwrap();
            file.write_all(b"#").unwrap();
            assert_eq!(setup.finish(file), [&b"###"[..job.size], &OLD[job.size..]].concat());
        }
    });
}

#[test]
fn the_standard_buffers_lose_nothing() {
    on_ranks(&[3], |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = appending(job, &setup, b"");
        let mut lines = LineWriter::new(&mut file);
        for index in 0..100 {
            let line = record(job.rank, index);
            line.chunks(5).for_each(|piece| lines.write_all(piece).unwrap());
        }
        drop(lines);
        assert_records(&setup.finish(file), job.size, 100);

        let mut buffered = BufWriter::with_capacity(300, appending(job, &setup, b""));
        for index in 0..100 {
            buffered.write_all(&record(job.rank, index)).unwrap();
            if index % 30 == 0 {
                buffered.stream_position().unwrap();
            }
        }
        assert_records(&setup.finish(buffered.into_inner().unwrap()), job.size, 100);
    });
}

#[test]
fn ranks_that_never_sought_lose_no_line_in_any_opening() {
    on_ranks(&[1, 2], |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"");
            assert_eq!(file.stream_position().unwrap(), 0);
            for index in 0..12 {
                match index % 6 {
                    4 => drop(file.write_shared(&record(job.rank, index)).unwrap()),
                    5 => drop(file.write_collective(&record(job.rank, index)).unwrap()),
                    _ => write_record(&mut file, job.rank, index),
                }
                BufWriter::new(&mut file).stream_position().unwrap();
            }
            assert_records(&setup.finish(file), job.size, 12);
        }
    });
}

#[test]
fn a_seek_or_a_read_gives_a_rank_a_place_of_its_own() {
    on_ranks(&[2], |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = setup.open(job, b"........");
        match job.rank {
            0 => file.read_exact(&mut [0; 2]).unwrap(),
            _ => drop(file.seek(SeekFrom::Start(5)).unwrap()),
        }
        write!(file, "{}", job.rank).unwrap();
        file.write_collective(b"!").unwrap();
        assert_pointer(job, &file, 0);
        assert_eq!(setup.finish(file), b"..0!.1!.");
    });
}

#[test]
fn a_cut_moves_the_end_for_every_kind_of_call() {
    on_ranks(&[2], |job| {
        type Append = fn(File, &[u8]) -> sharedfp::Result<()>;
        let kinds: [Append; 6] = [
            |file, line| file.write_shared(line).and(file.close()),
            |mut file, line| file.write_ordered(line).and(file.close()),
            |file, line| BatchWriter::new(file).append(line),
            |mut file, line| OrderedWriter::new(&mut file).append(line).and(file.close()),
            |file, line| file.write_in_sequence(file.rank() as u64, line).and(file.close()),
            |file, line| {
                let mut log = LogSink::new(file);
                log.write_all(line).unwrap();
                log.close()
            },
        ];
        for setup in setups(job) {
            for append in kinds {
                let mut file = appending(job, &setup, b"a,1\nb,torn");
                file.set_len(4).unwrap();
                append(file, b"c,3\n").unwrap();
                job.barrier();
                assert_eq!(read_stored(&setup.path), b"a,1\nc,3\nc,3\n");
            }
        }
    });
}

#[test]
fn closing_fails_if_another_program_has_removed_or_emptied_the_file() {
    on_ranks(&[2], |job| {
        let cases =
            ["removed", "replaced", "emptied", "echoed"].map(|it| [(it, OLD), (it, b"")]).concat();
        for (number, ((what, content), goes_on)) in
            cases.into_iter().flat_map(|case| [(case, true), (case, false)]).enumerate()
        {
            eprintln!("{what} {content:?} {goes_on}");
            let (path, other) = (job.dir.join(number.to_string()), job.dir.join("other"));
            if job.rank == 0 {
                fs::write(&path, content).unwrap();
            }
            let mut file = File::options().append(true).open(&job.world, &path).unwrap();
            if content.is_empty() {
                write_record(&mut file, job.rank, 1);
            }
            file.sync().unwrap();
            match what {
                _ if job.rank != 1 => Ok(()),
                "removed" => fs::remove_file(&path),
                "replaced" => fs::write(&other, "new").and_then(|()| fs::rename(&other, &path)),
                "echoed" => fs::write(&path, "\n"),
                _ => fs::write(&path, ""),
            }
            .unwrap();
            job.barrier();
            // A file server may refuse this at once.
            let _ = goes_on.then(|| file.write_shared(&record(job.rank, 1)));
            let error = file.close().unwrap_err();
            if error.kind() != ErrorKind::StaleNetworkFileHandle {
                assert_says(&error, if what.starts_with('e') { "emptied" } else { "removed" });
            }
        }
    });
}

#[test]
fn emptying_is_noticed_before_and_after_a_cut() {
    on_ranks(&[2], |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = appending(job, &setup, b"a,1\nb,torn");
        file.set_len(4).unwrap();
        setup.fill(job, b"");
        file.write_shared(b"c,3\n").unwrap();
        assert_says(&file.close().unwrap_err(), "emptied");

        let mut file = appending(job, &setup, b"a,1\n");
        setup.fill(job, b"");
        file.write_ordered(b"c,3\n").unwrap();
        file.set_len(8).unwrap();
        assert_says(&file.close().unwrap_err(), "emptied");
    });
}

#[test]
fn the_openings_own_zeros_and_cuts_do_not_pass_for_another_programs() {
    on_ranks(&[2], |job| {
        let setup = default_setups(job).next().unwrap();
        for (content, eraser) in [(OLD, 0), (OLD, 1), (b"", 0), (b"", 1), (&[0; 9], 2)] {
            let mut file = appending(job, &setup, content);
            file.write_ordered(b"x").unwrap();
            file.sync().unwrap();
            if job.rank == eraser {
                file.write_at(0, &[0_u8; 11]).unwrap();
            }
            assert_eq!(setup.finish(file)[..9], [0; 9]);
        }
        let mut file = appending(job, &setup, OLD);
        file.write_ordered(b"x").and(file.set_len(0)).and(file.write_ordered(b"\0")).unwrap();
        assert_eq!(setup.finish(file), [0; 2]);
    });
}
