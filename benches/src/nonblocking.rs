//! How much of a checkpoint's time nonblocking calls hide.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use sharedfp::File;

use crate::figures::{three_digits, typical};
use crate::job::Job;
use crate::series::Series;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Ordered,
    Indexed,
}

/// One rank's cells. Each holds its own place in the file.
struct Checkpoint {
    call: Call,
    ids: Vec<u64>,
    cells: Vec<u64>,
}

/// The times of one round, in seconds.
struct Sample {
    blocking: f64,
    /// What the nonblocking calls added to a wait that long.
    exposed: f64,
}

pub fn table(series: &Series<'_>) -> Result<()> {
    series.table(
        "A checkpoint from open through sync to close, in ms. The nonblocking calls are followed by a\n\
         sleep as long as the blocking checkpoint just took, and \"Exposed\" is what they add to it.\n\
         Every file was checked at the server.",
        &["MiB", "Blocking", "Exposed", "Hidden"],
    );
    let (job, bytes) = (series.job, series.settings.length.largest());
    for (name, call) in [("iwrite_ordered", Call::Ordered), ("iwrite_indexed_all", Call::Indexed)] {
        if series.select(name, &[], &["isync"]).is_empty() {
            continue;
        }
        let mut checkpoint = Checkpoint::new(job, call, bytes / 8 / job.ranks);
        // The first opening also loads the library's components.
        checkpoint.time(series, None)?;
        let mut samples = Vec::new();
        for _ in 0..series.settings.rounds {
            let blocking = checkpoint.time(series, None)?;
            let exposed = checkpoint.time(series, Some(blocking))? - blocking;
            samples
                .push(Sample { blocking: blocking.as_secs_f64(), exposed: exposed.as_secs_f64() });
        }
        let cells = [
            (bytes >> 20).to_string(),
            three_digits(typical(&samples, |it| it.blocking * 1e3)),
            three_digits(typical(&samples, |it| it.exposed * 1e3)),
            format!("{:.1}%", typical(&samples, |it| 100.0 * (1.0 - it.exposed / it.blocking))),
        ];
        series.line(&format!("{name}/isync"), &cells);
    }
    Ok(())
}

impl Checkpoint {
    fn new(job: &Job, call: Call, count: u64) -> Self {
        // A prime above any count, so that the products' remainders are a permutation.
        const SCRAMBLE: u128 = (1 << 61) - 1;
        let id = |index: u64| match call {
            Call::Ordered => job.rank * count + index,
            Call::Indexed => {
                (u128::from(index) * SCRAMBLE % u128::from(count)) as u64 * job.ranks + job.rank
            }
        };
        let ids = Vec::from_iter((0..count).map(id));
        Self { call, cells: ids.clone(), ids }
    }

    /// Writes it once, behind a `wait` if there is one, and checks the file. Collective.
    fn time(&mut self, series: &Series<'_>, wait: Option<Duration>) -> Result<Duration> {
        let (job, folder) = (series.job, &series.settings.folder);
        let path = folder.fresh("checkpoint");
        job.barrier();
        let started = Instant::now();
        let mut file = File::create(&job.world, &path)?;
        match wait {
            Some(wait) => self.write_behind(&mut file, wait)?,
            None => self.write(&mut file)?,
        }
        file.close()?;
        let time = job.slowest(started);
        if job.rank == 0 {
            check(&folder.stored(&path), job.ranks * self.cells.len() as u64)?;
            fs::remove_file(path)?;
        }
        Ok(time)
    }

    fn write(&self, file: &mut File) -> sharedfp::Result<()> {
        match self.call {
            Call::Ordered => _ = file.write_ordered(&self.cells)?,
            Call::Indexed => file.write_indexed_all(0, &self.ids, &self.cells)?,
        }
        file.sync()
    }

    fn write_behind(&mut self, file: &mut File, wait: Duration) -> sharedfp::Result<()> {
        // The sync fails if the write has.
        let sync_and_sleep = |file: &mut File| {
            let sync = file.isync();
            thread::sleep(wait);
            sync.wait()
        };
        let cells = std::mem::take(&mut self.cells);
        if self.call == Call::Ordered {
            let write = file.iwrite_ordered(cells);
            sync_and_sleep(file)?;
            self.cells = write.wait().1;
        } else {
            let write = file.iwrite_indexed_all(0, std::mem::take(&mut self.ids), cells);
            sync_and_sleep(file)?;
            (self.ids, self.cells) = write.wait().1;
        }
        Ok(())
    }
}

fn check(path: &Path, count: u64) -> Result<()> {
    let bytes = fs::read(path)?;
    let expected = (0..count).map(u64::to_ne_bytes);
    let is_right = bytes.len() as u64 == 8 * count
        && bytes.chunks_exact(8).zip(expected).all(|(cell, id)| *cell == id);
    ensure!(is_right, "{path:?} is wrong");
    Ok(())
}
