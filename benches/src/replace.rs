//! `replace` and `commit`, beside writing another file, syncing it and renaming it by hand.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use sharedfp::File;

use crate::job::Job;
use crate::rows::size_name;
use crate::series::Series;

/// The bytes of each rank.
const SIZES: [usize; 3] = [4 << 10, 1 << 20, 32 << 20];

/// Durably puts all ranks' bytes in the place of a file.
type Cycle = fn(&Job, &Path, &[u8]) -> Result<()>;

fn ours(job: &Job, path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = File::options().write(true).replace(true).open(&job.world, path)?;
    file.write_ordered(bytes)?;
    Ok(file.commit()?)
}

/// It does less: it passes on no permissions, and refreshes no host's cache.
fn by_hand(job: &Job, path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = path.with_extension("partial");
    let mut file = File::create(&job.world, &partial)?;
    file.write_ordered(bytes)?;
    file.sync()?;
    file.close()?;
    if job.rank == 0 {
        fs::rename(partial, path)?;
        fs::File::open(path.with_file_name("."))?.sync_all()?;
    }
    job.barrier();
    Ok(())
}

pub fn table(series: &Series<'_>) -> Result<()> {
    series.sampled_table(
        "Replacing a file with so much from each rank. The peer renames by hand.",
        "Files a second",
    );
    let (job, dir, generation) = (series.job, &series.settings.folder.dir, Cell::new(0u8));
    for size in SIZES {
        let case = format!("replace/{}", size_name(size));
        let rate = |cycle, name| {
            generation.update(|it| it.wrapping_add(1));
            job.or_abort(pass(job, cycle, &dir.join(name), size, generation.get()))
        };
        if series.wants(&case) {
            series.sample(&case, || rate(ours, "ours"), || rate(by_hand, "by-hand"));
        }
    }
    Ok(())
}

/// Returns the files a second.
fn pass(job: &Job, cycle: Cycle, path: &Path, size: usize, generation: u8) -> Result<f64> {
    let bytes = vec![(job.rank as u8).wrapping_add(generation); size];
    job.barrier();
    let started = Instant::now();
    cycle(job, path, &bytes)?;
    let taken = job.slowest(started);
    let (mut file, mut found) = (File::open(&job.world, path)?, vec![0; size]);
    file.read_exact_ordered(&mut found)?;
    ensure!(found == bytes && file.len()? == size as u64 * job.ranks, "{path:?} is wrong");
    file.close()?;
    Ok(taken.as_secs_f64().recip())
}
