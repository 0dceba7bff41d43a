//! How long the last rank's calls take while rank 0's main thread stays out of MPI.
//!
//! Rank 0 cannot be told when to stop without entering MPI, so both go by the clock: it stays away
//! for a margin before and after the span in which the last rank makes its calls.

use std::cell::Cell;
use std::fs;
use std::hint::black_box;
use std::io::BufReader;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, Destination, Source};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use sharedfp::{File, OpenOptions, Strategy, Transport};

use crate::collective::word;
use crate::figures::percentile;
use crate::job::Job;
use crate::records::{Order, Records, stamp};
use crate::series::Series;

const RECORD: Records = Records { size: 64, ranks: 1, rounds: 1 };
const SECOND: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(5);
const MARGIN: Duration = Duration::from_millis(20);
const BLOCK: Duration = Duration::from_millis(30);
const BLOCKS: usize = 9;
const IDLE_FILES: usize = 100;
const NO_WINDOW: &str = "no window";

pub fn tables(series: &Series<'_>) -> Result<()> {
    let bench = Bench::new(series)?;
    bench.writes().and_then(|()| bench.reserves()).and_then(|()| bench.idle())
}

/// Each rank is bound to a core, as launchers do, and so shares that with its progress thread.
pub fn bound(series: &Series<'_>) -> Result<()> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let mut own = CpuSet::new();
    own.set(cores.nth(series.job.rank as usize).context("there are more ranks than cores")?)?;
    sched_setaffinity(Pid::from_raw(0), &own)?;
    Bench::new(series)?.busy()
}

/// Its methods are collective. Only the remote rank has times, so it prints.
struct Bench<'a> {
    job: &'a Job,
    dir: &'a Path,
}

impl<'a> Bench<'a> {
    fn new(series: &Series<'a>) -> Result<Self> {
        ensure!(series.job.ranks > 1, "a remote call needs at least two ranks");
        Ok(Self { job: series.job, dir: &series.settings.folder.dir })
    }
    fn writes(&self) -> Result<()> {
        self.print("\nA remote `write_shared` of 64 B while rank 0 computes, in µs.\n");
        self.print("| Calls | Count | Median | 99th percentile | Max | Description |");
        self.print("|---|--:|--:|--:|--:|---|");
        let mut bare_rma = File::options();
        bare_rma.transport(Transport::Rma).progress_thread(false);
        for (name, options, span, pause) in [
            ("Back to back", File::options(), SECOND, Duration::ZERO),
            ("5 ms apart", File::options(), 3 * SECOND, PAUSE),
            // The pause outlasts the span, so there is one call.
            ("RMA with no thread, 1 s of computing", bare_rma, SECOND - 2 * MARGIN, SECOND),
        ] {
            let Some(file) = self.open(&options, "writes")? else {
                self.print(&format!("| {name} | | | | | {NO_WINDOW} |"));
                continue;
            };
            let mut record = RECORD.blank(0);
            let times = self.while_away(compute, span, pause, |number| {
                stamp(&mut record, number);
                Ok(file.write_shared(&record).map(drop)?)
            })?;
            let rounds = self.job.reduce(times.len() as u64, SystemOperation::sum());
            let (path, description) = (file.path().to_owned(), file.description().clone());
            file.close()?;
            if self.is_remote() {
                let written = BufReader::new(fs::File::open(path)?);
                Records { rounds, ..RECORD }.check(written, Order::Total)?;
            }
            let cells = [50, 99, 100].map(|p| format!("{:.1}", percentile(&times, p))).join(" | ");
            self.print(&format!("| {name} | {rounds} | {cells} | {description} |"));
        }
        Ok(())
    }

    fn reserves(&self) -> Result<()> {
        self.print("\nA remote `reserve_shared` while rank 0 sleeps, and an 8-byte ping-pong with");
        self.print("no file open, in µs. A ratio is the median over pairs of adjacent blocks.\n");
        self.print(
            "| Way | Reservation | Ping-pong | Ratio | Description |\n|---|--:|--:|--:|---|",
        );
        'ways: for (name, options) in [
            ("Auto", &File::options()),
            ("Queue lock", File::options().strategy(Strategy::QueueLock)),
            ("Forced RMA", File::options().transport(Transport::Rma)),
        ] {
            let (mut blocks, mut description) = (Vec::new(), String::new());
            for _ in 0..BLOCKS {
                let Some(file) = self.open(options, "reserves")? else {
                    self.print(&format!("| {name} | | | | {NO_WINDOW} |"));
                    continue 'ways;
                };
                let len = RECORD.size as u64;
                let times = self.while_away(sleep, BLOCK, Duration::ZERO, |number| {
                    let start = file.reserve_shared(len)?.start;
                    ensure!(start == number * len, "reservation {number} is at {start}");
                    Ok(())
                })?;
                description = file.description().to_string();
                file.close()?;
                blocks.push(self.beside_ping_pong(times)?);
            }
            self.print(&format!("| {name} | {} | {description} |", medians(&blocks)));
        }
        Ok(())
    }

    fn busy(&self) -> Result<()> {
        self.print("\nA remote `reserve_shared` while both ranks compute on cores of their own, in µs: the mean");
        self.print("of each block, and then the median over blocks. The last column is what rank 0 keeps of its core.\n");
        self.print("| Work between calls | Call | Ping-pong | Ratio | Rank 0's share |\n|--:|--:|--:|--:|--:|");
        for work in [20, 100, 1000].map(Duration::from_micros) {
            let (mut blocks, mut shares) = (Vec::new(), Vec::new());
            for _ in 0..BLOCKS {
                let file = File::create(&self.job.world, self.dir.join("busy"))?;
                let (mut times, cpu) = (Vec::new(), Cell::new(0));
                let away = |span: Duration| {
                    let before = cpu_micros(UsageWho::RUSAGE_THREAD).unwrap_or(0);
                    compute(span);
                    cpu.set(cpu_micros(UsageWho::RUSAGE_THREAD).unwrap_or(0) - before);
                };
                self.while_away(away, 3 * BLOCK, Duration::ZERO, |number| {
                    // Real ranks do not call at a fixed beat.
                    compute(work.mul_f64(0.5 + (word(number) >> 56) as f64 / 256.0));
                    let start = Instant::now();
                    ensure!(
                        file.reserve_shared(1)?.start == number,
                        "reservation {number} is wrong"
                    );
                    times.push(start.elapsed().as_secs_f64() * 1e6);
                    Ok(())
                })?;
                file.close()?;
                let mut used = [cpu.get()];
                self.job.broadcast(&mut used);
                // No call comes during the margins.
                shares.push(
                    (Duration::from_micros(used[0]).saturating_sub(2 * MARGIN))
                        .div_duration_f64(3 * BLOCK),
                );
                blocks.push(
                    self.beside_ping_pong(vec![times.iter().sum::<f64>() / times.len() as f64])?,
                );
            }
            self.print(&format!(
                "| {} | {} | {:.2} |",
                work.as_micros(),
                medians(&blocks),
                percentile(&shares, 50)
            ));
        }
        Ok(())
    }

    /// The median of `times`, that of a block of ping-pongs, and their ratio.
    fn beside_ping_pong(&self, times: Vec<f64>) -> Result<[f64; 3]> {
        let [ours, ping_pong] = [times, ping_pong(self.job)?].map(|t| percentile(&t, 50));
        Ok([ours, ping_pong, ours / ping_pong])
    }

    fn idle(&self) -> Result<()> {
        let files = (0..IDLE_FILES)
            .map(|n| File::create(&self.job.world, self.dir.join(format!("idle-{n}"))))
            .collect::<Result<Vec<_>, _>>()?;
        self.job.barrier();
        let (start, used) = (Instant::now(), cpu_micros(UsageWho::RUSAGE_SELF)?);
        sleep(2 * SECOND);
        let mut micros =
            [cpu_micros(UsageWho::RUSAGE_SELF)? - used, start.elapsed().as_micros().try_into()?];
        self.job.broadcast(&mut micros);
        let share = 100.0 * micros[0] as f64 / micros[1] as f64;
        self.print("\nRank 0's process while its main thread sleeps for 2 s.\n");
        self.print("| Open files | Share of a core | Description |\n|--:|--:|---|");
        self.print(&format!("| {IDLE_FILES} | {share:.2}% | {} |", files[0].description()));
        Ok(files.into_iter().try_for_each(File::close)?)
    }

    /// An empty file, or `None` if the library can make no window for it.
    fn open(&self, options: &OpenOptions, name: &str) -> Result<Option<File>> {
        let mut options = options.clone();
        options.write(true).create(true).truncate(true);
        match options.open(&self.job.world, self.dir.join(name)) {
            Err(error) if error.to_string().contains("no RMA window") => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    /// Times the remote rank's calls while rank 0 runs `stay_away`. Any other rank sleeps.
    fn while_away(
        &self,
        stay_away: impl FnOnce(Duration),
        span: Duration,
        pause: Duration,
        call: impl FnMut(u64) -> Result<()>,
    ) -> Result<Vec<f64>> {
        self.job.barrier();
        if self.is_remote() {
            sleep(MARGIN);
            return time_calls(span, pause, call);
        }
        if self.job.rank == 0 {
            stay_away(span + 2 * MARGIN)
        } else {
            sleep(span + 2 * MARGIN)
        }
        Ok(Vec::new())
    }

    fn is_remote(&self) -> bool {
        self.job.rank == self.job.ranks - 1
    }

    fn print(&self, line: &str) {
        if self.is_remote() {
            println!("{line}");
        }
    }
}

/// The µs that each of a block of 8-byte ping-pongs with rank 0 took, on the last rank. Collective.
pub fn ping_pong(job: &Job) -> Result<Vec<f64>> {
    const STOP: u64 = 0;
    let world = &job.world;
    let [home, remote] = [0, world.size() - 1].map(|rank| world.process_at_rank(rank));
    job.barrier();
    if job.rank == job.ranks - 1 {
        let times = time_calls(BLOCK, Duration::ZERO, |earlier| {
            let number = earlier + 1;
            home.send(&number);
            ensure!(home.receive::<u64>().0 == number, "ping {number} came back changed");
            Ok(())
        });
        home.send(&STOP);
        return times;
    }
    if job.rank == 0 {
        while let (number @ 1.., _) = remote.receive::<u64>() {
            remote.send(&number);
        }
    } else {
        sleep(BLOCK);
    }
    Ok(Vec::new())
}

/// The microseconds that each call took. Calls get their numbers, and all start within `span`.
fn time_calls(
    span: Duration,
    pause: Duration,
    mut call: impl FnMut(u64) -> Result<()>,
) -> Result<Vec<f64>> {
    let (mut times, first) = (Vec::new(), Instant::now());
    loop {
        let start = Instant::now();
        call(times.len() as u64)?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
        if first.elapsed() + pause >= span {
            return Ok(times);
        }
        sleep(pause);
    }
}

/// The table's cells for blocks that were run beside a ping-pong.
fn medians(blocks: &[[f64; 3]]) -> String {
    let [ours, ping_pong, ratio] =
        [0, 1, 2].map(|at| percentile(&blocks.iter().map(|row| row[at]).collect::<Vec<_>>(), 50));
    format!("{ours:.1} | {ping_pong:.1} | {ratio:.2}×")
}

fn compute(span: Duration) {
    let start = Instant::now();
    while start.elapsed() < span {
        black_box((0..1000).map(black_box).sum::<u64>());
    }
}

fn cpu_micros(who: UsageWho) -> Result<u64> {
    let usage = getrusage(who)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds().try_into()?)
}
