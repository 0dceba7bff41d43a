//! Open, write one record and close, beside the MPI library's own calls.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use sharedfp::File;
use sharedfp_rma::stock::StockFile;

use crate::job::Job;
use crate::series::Series;

const FILES: usize = 200;
const RECORD: usize = 64;

/// Opens a file, making it if need be, adds a record at the shared pointer, and closes it.
type Cycle = fn(&Job, &Path, &[u8]) -> Result<()>;

fn ours(job: &Job, path: &Path, record: &[u8]) -> Result<()> {
    let file = File::options().write(true).create(true).open(&job.world, path)?;
    file.write_shared(record)?;
    Ok(file.close()?)
}

fn stock(job: &Job, path: &Path, record: &[u8]) -> Result<()> {
    let mut file = StockFile::create(&job.world, path)?;
    file.write_shared(record)?;
    Ok(file.close()?)
}

pub fn table(series: &Series<'_>) -> Result<()> {
    series.sampled_table(
        "Open, write a record and close. The peer is the stock library.",
        "Files a second",
    );
    let (job, dir) = (series.job, &series.settings.folder.dir);
    for (case, exists) in [("opening/new", false), ("opening/existing", true)] {
        let rate = |cycle| job.or_abort(pass(job, cycle, dir, exists));
        if series.wants(case) {
            series.sample(case, || rate(ours), || rate(stock));
        }
    }
    Ok(())
}

/// Returns the files a second.
fn pass(job: &Job, cycle: Cycle, dir: &Path, exists: bool) -> Result<f64> {
    let paths: Vec<_> = (0..FILES).map(|index| dir.join(format!("opening-{index}"))).collect();
    let own = if job.rank == 0 { &paths[..] } else { &[] };
    own.iter().filter(|_| exists).try_for_each(|path| fs::write(path, [0xff; RECORD]))?;
    job.barrier();
    let started = Instant::now();
    paths.iter().try_for_each(|path| cycle(job, path, &[job.rank as u8; RECORD]))?;
    let time = job.slowest(started);
    for path in own {
        let mut records: Vec<_> = fs::read(path)?.chunks(RECORD).map(<[u8]>::to_vec).collect();
        records.sort();
        let expected = (0..job.ranks).map(|rank| vec![rank as u8; RECORD]);
        ensure!(expected.eq(records), "{path:?} lacks a record");
        fs::remove_file(path)?;
    }
    Ok(FILES as f64 / time.as_secs_f64())
}
