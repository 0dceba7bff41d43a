//! The log sink. tests/faults/log_sink.rs has the ways in which a job can end.

use std::io::{self, BufWriter, ErrorKind, IoSlice, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::{fs, thread};

use mpi::Threading;
use sharedfp::{Buffering, File, LogSink, Strategy, Transport, set_aside};
use sharedfp_testkit::{Job, Rank, on_ranks, stored};
use tracing_subscriber::fmt::MakeWriter;

use crate::support::*;
use crate::ways::Way;

const THREADS: usize = 3;
const LINES: usize = 210;
const MIB: usize = 1 << 20;

fn create(job: &Rank, name: &str) -> LogSink {
    LogSink::new(File::create(&job.world, job.dir.join(name)).unwrap())
}

/// Each thread writes its records, in all the ways in which a line can come.
fn log_from_threads(job: &Rank, sink: &LogSink) {
    let log = |writer, mut own: LogSink, mut shared: &LogSink| -> io::Result<()> {
        for index in 0..LINES {
            let line = record(writer, index);
            let (front, back) = line.split_at(3);
            match index % 7 {
                0 => own.write_all(&line)?,
                1 => line.chunks(2).try_for_each(|piece| own.write_all(piece))?,
                2 => line.chunks(5).try_for_each(|piece| shared.write_all(piece))?,
                3 => line.chunks(9).try_for_each(|piece| sink.clone().write_all(piece))?,
                4 => write!(own, "{}{}", front.escape_ascii(), String::from_utf8_lossy(back))?,
                5 => _ = shared.write_vectored(&[front, back].map(IoSlice::new))?,
                _ => {
                    own.write_all(front)?;
                    if index % 10 == 0 {
                        own.flush()?
                    } else {
                        thread::yield_now()
                    }
                    own.write_all(back)?;
                }
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        for writer in job.rank * THREADS..(job.rank + 1) * THREADS {
            scope.spawn(move || log(writer, sink.clone(), sink).unwrap());
        }
    });
}

#[test]
fn lines_stay_whole_and_in_each_threads_order() {
    on_ranks(&[4], |job| {
        for setup in setups(job) {
            let sink = LogSink::new(setup.open(job, b""));
            log_from_threads(job, &sink);
            sink.close().unwrap();
            assert_records(&read_stored(&setup.path), job.size * THREADS, LINES);
        }
        for (number, way) in Way::all(4096).enumerate() {
            let path = job.dir.join(format!("way-{number}"));
            let file = way.options().atomic(number == 0).open(&job.world, &path).unwrap();
            let sink = LogSink::new(file);
            log_from_threads(job, &sink);
            sink.close().unwrap();
            assert_records(&way.content(&path), job.size * THREADS, LINES);
        }
    });
}

#[test]
fn one_rank_keeps_the_contract() {
    Job::singleton().run(|job| {
        a_line_waits_for_its_newline_or_the_close(job);
        a_line_follows_its_clone_from_thread_to_thread(job);
        loggers_take_the_sink_as_it_is(job);
        lines_are_refused_with_the_reason(job);
    });
}

fn a_line_waits_for_its_newline_or_the_close(job: &Rank) {
    let (mut first, path) = (create(job, "pieces"), job.dir.join("pieces"));
    let (mut second, long) = (first.clone(), "x".repeat(5 * MIB));
    write!(first, "one\ntw").unwrap();
    write!(second, "between\nno newline").unwrap();
    first.flush().unwrap();
    assert_eq!(read_stored(&path), b"one\nbetween\n");
    write!(first, "o{long}").unwrap();
    writeln!(first).unwrap();
    first.close().unwrap();
    assert!(read_stored(&path) == format!("one\nbetween\ntwo{long}\nno newline\n").as_bytes());
}

fn a_line_follows_its_clone_from_thread_to_thread(job: &Rank) {
    let sink = create(job, "moved");
    let cutting = Mutex::new(BufWriter::with_capacity(7, sink.clone()));
    for index in 0..20 {
        let line = record(0, index);
        let write = || line.iter().try_for_each(|&byte| cutting.lock().unwrap().write_all(&[byte]));
        thread::scope(|scope| scope.spawn(write).join()).unwrap().unwrap();
    }
    drop((cutting, sink));
    assert_records(&read_stored(job.dir.join("moved")), 1, 20);
}

fn loggers_take_the_sink_as_it_is(job: &Rank) {
    fn trace(writer: impl for<'w> MakeWriter<'w> + Send + Sync + 'static, text: &str) {
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
        let subscriber = format.with_ansi(false).with_writer(writer).finish();
        tracing::subscriber::with_default(subscriber, || tracing::info!("{text}"));
    }
    let log = |sink: LogSink, text: &str| {
        let mut builder = env_logger::Builder::new();
        builder.format(|out, record| writeln!(out, "{}", record.args()));
        let logger = builder.target(env_logger::Target::Pipe(Box::new(sink))).build();
        let mut record = log::Record::builder();
        log::Log::log(
            &logger,
            &record.level(log::Level::Error).args(format_args!("{text}")).build(),
        );
    };
    let (sink, path) = (create(job, "loggers"), job.dir.join("loggers"));
    let own = sink.clone();
    trace(sink.clone(), "sink");
    trace(move || own.clone(), "closure");
    log(sink.clone(), "flushed");
    assert_eq!(read_stored(&path), b"sink\nclosure\nflushed\n");
    log(sink.clone().ignoring_flush(), "queued");
    sink.close().unwrap();
    assert_eq!(read_stored(&path), b"sink\nclosure\nflushed\nqueued\n");
}

fn lines_are_refused_with_the_reason(job: &Rank) {
    let mut sink = create(job, "closed");
    sink.clone().close().unwrap();
    assert!(writeln!(sink, "late").unwrap_err().to_string().contains("the log is closed"));
    assert!(sink.flush().is_err() && sink.close().is_ok());

    let mut sink = LogSink::new(File::open(&job.world, job.dir.join("closed")).unwrap());
    assert_eq!(writeln!(sink, "read-only").unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_says(&sink.close().unwrap_err(), "write(true)");
    assert_eq!(read_stored(job.dir.join("closed")), b"");

    let draft = File::options().write(true).replace(true).open(&job.world, job.dir.join("draft"));
    let mut sink = LogSink::new(draft.unwrap());
    assert!(writeln!(sink, "never committed").is_err());
    assert_says(&sink.close().unwrap_err(), "without `replace`");
}

/// Logs from another thread, after a header that may be in the node's buffer, and makes no more calls.
fn lines_reach_the_server_by_themselves(job: &Rank, ways: impl Iterator<Item = Way>) {
    let start = |(number, way): (usize, Way)| {
        let path = job.dir.join(format!("way-{number}"));
        let mut file = way.options().open(&job.world, &path).unwrap();
        file.write_ordered(&record(job.rank, 0)).unwrap();
        let (sink, line) = (LogSink::new(file), record(job.rank, 1));
        thread::scope(|scope| scope.spawn(|| (&sink).write_all(&line)).join()).unwrap().unwrap();
        (sink, way, path)
    };
    let logs: Vec<_> = ways.enumerate().map(start).collect();
    for (_, way, path) in &logs {
        let lines = |content: Vec<u8>| content.iter().filter(|&&byte| byte == b'\n').count();
        stay_out_of_mpi_until(|| lines(way.content(path)) == 2 * job.size);
        assert_records(&way.content(path), job.size, 2);
    }
    job.barrier();
}

#[test]
fn lines_go_out_with_no_further_call() {
    on_ranks(&[2], |job| lines_reach_the_server_by_themselves(job, Way::all(4096)));
}

#[test]
fn one_node_needs_no_thread_level() {
    Job::new(&[2]).on_one_host().threading(Threading::Funneled).run(|job| {
        lines_reach_the_server_by_themselves(job, Way::all(4096).take(4));
    });
}

#[test]
fn where_only_one_thread_may_write_the_others_lines_wait_for_it() {
    Job::new(&[3]).threading(Threading::Funneled).run(|job| {
        let Some(workers) = set_aside(&job.world, 2).unwrap() else { return };
        let (path, mut options) = (job.dir.join("log"), File::options());
        options.write(true).create(true).transport(Transport::Served);
        let mut sink = LogSink::new(options.open(workers.communicator(), &path).unwrap());
        let rank = job.rank;
        let elsewhere = |mut sink: LogSink| {
            sink.write_all(&record(rank, 0)).unwrap();
            assert_eq!(sink.flush().unwrap_err().kind(), ErrorKind::Unsupported);
            assert_eq!(sink.close().unwrap_err().kind(), ErrorKind::Unsupported);
        };
        thread::scope(|scope| _ = scope.spawn(|| elsewhere(sink.clone())));
        sink.write_all(&record(rank, 1)).unwrap();
        let own = [record(rank, 0), record(rank, 1)].concat();
        // Another host may not see them yet.
        assert!(fs::read(&path).unwrap().windows(own.len()).any(|it| it == own));
        sink.close().unwrap();
        assert_records(&read_stored(&path), 2, 2);

        // Another thread can neither wait for room, nor take all memory.
        let mut sink = LogSink::new(options.open(workers.communicator(), "/dev/null").unwrap());
        let mut line = vec![b'x'; 64 * MIB * job.rank];
        line.push(b'\n');
        let fill = move || {
            sink.write_all(&line).unwrap();
            let refusal = writeln!(sink, "one more").err().map(|error| error.kind());
            assert_eq!(refusal, (rank == 1).then_some(ErrorKind::OutOfMemory));
            sink
        };
        let error = thread::spawn(fill).join().unwrap().close().unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::OutOfMemory, Some(1)));

        // This must not keep the set-aside rank from the job's last barrier.
        drop(LogSink::new(options.open(workers.communicator(), &path).unwrap()));
    });
}

#[test]
fn the_last_clone_may_go_at_any_time_or_never() {
    static KEPT: OnceLock<LogSink> = OnceLock::new();
    on_ranks(&[2], |job| {
        let (path, mut options) = (job.dir.join("scratch"), File::options());
        options.write(true).create(true).buffering(Buffering::Node);
        let scratch = options.clone().delete_on_close(true).open(&job.world, &path).unwrap();
        let mut reader = fs::File::open(stored(&path)).unwrap();
        let mut sink = Some(LogSink::new(scratch));
        job.barrier();
        for turn in 0..job.size {
            if let Some(mut sink) = sink.take_if(|_| turn == job.rank) {
                let line = record(job.rank, 0);
                thread::spawn(move || sink.write_all(&line)).join().unwrap().unwrap();
            }
            job.barrier();
        }
        let mut lines = Vec::new();
        io::copy(&mut reader, &mut lines).unwrap();
        assert_records(&lines, job.size, 1);
        job.barrier();

        let mut sink = LogSink::new(options.open(&job.world, job.dir.join("log")).unwrap());
        assert!(!stored(&path).exists());
        sink.write_all(record(job.rank, 0).strip_suffix(b"\n").unwrap()).unwrap();
        if job.rank == 0 {
            _ = KEPT.set(sink)
        } else {
            drop(sink)
        }
        job.finalize();
        assert_records(&read_stored(job.dir.join("log")), job.size, 1);
        assert!(KEPT.get().is_none_or(|mut sink| writeln!(sink, "late").is_err()));
    });
}

/// Flushes after each line, as `env_logger` does, and then runs its function.
struct Flushing<F>(LogSink, F);

impl<F: Fn()> Write for Flushing<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write_all(line).and_then(|()| self.flush()).map(|()| (self.1(), line.len()).1)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Rank 1 stalls the write-outs of rank 0, until that has logged that it is waiting for rank 1.
#[test]
fn a_stalled_log_holds_the_program_back_but_not_our_own_events() {
    const LINE: usize = 4096;
    on_ranks(&[2], |job| {
        let (path, signal) = (job.dir.join("log"), job.coherent_dir.join("logged"));
        let mut options = File::options();
        options.write(true).create(true).strategy(Strategy::QueueLock);
        let file = options.open(&job.world, &path).unwrap();
        let mut other = File::create(&job.world, job.dir.join("other")).unwrap();
        if job.rank == 1 {
            let guard = file.hold_pointer().unwrap();
            job.barrier();
            stay_out_of_mpi_until(|| signal.exists());
            other.sync().unwrap();
            job.barrier();
            drop(guard);
            return file.close().unwrap();
        }
        job.barrier();
        let (sink, taken) = (LogSink::new(file), AtomicUsize::new(0));
        let line = "x".repeat(LINE - 1);
        thread::scope(|scope| {
            scope.spawn(|| {
                while taken.load(Relaxed) < 6 * MIB {
                    writeln!(&sink, "{line}").unwrap();
                    taken.fetch_add(LINE, Relaxed);
                }
            });
            stay_out_of_mpi_until(|| taken.load(Relaxed) >= 2 * MIB);
            let writer = Flushing(sink.clone(), move || fs::write(&signal, "").unwrap());
            let format = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
            let subscriber = format.with_writer(Mutex::new(writer)).finish();
            tracing::subscriber::with_default(subscriber, || other.sync().unwrap());
            assert!(taken.load(Relaxed) <= 4 * MIB);
            job.barrier();
        });
        sink.close().unwrap();
        let text = String::from_utf8(read_stored(&path)).unwrap();
        let (own, events): (Vec<_>, Vec<_>) = text.lines().partition(|it| *it == line);
        assert_eq!(own.len() * LINE, 6 * MIB);
        assert!(!events.is_empty() && events.iter().all(|it| it.contains("still waiting")));
    });
}
