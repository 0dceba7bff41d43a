//! Writes into a subfile for each rank, beside the same writes into one plain file.

use std::io::BufReader;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use mpi::topology::SimpleCommunicator;
use sharedfp::{Buffering, Concentrators, File, OpenOptions, Subfiling};

use crate::job::Job;
use crate::records::{self, Order, Records};
use crate::series::Series;

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    size: u64,
    /// In the whole file.
    bytes: u64,
    order: Order,
    buffering: Buffering,
}

const LARGE: Work = Work {
    name: "write_shared/1MiB",
    size: MIB,
    bytes: 256 * MIB,
    order: Order::WithinRank,
    buffering: Buffering::None,
};
const WORK: [Work; 4] = [
    LARGE,
    Work { name: "write_ordered/1MiB", order: Order::Total, ..LARGE },
    Work { name: "write_shared/64B", size: 64, bytes: 8 * MIB, ..LARGE },
    Work { name: "write_shared/64B/buffered", size: 64, buffering: Buffering::Node, ..LARGE },
];

pub fn table(series: &Series<'_>) -> Result<()> {
    series.sampled_table(
        "A subfile for each rank, from open to close. The peer is one plain file.",
        "MB/s",
    );
    let (job, path) = (series.job, &series.settings.folder.dir.join("subfiled"));
    let each_rank = Subfiling::new().concentrators(Concentrators::EveryNthRank(1));
    let fine = each_rank.clone().stripe_size(MIB);
    let ways = [
        ("1MiB-stripes", fine.clone()),
        ("32MiB-stripes", each_rank.stripe_size(32 * MIB)),
        ("concentrators", fine.always_concentrate(true)),
    ];
    for (work, (name, way)) in
        WORK.into_iter().flat_map(|work| ways.iter().map(move |way| (work, way)))
    {
        let case = format!("{}/{name}", work.name);
        let rate = |subfiling| job.or_abort(work.rate(job, path, subfiling).context(work.name));
        if series.wants(&case) {
            series.sample(&case, || rate(Some(way)), || rate(None));
        }
    }
    Ok(())
}

impl Work {
    /// Makes one pass and checks its data.
    fn rate(self, job: &Job, path: &Path, subfiling: Option<&Subfiling>) -> Result<f64> {
        let rounds = self.bytes / self.size / job.ranks;
        let records = Records { size: self.size as usize, ranks: job.ranks, rounds };
        let mut record = records.blank(job.rank);
        let mut writing = options(subfiling.cloned());
        writing.write(true).create_new(true).buffering(self.buffering);

        job.barrier();
        let started = Instant::now();
        let mut file = writing.open(&job.world, path)?;
        for round in 0..rounds {
            records::stamp(&mut record, round * job.ranks + job.rank);
            job.or_abort(match self.order {
                Order::WithinRank => file.write_shared(&record),
                Order::Total => file.write_ordered(&record),
            });
        }
        file.close()?;
        let time = job.slowest(started);

        if job.rank == 0 {
            let mut reading = options(subfiling.map(|_| Subfiling::new()));
            let alone = SimpleCommunicator::self_comm();
            let file = reading.read(true).delete_on_close(true).open(&alone, path)?;
            records.check(BufReader::with_capacity(MIB as usize, file), self.order)?;
        }
        Ok((records.count() * self.size) as f64 / time.as_secs_f64() / 1e6)
    }
}

fn options(subfiling: Option<Subfiling>) -> OpenOptions {
    let mut options = File::options();
    if let Some(subfiling) = subfiling {
        options.subfiling(subfiling);
    }
    options
}
