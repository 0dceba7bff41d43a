//! Many ordered writes for one scan.

use std::io::{ErrorKind, SeekFrom};
use std::{fs, mem};

use nix::libc;
use seccompiler::SeccompCmpOp::MaskedEq;
use seccompiler::{SeccompCmpArgLen, SeccompCondition, SeccompRule};
use sharedfp::{File, OrderedWriter, View};
use sharedfp_testkit::{Job, Rank, on_ranks};

use crate::failures::break_system_calls;
use crate::support::*;
use crate::ways::Way;

/// What `write_ordered` gives for these steps of [`record`].
fn in_order(job: &Rank, steps: std::ops::Range<usize>) -> Vec<u8> {
    steps.flat_map(|step| (0..job.size).flat_map(move |rank| record(rank, step))).collect()
}

fn append_all(job: &Rank, writer: &mut OrderedWriter<'_>, steps: std::ops::Range<usize>) {
    steps.for_each(|step| writer.append(&record(job.rank, step)).unwrap());
}

/// Records that are empty, short and long, in steps of which some have no bytes at all.
fn mixed(rank: usize, step: usize) -> Vec<u8> {
    match step {
        _ if step % 11 == 5 || (step + rank) % 7 == 3 => Vec::new(),
        90 | 91 => record(rank, step).repeat(9000),
        200 if rank == 0 => record(rank, step).repeat(30_000),
        _ => record(rank, step),
    }
}

/// Writes [`mixed`] steps by a writer or by `write_ordered`, between other calls on the pointer.
fn write_mixed(job: &Rank, file: &mut File, by_writer: bool) {
    const STEPS: usize = 250;
    if job.rank == job.size - 1 {
        file.write_shared(b"head").unwrap();
    }
    if by_writer {
        let mut writer = OrderedWriter::new(file);
        (0..STEPS).for_each(|step| writer.append(&mixed(job.rank, step)).unwrap());
        writer.finish().unwrap();
    } else {
        (0..STEPS).for_each(|step| _ = file.write_ordered(&mixed(job.rank, step)).unwrap());
    }
    if job.rank == 0 {
        file.write_shared(b"tail").unwrap();
    }
}

#[test]
fn the_file_is_that_of_write_ordered_with_any_strategy_and_transport() {
    on_ranks(SIZES, |job| {
        let mut expected = None;
        for setup in setups(job) {
            let written = |by_writer| {
                let mut file = setup.open(job, b"");
                write_mixed(job, &mut file, by_writer);
                setup.finish(file)
            };
            assert!(*expected.get_or_insert_with(|| written(false)) == written(true));
        }
    });
}

#[test]
fn the_file_is_that_of_write_ordered_under_a_view_in_subfiles_and_in_atomic_mode() {
    Job::new(&[4]).round_robin().run(|job| {
        for (index, way) in Way::all(10_000).enumerate() {
            let [expected, written] = [false, true].map(|by_writer| {
                let path = job.dir.join(format!("{index}-{by_writer}"));
                let mut file = way.options().atomic(index == 3).open(&job.world, &path).unwrap();
                file.set_view(View::strided(5, 30_000, 30_007).unwrap()).unwrap();
                write_mixed(job, &mut file, by_writer);
                file.close().unwrap();
                way.content(&path)
            });
            assert!(expected.len() > 1 << 20 && expected == written, "{way:?}");
        }
    });
}

#[test]
fn many_steps_are_shared_among_any_number_of_aggregators() {
    const STEPS: usize = 30_000;
    on_ranks(&[3], |job| {
        let (mut setup, expected) = (default_setups(job).next().unwrap(), in_order(job, 0..STEPS));
        for aggregators in 1..=3 {
            setup.options.aggregators(aggregators);
            let mut file = setup.open(job, b"");
            let mut writer = OrderedWriter::new(&mut file);
            for step in 0..STEPS {
                writer.append(&record(job.rank, step)).unwrap();
                // A rank that waited out of turn would never come to this.
                if step % 1000 == 0 {
                    job.barrier();
                }
            }
            writer.finish().unwrap();
            assert_pointer(job, &file, expected.len() as u64);
            assert!(setup.finish(file) == expected);
        }
    });
}

#[test]
fn a_rank_runs_ahead_and_reads_all_steps_after_a_flush() {
    on_ranks(SEVERAL, |job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, &[b'-'; 100_000]);
            let expected = in_order(job, 0..300);
            let mut seen = vec![0; expected.len()];
            file.read_at(0, &mut seen).unwrap();
            if job.rank == 1 {
                file.write_at(10, b"older").unwrap();
            }
            let mut writer = OrderedWriter::new(&mut file);
            append_all(job, &mut writer, 0..100);
            for turn in 0..job.size {
                if turn == job.rank {
                    append_all(job, &mut writer, 100..300);
                }
                job.barrier();
            }
            writer.flush().unwrap();
            drop(writer);
            file.read_at(0, &mut seen).unwrap();
            assert!(seen == expected);
            assert!(setup.finish(file).starts_with(&expected));
        }
    });
}

fn peak_memory() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

#[test]
fn memory_is_bounded_when_one_ranks_records_suddenly_grow() {
    let sudden = |rank: usize, step: usize| match (rank, step) {
        (1, 700..800) => vec![step as u8; (1 << 20) + step],
        _ => record(rank, step),
    };
    on_ranks(&[2], |job| {
        let setup = default_setups(job).next().unwrap();
        let (mut file, before) = (setup.open(job, b""), peak_memory());
        let mut writer = OrderedWriter::new(&mut file);
        (0..900).for_each(|step| writer.append(&sudden(job.rank, step)).unwrap());
        writer.finish().unwrap();
        assert!(peak_memory() - before < 40 << 20);
        let steps = (0..900).flat_map(|step| [sudden(0, step), sudden(1, step)]);
        assert!(setup.finish(file) == Vec::from_iter(steps).concat());
    });
}

#[test]
fn long_records_need_no_temporary_file_but_sudden_ones_do() {
    on_ranks(&[2], |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = setup.open(job, b"");
        let long = vec![job.rank as u8; 9 << 20];
        let mut writer = OrderedWriter::new(&mut file);
        if job.rank == 1 {
            let flag = libc::O_TMPFILE.cast_unsigned().into();
            let is_new = SeccompCondition::new(2, SeccompCmpArgLen::Dword, MaskedEq(flag), flag);
            let rule = SeccompRule::new(vec![is_new.unwrap()]).unwrap();
            break_system_calls([(libc::SYS_openat, vec![rule])].into(), libc::EROFS);
        }
        (0..2).for_each(|_| writer.append(&long).unwrap());
        append_all(job, &mut writer, 0..3);
        writer.append(&long).unwrap();
        let error = same_error(job, writer.finish(), ErrorKind::ReadOnlyFilesystem);
        assert_says(&error, "TMPDIR");
        assert_says(&error, "only the first 3 steps");
        assert_pointer(job, &file, 4 * long.len() as u64 + in_order(job, 0..1).len() as u64);
    });
}

#[test]
fn unequal_counts_fail_on_all_ranks_and_keep_the_common_steps() {
    on_ranks(SEVERAL, |job| {
        let setup = default_setups(job).next().unwrap();
        // Write-outs come after steps 1, 9 and 73.
        for (fewest, most) in [(0, 1), (1, 2), (8, 9), (9, 10), (20, 21), (20, 5000)] {
            for short in [0, job.size - 1] {
                let mut file = setup.open(job, b"");
                let mut writer = OrderedWriter::new(&mut file);
                for step in 0..if job.rank == short { fewest } else { most } {
                    let _ = writer.append(&record(job.rank, step));
                }
                let error = same_error(job, writer.finish(), ErrorKind::InvalidInput);
                assert_says(&error, &format!("rank {short} only {fewest}"));
                file.write_ordered(&record(job.rank, fewest)).unwrap();
                assert_eq!(setup.finish(file), in_order(job, 0..fewest + 1));
            }
        }
    });
}

#[test]
fn ranks_that_end_differently_all_get_an_error() {
    on_ranks(SEVERAL, |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = setup.open(job, b"");
        let mut writer = OrderedWriter::new(&mut file);
        append_all(job, &mut writer, 0..5);
        let ended = if job.rank == 1 { writer.flush() } else { writer.finish() };
        assert_says(&same_error(job, ended, ErrorKind::InvalidInput), "rank 1 flushes");

        let mut writer = OrderedWriter::new(&mut file);
        append_all(job, &mut writer, 5..8 + job.rank.min(1));
        drop(writer);
        assert_says(&same_error(job, file.close(), ErrorKind::InvalidInput), "rank 0 only 3");
        assert_eq!(read_stored(&setup.path), in_order(job, 0..8));

        let mut file = setup.open(job, b"");
        if job.rank == 1 {
            OrderedWriter::new(&mut file).append(b"alone").unwrap_err();
        } else {
            assert_says(&file.sync().unwrap_err(), "OrderedWriter");
        }
        assert_eq!(setup.finish(file), b"");
    });
}

#[test]
fn a_dropped_or_forgotten_writer_waits_for_nobody_and_loses_nothing() {
    on_ranks(SIZES, |job| {
        for (index, setup) in setups(job).enumerate() {
            let mut file = setup.open(job, b"");
            let leave = |file: &mut File, steps| {
                let mut writer = OrderedWriter::new(file);
                append_all(job, &mut writer, steps);
                // The others wait for this rank meanwhile.
                (job.rank != 0).then(|| job.barrier());
                if job.rank % 2 == index % 2 {
                    drop(writer)
                } else {
                    mem::forget(writer)
                }
                (job.rank == 0).then(|| job.barrier());
            };
            leave(&mut file, 0..20);
            assert_says(&file.write_shared(b"early").unwrap_err(), "call its `finish`");
            assert_says(&file.position_shared().unwrap_err(), "call its `finish`");
            leave(&mut file, 20..30);
            file.write_ordered(&record(job.rank, 30)).unwrap();
            assert_pointer(job, &file, in_order(job, 0..31).len() as u64);
            leave(&mut file, 31..50);
            if index % 3 == 0 {
                drop(file)
            } else {
                file.close().unwrap()
            }
            assert_eq!(read_stored(&setup.path), in_order(job, 0..50));
        }
    });
}

#[test]
fn closes_in_different_orders_fail_only_if_steps_are_lost() {
    on_ranks(&[2], |job| {
        for flushes in [true, false] {
            let path = |name| job.dir.join(format!("{name}-{flushes}"));
            let mut files = ["a", "b"].map(|name| File::create(&job.world, path(name)).unwrap());
            for file in &mut files {
                let mut writer = OrderedWriter::new(file);
                append_all(job, &mut writer, 0..5);
                flushes.then(|| writer.flush().unwrap());
            }
            files.rotate_left(job.rank);
            for closed in files.map(File::close) {
                match flushes {
                    true => closed.unwrap(),
                    false => assert_says(&closed.unwrap_err(), "were lost, so call its `finish`"),
                }
            }
            job.barrier();
            assert_eq!(read_stored(path("a")), in_order(job, 0..if flushes { 5 } else { 1 }));
        }
    });
}

#[test]
fn finalizing_writes_the_steps_of_a_forgotten_file() {
    on_ranks(&[2], |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = setup.open(job, b"");
        append_all(job, &mut OrderedWriter::new(&mut file), 0..20);
        mem::forget(file);
        job.finalize();
        assert_eq!(read_stored(&setup.path), in_order(job, 0..20));
    });
}

#[test]
fn a_refused_step_fails_on_all_ranks_and_leaves_the_pointer() {
    on_ranks(SIZES, |job| {
        for setup in default_setups(job) {
            setup.fill(job, b"abc");
            let mut file = setup.options.clone().read(true).open(&job.world, &setup.path).unwrap();
            let mut writer = OrderedWriter::new(&mut file);
            let error = same_error(job, writer.append(b"x"), ErrorKind::PermissionDenied);
            assert_eq!(writer.append(b"x"), Err(error.clone()));
            assert_eq!(writer.finish(), Err(error));
            assert_pointer(job, &file, 0);
            drop(file);

            let (mut file, last) = (setup.open(job, b""), i64::MAX.cast_unsigned());
            file.seek_shared(SeekFrom::Start(last)).unwrap();
            same_error(job, OrderedWriter::new(&mut file).append(b"xx"), ErrorKind::InvalidInput);
            assert_pointer(job, &file, last);
        }
    });
}

#[test]
fn a_failed_write_reaches_all_ranks_with_its_gap() {
    on_ranks(SIZES, |job| {
        let setup = default_setups(job).next().unwrap();
        let mut file = setup.open(job, b"");
        let mut writer = OrderedWriter::new(&mut file);
        append_all(job, &mut writer, 0..10);
        writer.flush().unwrap();
        append_all(job, &mut writer, 10..20);
        if job.rank == 0 {
            break_system_calls([(libc::SYS_pwrite64, vec![])].into(), libc::ENOSPC);
        }
        let error = same_error(job, writer.finish(), ErrorKind::StorageFull);
        let [start, end] = [10, 20].map(|steps| in_order(job, 0..steps).len() as u64);
        assert_eq!(error.unfilled(), Some(start..end));
        assert_eq!(setup.finish(file), in_order(job, 0..10));
    });
}
