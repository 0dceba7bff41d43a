//! Lines in, results out in input order, on all ranks beside a serial program.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mpi::traits::CommunicatorCollectives;
use sharedfp::File;

use crate::job::Job;
use crate::series::Series;

const LINES: u64 = 1 << 19;
const CHUNK: usize = 256 << 10;

/// How often a line is hashed, by its number.
type Cost = fn(u64) -> u64;

/// A chunk has 4,096 lines. Skewed, every eighth costs 25 times as much, for about the same sum.
const COSTS: [(&str, Cost); 2] = [
    ("pipeline/even", |_| 16),
    ("pipeline/skewed", |line| if line / 4096 % 8 == 0 { 100 } else { 4 }),
];

/// Each line of 64 bytes starts with its cost, and becomes its hash.
fn convert(lines: &[u8]) -> Result<Vec<u8>> {
    let mut hashes = Vec::new();
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        let cost = str::from_utf8(&line[..3])?.parse()?;
        let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        writeln!(hashes, "{:x}", (0..cost).fold(0, |hash, _: u64| line.iter().fold(hash, mix)))?;
    }
    Ok(hashes)
}

fn serial(input: &Path, output: &Path) -> Result<()> {
    let (mut input, mut output) =
        (BufReader::new(fs::File::open(input)?), fs::File::create(output)?);
    let mut lines = Vec::new();
    while (&mut input).take(CHUNK as u64 - 1).read_to_end(&mut lines)? > 0 {
        input.read_until(b'\n', &mut lines)?;
        output.write_all(&convert(&lines)?)?;
        lines.clear();
    }
    Ok(())
}

fn parallel(job: &Job, input: &Path, output: &Path) -> Result<()> {
    let (input, output) = (File::open(&job.world, input)?, File::create(&job.world, output)?);
    for chunk in input.line_chunks(CHUNK) {
        let chunk = chunk?;
        output.write_in_sequence(chunk.index, &convert(&chunk.bytes)?)?;
    }
    Ok(output.close()?)
}

/// Gives rank 0's time. The others sleep, so that they take nothing from it.
fn alone(job: &Job, work: impl FnOnce() -> Result<()>) -> Duration {
    let started = Instant::now();
    if job.rank == 0 {
        job.or_abort(work());
    }
    let (time, mut done) = (started.elapsed(), job.world.immediate_barrier());
    while let Err(pending) = done.test() {
        done = pending;
        thread::sleep(Duration::from_millis(1));
    }
    time
}

pub fn table(series: &Series<'_>) -> Result<()> {
    series.sampled_table("Lines hashed in input order. The peer is a serial program.", "MB/s");
    let job = series.job;
    let [input, expected, output] =
        ["input", "expected", "output"].map(|name| series.settings.folder.dir.join(name));
    let rate = |time: Duration| 64.0 * LINES as f64 / time.as_secs_f64() / 1e6;
    let one_rank = || rate(alone(job, || serial(&input, &expected)));
    let all_ranks = || {
        job.barrier();
        let started = Instant::now();
        job.or_abort(parallel(job, &input, &output));
        let time = job.slowest(started);
        alone(job, || {
            ensure!(
                fs::read(&output)? == fs::read(&expected)?,
                "{output:?} is not the serial output"
            );
            Ok(())
        });
        rate(time)
    };
    for (case, cost) in COSTS.into_iter().filter(|(case, _)| series.wants(case)) {
        let line = |number| format!("{:03} {number:059}\n", cost(number));
        alone(job, || Ok(fs::write(&input, String::from_iter((0..LINES).map(line)))?));
        one_rank();
        series.sample(case, all_ranks, one_rank);
    }
    Ok(())
}
