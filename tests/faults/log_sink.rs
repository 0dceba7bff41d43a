//! What a log keeps when its job ends badly, or its disk is full.

use std::io::{ErrorKind, Write};
use std::{iter, panic, process, thread};

use anyhow::bail;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sharedfp::{Buffering, File, LogSink, Strategy};
use sharedfp_testkit::{Job, signals};

use crate::run::{assert_failed, jobs};
use crate::support::*;

/// Only the last write-out takes a line that has no newline, so no timely one can hide its absence.
#[test]
fn a_log_that_is_never_dropped_keeps_its_tail() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let mut options = File::options();
        let file =
            options.write(true).create(true).buffering(Buffering::Node).open(world, "log")?;
        let (rank, mut sink) = (file.rank(), &*Box::leak(Box::new(LogSink::new(file))));
        (0..9).try_for_each(|index| sink.write_all(&record(rank, index)))?;
        let last = record(rank, 9);
        sink.write_all(&last[..last.len() - usize::from(rank == 1)])?;
        if case == "ok" {
            return Ok(());
        } else if rank != 1 {
            sink.flush()?;
        }
        world.barrier();
        match case {
            _ if rank != 1 => world.barrier(),
            "error" => bail!("the cause"),
            "panic" => _ = thread::spawn(|| panic!("the cause")).join(),
            _ => process::exit(3),
        }
        Ok(())
    };
    jobs(&["ok", "error", "panic", "exit"], body, |job, dir, case| {
        assert_eq!(job.success, case == "ok");
        assert_records(&read_stored(dir.join("log")), 3, 10);
    });
}

#[test]
fn lines_that_cannot_be_written_are_printed_and_fail_the_job() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let mut closed = LogSink::new(File::create(world, "closed")?);
        closed.clone().close()?;
        let mut full = LogSink::new(File::options().write(true).open(world, "/dev/full")?);
        if world.rank() == 2 {
            let _ = writeln!(closed, "after the close");
            writeln!(full, "with no room")?;
        }
        Ok(())
    };
    jobs(&["full"], body, |job, _, _| {
        for words in ["after the close\n", "with no room\n", "No space left"] {
            assert_failed(job, words);
        }
    });
}

#[test]
fn a_log_that_waits_for_a_held_pointer_keeps_no_error_back() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let mut options = File::options();
        let file =
            options.write(true).create(true).strategy(Strategy::QueueLock).open(world, "log")?;
        if file.rank() == 1 {
            world.barrier();
            writeln!(LogSink::new(file), "stuck")?;
            bail!("the cause");
        }
        let _guard = (file.rank() == 0).then(|| file.hold_pointer()).transpose()?;
        (0..2).for_each(|_| world.barrier());
        Ok(())
    };
    jobs(&["error"], body, |job, _, _| assert_failed(job, "rank 1 failed: the cause"));
}

#[test]
fn outside_run_a_panic_writes_out_before_any_other_hook() {
    Job::new(&[2]).run_to_failure(
        |job| {
            panic::set_hook(Box::new(|_| signals::kill_self()));
            let mut sink = LogSink::new(File::create(&job.world, job.dir.join("log")).unwrap());
            if job.rank == 1 {
                writeln!(sink, "last words").unwrap();
                panic!();
            }
            job.barrier();
        },
        |_, dir| assert_eq!(read_stored(dir.join("log")), b"last words\n"),
    );
}

#[test]
fn a_failed_write_out_keeps_its_lines_until_there_is_room() {
    Job::singleton().run(|job| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
        let limit = |bytes| setrlimit(Resource::RLIMIT_FSIZE, bytes, hard).unwrap();
        for overflows in [false, true] {
            let (path, mut options) = (job.dir.join("log"), File::options());
            options.write(true).create(true).truncate(true).buffering(Buffering::Node);
            limit(50_000);
            let mut sink = LogSink::new(options.open(&job.world, &path).unwrap());
            let mut lines = (0..).map(|index| record(0, index));
            lines.by_ref().take(2000).try_for_each(|line| sink.write_all(&line)).unwrap();
            assert_eq!(sink.flush().unwrap_err().kind(), ErrorKind::FileTooLarge);
            let more = iter::from_fn(|| sink.write_all(&lines.next()?).ok());
            let more = more.take(if overflows { usize::MAX } else { 10 }).count();
            limit(soft);
            assert_eq!(sink.close().is_err(), overflows);
            assert_records(&read_stored(&path), 1, 2000 + more);
        }
    });
}
