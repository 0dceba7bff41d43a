//! Timing `write_shared`, ours and the library's, and checking every record that it wrote.

use std::time::{Duration, Instant};

use rustix::fs::statvfs;
use sharedfp::{Buffering, File, bytemuck};
use sharedfp_rma::stock::StockFile;

use super::job::{Job, Outcome};

/// A pass ends at whichever of these comes first, or at a quarter of the free space.
const TIME: Duration = Duration::from_secs(1);
const MOST_RECORDS: u64 = 1 << 20;

type Record = [u64; 8];

#[derive(Debug, Clone, Copy)]
pub struct Pass {
    pub records: u64,
    /// Those that are not in the file, whole and once.
    pub lost: u64,
    /// Bytes of the file past the last record's place.
    pub excess: u64,
    pub time: Duration,
}

pub fn ours(job: &Job<'_>, name: &str, buffering: Buffering) -> Outcome<Pass> {
    pass(job, name, |most| {
        let mut options = File::options();
        let mut file =
            options.write(true).create(true).buffering(buffering).open(job.world, name)?;
        let count = write(job, most, |record| Ok(file.write_shared(record)?.bytes));
        let ended = file.sync().and(file.close());
        count.and_then(|count| Ok(ended.map(|()| count)?))
    })
}

pub fn stock(job: &Job<'_>) -> Outcome<Pass> {
    let open = |name: &str| job.on_all(|| Ok(StockFile::create(job.world, name.as_ref())?));
    let close = |file: StockFile| job.on_all(|| Ok(file.close()?));
    // A library loads its I/O modules at the first opening.
    close(open("first")?)?;
    pass(job, "stock", |most| {
        let mut file = open("stock")?;
        let count = write(job, most, |record| Ok(file.write_shared(record)?));
        let synced = job.on_all(|| Ok(file.sync()?));
        let closed = close(file);
        count.and_then(|count| synced.and(closed).map(|()| count))
    })
}

/// Times `fill`, and checks and removes its file. It is told the most records that this rank may write,
/// and gives how many it did.
fn pass(job: &Job<'_>, name: &str, fill: impl FnOnce(u64) -> Outcome<u64>) -> Outcome<Pass> {
    let free =
        job.on_all(|| Ok(statvfs(".").map(|it| it.f_bavail.saturating_mul(it.f_frsize))?))?;
    let most = MOST_RECORDS.min(free / 4 / size_of::<Record>() as u64) / job.size as u64;
    let start = Instant::now();
    let counts = job.gather(fill(most.max(1))?);
    let (time, records) = (start.elapsed(), counts.iter().sum::<u64>());
    let file = File::options().read(true).client_caches(true).open(job.world, name)?;
    let judged = job.on(0, || {
        let mut found = vec![Record::default(); records as usize];
        file.read_at(0, &mut found)?;
        let excess = file.len()?.saturating_sub(size_of_val(&found[..]) as u64);
        Ok([records - count_distinct(&found, &counts), excess])
    })?;
    file.close()?;
    File::delete(job.world, name)?;
    let [lost, excess] = judged.unwrap_or_default().map(|own| job.sum(own));
    Ok(Pass { records, lost, excess, time })
}

fn write(
    job: &Job<'_>,
    most: u64,
    mut write_shared: impl FnMut(&[u8]) -> Outcome<usize>,
) -> Outcome<u64> {
    job.on_all(|| {
        let (mut count, start) = (0, Instant::now());
        let mut next_look = 1;
        while count < most {
            let written = write_shared(bytemuck::bytes_of(&record(job.rank as u64, count)))?;
            if written != size_of::<Record>() {
                return Err(format!("a call wrote {written} bytes").into());
            }
            count += 1;
            // Reading the clock takes as long as a buffered call.
            if count == next_look {
                next_look += 1 + count / 16;
                if start.elapsed() >= TIME {
                    break;
                }
            }
        }
        Ok(count)
    })
}

/// No record is all zeros, and a torn one is no other's.
fn record(rank: u64, index: u64) -> Record {
    let mut words = [!(rank << 32 | index); 8];
    words[..2].copy_from_slice(&[rank, index]);
    words
}

/// How many different records `found` has, of those of ranks that wrote `counts`.
fn count_distinct(found: &[Record], counts: &[u64]) -> u64 {
    let mut seen: Vec<_> = counts.iter().map(|&count| vec![false; count as usize]).collect();
    for &words @ [rank, index, ..] in found {
        if let Some(is_seen) = seen.get_mut(rank as usize).and_then(|it| it.get_mut(index as usize))
        {
            *is_seen |= words == record(rank, index);
        }
    }
    seen.iter().flatten().filter(|&&is_seen| is_seen).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_torn_and_foreign_records_do_not_count() {
        let whole = [record(1, 0), record(0, 0), record(0, 1)];
        assert_eq!(count_distinct(&whole, &[2, 1]), 3);
        let mut torn = record(0, 0);
        torn[7] = record(1, 0)[7];
        for wrong in [torn, record(1, 0), record(1, 1), record(2, 0), Record::default()] {
            assert_eq!(count_distinct(&[whole[0], wrong, whole[2]], &[2, 1]), 2);
        }
    }
}
