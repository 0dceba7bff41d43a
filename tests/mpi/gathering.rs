//! Small writes at offsets that wait in memory.

use std::fs;
use std::io::{ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};

use mpi::Threading;
use mpi::traits::Communicator;
use sharedfp::lock::Mode;
use sharedfp::{Buffering, File, OpenOptions, View};
use sharedfp_testkit::{Job, Rank, across_hosts, on_ranks};

use crate::support::*;

const LEAST: usize = 256 << 10;

fn options(bytes: usize) -> OpenOptions {
    File::options().read(true).write(true).create(true).gather_writes(bytes).clone()
}

/// The write calls that this process has made.
fn writes() -> usize {
    let counts = fs::read_to_string("/proc/self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
}

/// The ranks' rows alternate, and each has the words of its own offset.
fn write_rows(job: &Rank, file: &File, rows: usize) -> Vec<u8> {
    let words: Vec<_> = (0..75 * rows as u64).collect();
    for row in words.chunks(75).skip(job.rank).step_by(job.size) {
        file.write_at(8 * row[0], row).unwrap();
    }
    bytemuck::cast_slice(&words).to_vec()
}

#[test]
fn the_ranks_rows_become_a_few_long_writes() {
    // On a slow machine the timer would write one rank's rows before the others' have come.
    Job::new(SIZES).variable("SHAREDFP_TUNE", "flush-after=3600s").run(|job| {
        let path = job.dir.join("f");
        let file = options(16 << 20).open(&job.world, &path).unwrap();
        assert!(file.description().to_string().contains("at the stripes' owners"));
        let before = writes();
        let expected = write_rows(job, &file, 6000);
        file.close().unwrap();

        // A row for another host counts as two more, for its message and the reply.
        let hosts = if !across_hosts() {
            1
        } else if job.size == 4 {
            2
        } else {
            job.size
        };
        let (total, messages) =
            (gather(job, writes() - before).iter().sum::<usize>(), 2 * (6000 - 6000 / hosts));
        assert!(total < messages + if hosts > 1 { 2000 } else { 50 }, "{total} writes");
        assert!(read_stored(path) == expected);
    });
}

fn write_with_little_memory(job: &mut Rank) {
    let path = job.dir.join("f");
    let mut file = options(LEAST).open(&job.world, &path).unwrap();
    let expected = write_rows(job, &file, 1500);
    file.sync().unwrap();
    assert!(read_stored(path) == expected);
}

#[test]
fn rows_are_all_written_with_little_memory() {
    on_ranks(&[2, 4], write_with_little_memory);
}

#[test]
fn ranks_with_no_threads_lose_no_row() {
    Job::new(&[2]).threading(Threading::Single).run(|job| {
        if has_route(job) {
            write_with_little_memory(job);
        }
    });
}

/// Each rank has its own stretch of every 64 KiB, and a model of that.
#[test]
fn a_rank_reads_its_latest_writes_of_every_kind() {
    on_ranks(&[1, 2, 4], |job| {
        const LEN: usize = 300_000;
        let (path, mut random) = (job.dir.join("f"), fastrand::Rng::with_seed(job.rank as u64));
        let mut file =
            options(2 * LEAST).buffering(Buffering::Node).open(&job.world, &path).unwrap();
        let stride = job.size as u64 * (64 << 10);
        file.set_view(View::strided(job.rank as u64 * (64 << 10), 64 << 10, stride).unwrap())
            .unwrap();
        let mut model = vec![0; LEN];
        file.write_at_all(0, &model).unwrap();
        for step in 1..=250u8 {
            let len = if random.u8(..6) == 0 {
                random.usize(33_000..70_000)
            } else {
                random.usize(1..3000)
            };
            let at = random.usize(..=LEN - len);
            let part = &mut model[at..at + len];
            match (step % 50, random.u8(..10)) {
                (0, _) => {
                    part.fill(step);
                    file.write_at_all(at as u64, part).unwrap();
                }
                (_, 0) => {
                    let mut got = vec![0; LEN];
                    file.read_at(0, &mut got).unwrap();
                    assert!(got == model, "step {step}");
                }
                _ => {
                    part.fill(step);
                    file.write_at(at as u64, part).unwrap();
                }
            }
        }
        file.close().unwrap();
        let stored = read_stored(path);
        assert!(
            stored.chunks(64 << 10).skip(job.rank).step_by(job.size).flatten().take(LEN).eq(&model)
        );
    });
}

#[test]
fn the_length_a_flush_and_a_lock_count_what_waits() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("f");
        let file = options(LEAST).open(&job.world, &path).unwrap();
        assert!(!file.needs_sync());
        if job.rank == 1 {
            file.write_at(8, b"late").unwrap();
            assert_eq!((file.len().unwrap(), read_stored(&path).len()), (12, 0));
            file.flush().unwrap();
            assert_eq!(&read_stored(&path)[8..], b"late");
        }
        job.barrier();
        for _ in 0..20 {
            let (_guard, mut count) = (file.lock_range(0..8, Mode::Write).unwrap(), [0u64]);
            file.read_at(0, &mut count).unwrap();
            file.write_at(0, &[count[0] + 1]).unwrap();
        }
        file.close().unwrap();
        assert_eq!(read_stored(path), [&40u64.to_ne_bytes()[..], b"late"].concat());
    });
}

#[test]
fn a_barrier_is_enough_also_for_another_opening_that_gathers() {
    on_ranks(SEVERAL, |job| {
        let path = job.dir.join("f");
        let all = options(LEAST).open(&job.world, &path).unwrap();
        let own = options(LEAST).open(&job.world.duplicate(), &path).unwrap();
        for turn in 0..40u64 {
            // The word lies across the edge of two stripes, or in a hole before them.
            let (at, mut word) = ((turn % 4) * (2 << 20) + (2 << 20) - 4, [0]);
            let [writer, reader] = if turn % 3 == 0 { [&all, &own] } else { [&own, &all] };
            if turn as usize % job.size == job.rank {
                writer.write_at(at, &[turn]).unwrap();
            }
            job.barrier();
            reader.read_exact_at(at, &mut word).unwrap();
            assert_eq!(word, [turn]);
            reader.read_exact_at(1 << 20, &mut word).unwrap();
            assert_eq!(word, [0]);
            job.barrier();
        }
        all.close().and(own.close()).unwrap();
    });
}

#[test]
fn a_replacement_has_its_gathered_bytes() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("f");
        let mut file = options(LEAST).replace(true).open(&job.world, &path).unwrap();
        file.set_view(View::strided(job.rank as u64, 1, 2).unwrap()).unwrap();
        file.write_all(&[b'a' + job.rank as u8; 3]).unwrap();
        file.commit().unwrap();
        assert_eq!(read_stored(path), b"ababab");
    });
}

#[test]
fn an_owner_that_panics_loses_no_ranks_bytes() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("f");
        let file = options(16 << 20).open(&job.world, &path).unwrap();
        let expected = write_rows(job, &file, 1000);
        job.barrier();
        if job.rank == 0 {
            let unwind = move || {
                let _file = file;
                panic::resume_unwind(Box::new(()))
            };
            assert!(panic::catch_unwind(AssertUnwindSafe(unwind)).is_err());
            job.barrier();
        } else {
            job.barrier();
            file.flush().unwrap();
            assert!(read_stored(path) == expected);
        }
    });
}

#[test]
fn a_lost_write_fails_sync_and_close_on_all_ranks() {
    on_ranks(&[2], |job| {
        let too_little = options(LEAST - 1).open(&job.world, job.dir.join("f"));
        same_error(job, too_little, ErrorKind::InvalidInput);
        let mut file = options(LEAST).open(&job.world, "/dev/full").unwrap();
        if job.rank == 1 {
            file.write_at(0, b"lost").unwrap();
        }
        assert_says(
            &same_error(job, file.sync(), ErrorKind::StorageFull),
            "gathered writes were lost",
        );
        same_error(job, file.close(), ErrorKind::StorageFull);
    });
}
