//! One timed pass from open to close, and the check of its data.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;

use crate::contenders::{CONTENDERS, Contender, Site};
use crate::job::Job;
use crate::records::{self, Order, Records};
use crate::rows::{Call, Row};

const IO_BUFFER: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Pass {
    pub row: Row,
    pub contender: &'static Contender,
    /// Calls that each rank makes.
    pub rounds: u64,
}

impl Pass {
    /// The pass as rank 0 broadcasts it. All zeros stand for no pass.
    pub fn encode(self) -> [u64; 3] {
        let row = Row::all().take_while(|&row| row != self.row).count();
        let contender = CONTENDERS.iter().take_while(|c| c.name != self.contender.name).count();
        [row as u64, contender as u64, self.rounds]
    }

    pub fn decode([row, contender, rounds]: [u64; 3]) -> Option<Self> {
        let (row, contender) = (Row::all().nth(row as usize)?, &CONTENDERS[contender as usize]);
        (rounds > 0).then_some(Self { row, contender, rounds })
    }

    /// Returns the slowest rank's time. Collective.
    pub fn run(self, job: &Job, dir: &Path) -> Result<Duration> {
        self.run_and_check(job, dir)
            .with_context(|| format!("{}/{}", self.row, self.contender.name))
    }

    fn run_and_check(self, job: &Job, dir: &Path) -> Result<Duration> {
        let records = Records { size: self.row.size, ranks: job.ranks, rounds: self.rounds };
        let files = if self.contender.file_per_rank { job.ranks } else { 1 };
        let paths: Vec<_> = (0..files).map(|n| dir.join(format!("records-{n}"))).collect();
        let reads = self.row.call == Call::ReadShared;
        if reads && job.rank == 0 {
            records.write(BufWriter::with_capacity(IO_BUFFER, File::create_new(&paths[0])?))?;
        }
        let site = Site { job, path: &paths[(job.rank % files) as usize], call: self.row.call };
        let mut record = records.blank(job.rank);

        job.barrier();
        let started = Instant::now();
        let digest = self.open_to_close(site, &mut record)?;
        let nanos = started.elapsed().as_nanos().try_into()?;
        let slowest = Duration::from_nanos(job.reduce(nanos, SystemOperation::max()));

        if reads {
            records.check_one(&record)?;
            // Halves, since MPI does not promise that a sum wraps.
            let [high, low] = [digest >> 32, digest & 0xffff_ffff]
                .map(|half| job.reduce(half, SystemOperation::sum()));
            let total = (high << 32).wrapping_add(low);
            ensure!(total == records.total_digest(), "the ranks did not read each record once");
        } else if job.rank == 0 {
            let ordered = self.row.call == Call::WriteOrdered;
            records
                .check(joined(&paths)?, if ordered { Order::Total } else { Order::WithinRank })?;
        }
        if job.rank == 0 {
            paths.iter().try_for_each(fs::remove_file)?;
        }
        Ok(slowest)
    }

    /// The timed part. Returns the sum of the digests of what was read.
    fn open_to_close(self, site: Site<'_>, record: &mut [u8]) -> Result<u64> {
        // An error must reach the abort, and not wait in a collective drop.
        let mut file = ManuallyDrop::new((self.contender.open)(site)?);
        let mut digest = 0u64;
        for round in 0..self.rounds {
            let number = round * site.job.ranks + site.job.rank;
            let moved;
            if site.call == Call::ReadShared {
                moved = file.transfer(number, record)?;
                digest = digest.wrapping_add(records::digest(record));
            } else {
                records::stamp(record, number);
                moved = file.transfer(number, record)?;
            }
            ensure!(moved == record.len(), "a call moved {moved} of {} bytes", record.len());
        }
        if self.row.sync {
            file.sync()?;
        }
        ManuallyDrop::into_inner(file).close()?;
        Ok(digest)
    }
}

/// The files, one after another.
fn joined(paths: &[PathBuf]) -> Result<BufReader<Box<dyn Read>>> {
    let mut all: Box<dyn Read> = Box::new(io::empty());
    for path in paths {
        all = Box::new(all.chain(File::open(path)?));
    }
    Ok(BufReader::with_capacity(IO_BUFFER, all))
}
