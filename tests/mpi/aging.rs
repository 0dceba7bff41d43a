//! Bytes that wait in memory reach the file with no further call.

use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use mpi::Threading;
use sharedfp::lock::Mode;
use sharedfp::{BatchWriter, Buffering, File, OpenOptions, Strategy, View, set_aside};
use sharedfp_testkit::{Job, Rank, on_ranks};

use crate::support::*;

fn creating() -> OpenOptions {
    File::options().read(true).write(true).create(true).clone()
}

/// Stays out of MPI until the server has `expected`.
#[track_caller]
fn await_stored(path: &Path, expected: &[u8]) {
    let deadline = Instant::now() + Duration::from_secs(30);
    stay_out_of_mpi_until(|| read_stored(path) == expected || Instant::now() > deadline);
    assert_eq!(read_stored(path), expected, "{path:?}");
}

fn assert_all_age(job: &Rank) {
    let path = |name| job.dir.join(name);
    let open = |name, options: &OpenOptions| options.open(&job.world, path(name)).unwrap();
    let ring = open("ring", creating().buffering(Buffering::Node));
    let mut ordered = open("ordered", creating().buffering(Buffering::Node));
    let gathered = open("gathered", creating().gather_writes(1 << 20));
    let (sequence, batched) = (open("sequence", &creating()), open("batched", &creating()));
    let mut batch = BatchWriter::new(&batched);

    ring.write_shared(b"x").and(ordered.write_ordered(b"x")).and(batch.append(b"x")).unwrap();
    gathered.write_at(job.rank as u64, b"x").unwrap();
    // Each result but the last one to come is early.
    for rank in (0..job.size).rev() {
        (rank == job.rank).then(|| sequence.write_in_sequence(rank as u64, b"x").unwrap());
        job.barrier();
    }
    for name in ["ring", "ordered", "gathered", "sequence", "batched"] {
        await_stored(&path(name), &b"x".repeat(job.size));
    }
    job.barrier();
}

#[test]
fn buffered_gathered_batched_and_early_bytes_are_written_while_all_compute() {
    on_ranks(&[2, 4], |job| assert_all_age(job));
}

#[test]
fn on_one_node_that_needs_no_thread_level() {
    Job::new(&[2]).on_one_host().threading(Threading::Funneled).run(|job| assert_all_age(job));
}

#[test]
fn a_node_that_has_the_pointer_writes_its_buffer_out_without_mpi() {
    Job::new(&[4]).threading(Threading::Funneled).run(|job| {
        let Some(workers) = set_aside(&job.world, 0).unwrap() else { return };
        let path = job.dir.join("ring");
        let file = creating().buffering(Buffering::Node).open(workers.communicator(), &path);
        let mut file = file.unwrap();
        file.write_ordered(b"x").unwrap();
        await_stored(&path, b"xxx");
    });
}

#[test]
fn bytes_are_written_while_their_rank_waits_for_a_slow_one() {
    on_ranks(&[2], |job| {
        for (name, closes) in [("closes", true), ("syncs", false)] {
            let path = job.dir.join(name);
            let mut file = creating().gather_writes(1 << 20).open(&job.world, &path).unwrap();
            if job.rank == 1 {
                file.write_in_sequence(1, b"b").and(file.write_at(2, b"c").map(drop)).unwrap();
            } else {
                thread::sleep(Duration::from_millis(200));
                file.write_in_sequence(0, b"a").unwrap();
                await_stored(&path, b"abc");
            }
            if closes { file.close() } else { file.sync() }.unwrap();
        }
    });
}

#[test]
fn a_batch_can_grow_while_its_rank_holds_the_pointer_or_a_range() {
    on_ranks(&[1, 2], |job| {
        let path = job.dir.join("held");
        let file = creating().strategy(Strategy::QueueLock).atomic(true).open(&job.world, &path);
        let file = file.unwrap();
        let mut batch = BatchWriter::new(&file);
        let mut grow = || {
            for _ in 0..12 {
                batch.write_all(b"x").unwrap();
                thread::sleep(Duration::from_millis(50));
            }
            job.barrier();
        };
        let pointer = (job.rank == 0).then(|| file.hold_pointer().unwrap());
        grow();
        let range = pointer.map(|_| file.lock_range(.., Mode::Write).unwrap());
        grow();
        drop(range);
        await_stored(&path, &b"x".repeat(24 * job.size));
    });
}

#[test]
fn buffered_bytes_go_where_the_view_of_their_call_says() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("views");
        let mut file = creating().buffering(Buffering::Node).open(&job.world, &path).unwrap();
        let mut expected = Vec::new();
        for step in 0..150_u8 {
            file.set_view(View::contiguous(2 * u64::from(step)).unwrap()).unwrap();
            file.write_shared(&[step]).unwrap();
            expected.extend([step; 2]);
            thread::sleep(Duration::from_millis(if job.rank == 0 { 7 } else { 0 }));
        }
        file.close().unwrap();
        assert_eq!(read_stored(&path), expected);
    });
}

#[test]
fn the_timer_and_the_program_write_one_sequence_in_atomic_mode() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("atomic");
        let file = creating().atomic(true).open(&job.world, &path).unwrap();
        // The last result keeps the timer coming. Rank 1 makes that queue, often just before rank 0.
        let mut pauses = fastrand::Rng::with_seed(job.rank as u64);
        for index in (0..100).map(|step| (step + 99) % 100) {
            let range = (job.rank == 1).then(|| file.lock_range(.., Mode::Write).unwrap());
            thread::sleep(Duration::from_millis(pauses.u64(20..40)));
            if range.is_none() {
                file.write_in_sequence(index, &[index as u8]).unwrap();
            }
        }
        file.close().unwrap();
        assert_eq!(read_stored(&path), Vec::from_iter(0..100));
    });
}
