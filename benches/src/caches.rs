//! What it costs to keep the hosts' caches in step, beside the same calls with no such care.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use mpi::collective::SystemOperation;
use sharedfp::lock::Mode;
use sharedfp::{File, OpenOptions};

use crate::figures::beside;
use crate::job::Job;
use crate::series::Series;

const STEPS: u64 = 100;

/// Takes all steps, and tells whether this rank read what the manual promises.
type Work = fn(&Job, &OpenOptions, &Path) -> sharedfp::Result<bool>;

const WORK: [(&str, Work); 5] = [
    ("caches/reopen", reopen),
    ("caches/sync", sync),
    ("caches/lock_range", lock),
    ("caches/atomic", atomic),
    ("caches/write_shared", append),
];

pub fn table(series: &Series<'_>) -> Result<()> {
    series.table(
        "Steps of all ranks. The peer has `client_caches(false)`.",
        &["Steps a second", "The peer's", "Ratio", "The peer read"],
    );
    let mut careful = File::options();
    careful.read(true).write(true);
    let careless = careful.clone().client_caches(false).clone();
    for (case, work) in WORK.into_iter().filter(|(case, _)| series.wants(case)) {
        let all =
            series.rounds(&[&careful, &careless], |it| series.job.or_abort(pass(series, work, it)));
        let [is_right, peer_is_right] = [0, 1].map(|side| all[side].iter().all(|it| it.1));
        ensure!(is_right, "{case}: a rank read stale bytes");
        let verdict = if peer_is_right { "the right bytes" } else { "**stale bytes**" };
        series.line(case, &[&beside(&all[0], &all[1], |it| it.0)[..], &[verdict.into()]].concat());
    }
    Ok(())
}

/// Gives the steps a second, and whether all ranks read the right bytes.
fn pass(series: &Series<'_>, work: Work, options: &OpenOptions) -> Result<(f64, bool)> {
    let (job, path) = (series.job, series.settings.folder.fresh("steps"));
    File::create(&job.world, &path)?.close()?;
    let started = Instant::now();
    let is_right = work(job, options, &path)?;
    let rate = STEPS as f64 / job.slowest(started).as_secs_f64();
    Ok((rate, job.reduce(is_right.into(), SystemOperation::min()) == 1))
}

fn word(file: &File, index: u64) -> sharedfp::Result<u64> {
    let mut word = [0];
    file.read_at(8 * index, &mut word).map(|_| word[0])
}

/// Each rank has two words, and writes one while its neighbour reads the other.
fn post(job: &Job, file: &File, step: u64) -> sharedfp::Result<()> {
    file.write_at(8 * (2 * job.rank + step % 2), &[step]).map(drop)
}

fn neighbour_posted(job: &Job, file: &File, step: u64) -> sharedfp::Result<bool> {
    Ok(word(file, 2 * ((job.rank + 1) % job.ranks) + step % 2)? == step)
}

fn each_step(mut step: impl FnMut(u64) -> sharedfp::Result<bool>) -> sharedfp::Result<bool> {
    (1..=STEPS).try_fold(true, |is_right, number| Ok(is_right & step(number)?))
}

fn reopen(job: &Job, options: &OpenOptions, path: &Path) -> sharedfp::Result<bool> {
    each_step(|step| {
        let file = options.open(&job.world, path)?;
        let is_right = neighbour_posted(job, &file, step - 1)?;
        post(job, &file, step)?;
        file.close().map(|()| is_right)
    })
}

fn sync(job: &Job, options: &OpenOptions, path: &Path) -> sharedfp::Result<bool> {
    let mut file = options.open(&job.world, path)?;
    each_step(|step| {
        post(job, &file, step)?;
        file.sync()?;
        neighbour_posted(job, &file, step)
    })
}

fn lock(job: &Job, options: &OpenOptions, path: &Path) -> sharedfp::Result<bool> {
    let file = options.open(&job.world, path)?;
    for _ in 0..STEPS {
        let guard = file.lock_range(0..8, Mode::Write)?;
        file.write_at(0, &[word(&file, 0)? + 1])?;
        guard.release()?;
    }
    job.barrier();
    let _guard = file.lock_range(0..8, Mode::Read)?;
    Ok(word(&file, 0)? == STEPS * job.ranks)
}

fn atomic(job: &Job, options: &OpenOptions, path: &Path) -> sharedfp::Result<bool> {
    let file = options.clone().atomic(true).open(&job.world, path)?;
    each_step(|step| {
        post(job, &file, step)?;
        job.barrier();
        neighbour_posted(job, &file, step)
    })
}

fn append(job: &Job, options: &OpenOptions, path: &Path) -> sharedfp::Result<bool> {
    let file = options.open(&job.world, path)?;
    each_step(|step| file.write_shared(&[step; 8]).map(|_| true))?;
    file.close()?;
    let mut words = vec![0u64; (8 * STEPS * job.ranks) as usize];
    File::open(&job.world, path)?.read_at(0, &mut words)?;
    Ok(words.iter().sum::<u64>() == 4 * STEPS * (STEPS + 1) * job.ranks)
}
