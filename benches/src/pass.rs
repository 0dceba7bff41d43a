//! One timed pass from open to close, and the check of its data.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;

use crate::contenders::{Contender, Site, Transfer};
use crate::folder::Folder;
use crate::job::Job;
use crate::pace::{Between, CallTimes, Pacer, micros};
use crate::records::{self, Order, Records};
use crate::rows::{Call, Row, Sparse};

const IO_BUFFER: usize = 256 << 10;
/// Calls between two looks at the clock, for ranks that write back to back for a span of time.
const BURST: u64 = 32;

#[derive(Clone, Copy)]
pub struct Pass {
    pub row: Row,
    pub contender: &'static Contender,
    /// Calls that each rank makes.
    pub rounds: u64,
}

/// What a pass gave. All ranks get the same figures.
pub struct Outcome {
    /// The slowest rank's, from open to close.
    pub time: Duration,
    /// Of all ranks together.
    pub records: u64,
    pub calls: CallTimes,
    /// On rank 0, what is wrong with a peer's file. A wrong file of ours is an error.
    pub fault: Option<String>,
}

impl Outcome {
    /// The µs from open to close for each call of the timed rank, less the `work` after it.
    pub fn all_told(&self, work: Duration) -> f64 {
        micros(self.time) / self.calls.count - micros(work)
    }

    /// Records a second.
    pub fn rate(&self) -> f64 {
        self.records as f64 / self.time.as_secs_f64()
    }
}

/// The case's name.
impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.row, self.contender.name)
    }
}

impl Pass {
    /// Collective.
    pub fn run(self, job: &Job, folder: &Folder) -> Result<Outcome> {
        self.run_and_check(job, folder).with_context(|| self.to_string())
    }

    fn run_and_check(self, job: &Job, folder: &Folder) -> Result<Outcome> {
        let Row { call, sync, size, between, sparse, span } = self.row;
        let records = Records { size, ranks: job.ranks, rounds: self.rounds };
        let files = if self.contender.file_per_rank { job.ranks } else { 1 };
        let paths: Vec<_> = (0..files).map(|_| folder.fresh("records")).collect();
        if call == Call::ReadShared && job.rank == 0 {
            records.write(BufWriter::with_capacity(IO_BUFFER, File::create_new(&paths[0])?))?;
        }
        let site = Site { job, path: &paths[(job.rank % files) as usize], call, sync };
        let (mut record, mut digest) = (records.blank(job.rank), 0);
        let sparse_rank =
            sparse.map(|sparse| if sparse == Sparse::Home { 0 } else { job.ranks - 1 });
        // The calls that this rank makes at a time.
        let (between, batch) = match sparse_rank {
            None if span.is_some() => (between, 1),
            None => (between, self.rounds),
            Some(rank) => match (job.hosts()?, rank as usize, job.rank as usize) {
                (_, sparse, own) if sparse == own => (between, 1),
                (hosts, sparse, own) if hosts[sparse] == hosts[own] => (Between::Nothing, 0),
                _ => (Between::Nothing, BURST),
            },
        };
        let mut pacer = Pacer::new(between, batch);

        job.barrier();
        let started = Instant::now();
        (self.contender.lend)(site, &mut |transfer| {
            let opened = Instant::now();
            loop {
                let sum = make_calls(site, &mut pacer, batch, transfer, &mut record);
                digest = job.or_abort(sum.with_context(|| self.to_string()));
                if batch == 0 || span.is_none_or(|span| opened.elapsed() >= span) {
                    break;
                }
            }
        })?;
        let time = job.slowest(started);
        let rounds = job.gather(pacer.calls);
        let calls = pacer.finish(job, sparse_rank);

        let mut fault = None;
        if call == Call::ReadShared {
            records.check_one(&record)?;
            // Halves, since MPI does not promise that a sum wraps.
            let [high, low] = [digest >> 32, digest & 0xffff_ffff]
                .map(|half| job.reduce(half, SystemOperation::sum()));
            let total = (high << 32).wrapping_add(low);
            ensure!(total == records.total_digest(), "the ranks did not read each record once");
        } else if job.rank == 0 {
            let stored: Vec<_> = paths.iter().map(|path| folder.stored(path)).collect();
            let order = if call == Call::WriteOrdered { Order::Total } else { Order::WithinRank };
            let checked = check_length(&stored, rounds.iter().sum::<u64>() * size as u64)
                .and_then(|()| records.check_uneven(joined(&stored)?, order, &rounds));
            fault = judge(checked, self.contender.is_ours)?;
        }
        if job.rank == 0 {
            paths.iter().try_for_each(fs::remove_file)?;
        }
        Ok(Outcome { time, records: rounds.iter().sum(), calls, fault })
    }
}

/// Returns the sum of the digests of what was read.
fn make_calls(
    Site { job, call, .. }: Site<'_>,
    pacer: &mut Pacer,
    calls: u64,
    transfer: Transfer<'_>,
    record: &mut [u8],
) -> Result<u64> {
    let mut digest = 0u64;
    pacer.run(calls, |round| {
        let number = round * job.ranks + job.rank;
        let moved;
        if call == Call::ReadShared {
            moved = transfer(number, record)?;
            digest = digest.wrapping_add(records::digest(record));
        } else {
            records::stamp(record, number);
            moved = transfer(number, record)?;
        }
        ensure!(moved == record.len(), "a call moved {moved} of {} bytes", record.len());
        Ok(())
    })?;
    Ok(digest)
}

/// Turns the check of a file into [`Outcome::fault`].
pub fn judge(checked: Result<()>, is_ours: bool) -> Result<Option<String>> {
    match checked {
        Err(fault) if !is_ours => Ok(Some(format!("{fault:#}"))),
        checked => checked.map(|()| None),
    }
}

fn check_length(paths: &[PathBuf], bytes: u64) -> Result<()> {
    let found: u64 = paths.iter().map(|path| Ok(path.metadata()?.len())).sum::<Result<_>>()?;
    ensure!(found == bytes, "{found} of {bytes} bytes");
    Ok(())
}

/// The files, one after another.
fn joined(paths: &[PathBuf]) -> Result<BufReader<Box<dyn Read>>> {
    let mut all: Box<dyn Read> = Box::new(io::empty());
    for path in paths {
        all = Box::new(all.chain(File::open(path)?));
    }
    Ok(BufReader::with_capacity(IO_BUFFER, all))
}
