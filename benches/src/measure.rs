//! Rank 0 drives criterion, and the other ranks make the passes that it names.
//!
//! A machine's speed drifts, so every pass of a contender has a pass of the stock library right
//! beside it. A ratio is the median over those pairs.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use criterion::{Criterion, SamplingMode, Throughput};
use mpi::Threading;
use mpi::traits::Communicator;
use regex::Regex;

use crate::contenders::{CONTENDERS, Contender, STOCK};
use crate::job::Job;
use crate::pass::Pass;
use crate::results::{self, Figure};
use crate::rows::Row;

/// Passes differ in length, so criterion is told the time for this many records.
const RECORDS_PER_ITERATION: u64 = 1000;
/// A pass should take this many times as long as opening and closing do.
const OVERHEAD_FACTOR: u32 = 10;
/// To that end it may be this many times as long as was asked for.
const MAX_STRETCH: u32 = 3;
/// One in each order. Criterion asks for more when a warm-up pass happened to be quick.
const PAIRS_PER_SAMPLE: u64 = 2;

#[derive(clap::Args)]
pub struct Settings {
    /// An empty folder that all ranks see.
    #[arg(long)]
    dir: PathBuf,
    /// The folder of the results.
    #[arg(long)]
    out: PathBuf,
    /// Runs only the cases whose names match.
    #[arg(long)]
    filter: Regex,
    /// The shortest pass, in milliseconds.
    #[arg(long, value_parser = value_parser!(u64).range(1..=3_600_000))]
    pass_ms: u64,
    /// The largest file, in MiB.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    file_mib: u32,
    /// Criterion's samples of each case.
    #[arg(long, value_parser = value_parser!(u16).range(10..))]
    samples: u16,
    /// The layout of the hosts, if there are several. Asks for `MPI_THREAD_MULTIPLE`.
    #[arg(long)]
    hosts: Option<String>,
    /// Runs only the row that is plotted against ranks.
    #[arg(long)]
    sweep: bool,
}

pub fn run(settings: &Settings) -> Result<()> {
    // Threads slow the stock library down, and sharedfp has a use for them only across hosts.
    let level = if settings.hosts.is_some() { Threading::Multiple } else { Threading::Single };
    let (universe, _) = mpi::initialize_with_threading(level).context("MPI did not start")?;
    let runner = Runner { job: Job::new(universe.world()), settings };
    if runner.job.rank == 0 {
        runner.or_abort(runner.lead());
    } else {
        runner.follow();
    }
    runner.job.barrier();
    if settings.hosts.is_some() {
        // MPICH 4.0 over TCP hangs in `MPI_Finalize` if a peer is still polling.
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

struct Runner<'s> {
    job: Job,
    settings: &'s Settings,
}

impl Runner<'_> {
    fn follow(&self) {
        while let Some(pass) = self.exchange(None) {
            self.or_abort(pass.run(&self.job, &self.settings.dir));
        }
    }

    fn lead(&self) -> Result<()> {
        let Settings { filter, sweep, samples, out, .. } = self.settings;
        let cases: Vec<_> = Row::all()
            .filter(|&row| !sweep || row == Row::HEADLINE)
            .flat_map(|row| CONTENDERS.iter().map(move |contender| (row, contender)))
            .filter(|(row, contender)| contender.calls.contains(&row.call))
            .filter(|(row, contender)| filter.is_match(&format!("{row}/{}", contender.name)))
            .collect();
        ensure!(
            !cases.is_empty(),
            "no case matches `{filter}`; they have names like {}/auto",
            Row::HEADLINE
        );
        let mut criterion = Criterion::default()
            .sample_size((*samples).into())
            .nresamples(5000)
            // The passes that choose a case's length have warmed it up.
            .warm_up_time(Duration::from_nanos(1));
        let mut done = 0;
        for cases_of_row in cases.chunk_by(|a, b| a.0 == b.0) {
            let stock = self.calibrate(cases_of_row[0].0, &STOCK);
            for &(row, contender) in cases_of_row {
                done += 1;
                println!("[{done}/{}] {row}/{}", cases.len(), contender.name);
                results::append(out, &self.measure(&mut criterion, contender, stock))?;
            }
        }
        self.exchange(None);
        Ok(())
    }

    fn measure(&self, criterion: &mut Criterion, who: &'static Contender, stock: Pass) -> Figure {
        let rival = (who.name != STOCK.name).then(|| self.calibrate(stock.row, who));
        let mut stock_first = false;
        let mut pair = || {
            // Neither should always be the one to run after the other's writes.
            stock_first = !stock_first;
            let before = stock_first.then(|| self.rate(stock));
            let rate = rival.map(|pass| self.rate(pass));
            let stock_rate = before.unwrap_or_else(|| self.rate(stock));
            (rate.unwrap_or(stock_rate), stock_rate)
        };
        let started = Instant::now();
        pair();
        // Criterion wants more than one iteration in a sample.
        let time = started.elapsed() * u32::from(self.settings.samples) * 7 / 4;

        let ranks = self.job.ranks;
        let layout = self.settings.hosts.clone().unwrap_or_else(|| format!("1x{ranks}"));
        let mut pairs = Vec::new();
        let mut group = criterion.benchmark_group(format!("{layout}/{}", stock.row));
        group.sampling_mode(SamplingMode::Flat).measurement_time(time);
        group.throughput(Throughput::Elements(RECORDS_PER_ITERATION));
        group.bench_function(who.name, |bencher| {
            bencher.iter_custom(|iterations| {
                let first = pairs.len();
                pairs.extend((0..iterations.min(PAIRS_PER_SAMPLE)).map(|_| pair()));
                let times = pairs[first..].iter().map(|p| RECORDS_PER_ITERATION as f64 / p.0);
                let mean = times.sum::<f64>() / (pairs.len() - first) as f64;
                Duration::from_secs_f64(mean * iterations as f64)
            });
        });
        group.finish();
        Figure { row: stock.row, contender: who.name.into(), ranks, layout, pairs }
    }

    /// Lengthens a pass until it takes long enough, or its file is as large as allowed.
    fn calibrate(&self, row: Row, contender: &'static Contender) -> Pass {
        let mut pass = Pass { row, contender, rounds: 1 };
        let round_bytes = row.size as u64 * self.job.ranks;
        let most = ((u64::from(self.settings.file_mib) << 20) / round_bytes).max(1);
        // The first opening also loads the library's components.
        let overhead = self.time(pass).min(self.time(pass)).min(self.time(pass));
        let shortest = Duration::from_millis(self.settings.pass_ms);
        let goal = (overhead * OVERHEAD_FACTOR).clamp(shortest, shortest * MAX_STRETCH);
        loop {
            // The better of two, so that one stall does not leave the pass short.
            let time = self.time(pass).min(self.time(pass));
            if time >= goal || pass.rounds == most {
                if time < overhead * OVERHEAD_FACTOR / 2 {
                    println!(
                        "note: {} takes {overhead:.1?} for one call and {time:.1?} for a pass; \
                         raise PASS_MS or FILE_MIB so that opening and closing count for less",
                        contender.name
                    );
                }
                return pass;
            }
            // Aim a tenth too far, so as not to creep up on the goal.
            let rounds = u128::from(pass.rounds) * goal.as_nanos() * 11;
            pass.rounds = rounds.div_ceil(time.as_nanos() * 10).min(most.into()) as u64;
        }
    }

    /// Records a second, all ranks together.
    fn rate(&self, pass: Pass) -> f64 {
        (pass.rounds * self.job.ranks) as f64 / self.time(pass).as_secs_f64()
    }

    fn time(&self, pass: Pass) -> Duration {
        self.exchange(Some(pass));
        self.or_abort(pass.run(&self.job, &self.settings.dir))
    }

    /// Tells all ranks rank 0's next pass, or that there is none.
    fn exchange(&self, pass: Option<Pass>) -> Option<Pass> {
        let mut words = pass.map(Pass::encode).unwrap_or_default();
        self.job.broadcast(&mut words);
        Pass::decode(words)
    }

    fn or_abort<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            eprintln!("rank {}: {error:#}", self.job.rank);
            self.job.world.abort(1)
        })
    }
}
