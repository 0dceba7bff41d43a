//! Lines into one `LogSink`, beside the same into a file for each rank, by a `BufWriter` behind a mutex.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use sharedfp::{File, LogSink};
use tracing_subscriber::fmt::MakeWriter;

use crate::series::Series;

/// A line is its writer and its index, in hexadecimal, and then this and a newline.
const TEXT: &str = "has made one more step of the work that it was due";
const LINE: usize = 4 + 1 + 7 + 1 + TEXT.len() + 1;

const CAPTION: &str = "\
Lines of 64 B of each rank, from open to close on the slowest. The peer gives each rank
a file of its own, through a `BufWriter` behind a mutex. `env_logger` flushes either after each line.";

#[derive(Clone, Copy, PartialEq)]
enum Front {
    WriteAll,
    /// Three writes for a line. The peer is locked once for them.
    Pieces,
    Writeln,
    Tracing,
    /// A clone for each event.
    TracingClosure,
    EnvLogger,
    /// The peer ignores the flushes too.
    EnvLoggerIgnoringFlush,
}

const FRONTS: [(&str, Front); 7] = [
    ("write_all", Front::WriteAll),
    ("pieces", Front::Pieces),
    ("writeln", Front::Writeln),
    ("tracing", Front::Tracing),
    ("tracing_closure", Front::TracingClosure),
    ("env_logger", Front::EnvLogger),
    ("env_logger_ignoring_flush", Front::EnvLoggerIgnoringFlush),
];

pub fn table(series: &Series<'_>) -> Result<()> {
    series.sampled_table(CAPTION, "Thousands a second");
    for ((name, front), threads) in FRONTS.into_iter().flat_map(|it| [(it, 1), (it, 4)]) {
        let row = format!("{name}/{threads}-threads");
        if !series.wants(&row) {
            continue;
        }
        let time = |is_ours, lines| {
            let pass = Pass { series, front, threads, lines };
            series.job.or_abort(pass.run(is_ours))
        };
        let size = LINE * threads as usize;
        let lines = series.settings.length.calibrate(series.job, &row, size, |it| time(true, it));
        let rate = |is_ours| (lines * threads) as f64 / time(is_ours, lines).as_secs_f64() / 1e3;
        series.sample(&row, || rate(true), || rate(false));
    }
    Ok(())
}

struct Pass<'s> {
    series: &'s Series<'s>,
    front: Front,
    threads: u64,
    /// Of each thread.
    lines: u64,
}

impl Pass<'_> {
    /// Checks the files too.
    fn run(&self, is_ours: bool) -> Result<Duration> {
        let (job, folder) = (self.series.job, &self.series.settings.folder);
        let files = if is_ours { 1 } else { job.ranks };
        let paths: Vec<_> = (0..files).map(|_| folder.fresh("log")).collect();
        let own = &paths[(job.rank % files) as usize];
        job.barrier();
        let started = Instant::now();
        if is_ours { self.ours(own) } else { self.peer(own) }?;
        let time = job.slowest(started);
        if job.rank == 0 {
            self.check(paths.iter().map(|path| folder.stored(path)))?;
        }
        job.barrier();
        if job.rank < files {
            fs::remove_file(own)?;
        }
        Ok(time)
    }

    fn ours(&self, path: &Path) -> Result<()> {
        let sink = LogSink::new(File::create(&self.series.job.world, path)?);
        let own = sink.clone();
        match self.front {
            Front::Tracing => self.trace(own),
            Front::TracingClosure => self.trace(move || own.clone()),
            Front::EnvLogger => self.log(own),
            Front::EnvLoggerIgnoringFlush => self.log(own.ignoring_flush()),
            _ => self.write(|| &sink),
        }?;
        Ok(sink.close()?)
    }

    fn peer(&self, path: &Path) -> Result<()> {
        let file = BufWriter::new(fs::File::create(path)?);
        // Each way drops the file, which flushes it. The check shows a failure there.
        match self.front {
            Front::Tracing | Front::TracingClosure => self.trace(Mutex::new(file)),
            Front::EnvLogger => self.log(file),
            Front::EnvLoggerIgnoringFlush => self.log(IgnoringFlush(file)),
            _ => {
                let file = Mutex::new(file);
                self.write(|| file.make_writer())
            }
        }
    }

    fn write<W: Write>(&self, writer: impl Fn() -> W + Sync) -> Result<()> {
        let front = self.front;
        self.on_threads(|id, lines| {
            let mut line = format!("{id:04x} 0000000 {TEXT}\n").into_bytes();
            (0..lines).try_for_each(|index| {
                if front == Front::Writeln {
                    return writeln!(writer(), "{id:04x} {index:07x} {TEXT}");
                }
                for (place, digit) in line[5..12].iter_mut().rev().enumerate() {
                    *digit = b"0123456789abcdef"[(index >> (4 * place)) as usize & 15];
                }
                let (mut writer, piece) =
                    (writer(), if front == Front::Pieces { 22 } else { LINE });
                line.chunks(piece).try_for_each(|piece| writer.write_all(piece))
            })
        })
    }

    fn trace(&self, writer: impl for<'w> MakeWriter<'w> + Send + Sync + 'static) -> Result<()> {
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
        let subscriber = Arc::new(format.with_ansi(false).with_writer(writer).finish());
        self.on_threads(|id, lines| {
            let _default = tracing::subscriber::set_default(Arc::clone(&subscriber));
            (0..lines).for_each(|index| tracing::info!("{id:04x} {index:07x} {TEXT}"));
            Ok(())
        })
    }

    fn log(&self, pipe: impl Write + Send + 'static) -> Result<()> {
        let mut builder = env_logger::Builder::new();
        builder.format(|out, record| writeln!(out, "{}", record.args()));
        let logger = builder.target(env_logger::Target::Pipe(Box::new(pipe))).build();
        let log = |text: std::fmt::Arguments<'_>| {
            let mut record = log::Record::builder();
            log::Log::log(&logger, &record.level(log::Level::Error).args(text).build());
        };
        self.on_threads(|id, lines| {
            (0..lines).for_each(|index| log(format_args!("{id:04x} {index:07x} {TEXT}")));
            Ok(())
        })
    }

    /// Gives `body` each thread's number in the job, and how many lines it has.
    fn on_threads(&self, body: impl Fn(u64, u64) -> io::Result<()> + Sync) -> Result<()> {
        let (first, lines, body) = (self.series.job.rank * self.threads, self.lines, &body);
        thread::scope(|scope| {
            let spawn = |id| scope.spawn(move || body(id, lines));
            let threads: Vec<_> = (first..first + self.threads).map(spawn).collect();
            threads
                .into_iter()
                .try_for_each(|it| Ok(it.join().ok().context("a thread panicked")??))
        })
    }

    /// Every thread's lines must be there once, whole and in order.
    fn check(&self, paths: impl Iterator<Item = PathBuf>) -> Result<()> {
        let mut seen = vec![0; (self.series.job.ranks * self.threads) as usize];
        for path in paths {
            let (mut file, mut line) = (BufReader::new(fs::File::open(&path)?), String::new());
            while file.read_line(&mut line)? > 0 {
                let is_whole = line.len() == LINE && line.get(13..LINE - 1) == Some(TEXT);
                ensure!(is_whole, "{path:?} has the line {line:?}");
                let next = seen.get_mut(usize::from_str_radix(&line[..4], 16)?);
                let next = next.context("a line has no writer")?;
                ensure!(
                    u64::from_str_radix(&line[5..12], 16)? == *next,
                    "{line:?} is out of order"
                );
                *next += 1;
                line.clear();
            }
        }
        ensure!(seen.iter().all(|&count| count == self.lines), "lines are missing");
        Ok(())
    }
}

struct IgnoringFlush<W>(W);

impl<W: Write> Write for IgnoringFlush<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
