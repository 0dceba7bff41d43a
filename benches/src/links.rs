//! Writes from hosts whose links set the pace, as on a real cluster.

use anyhow::Result;

use crate::collective::{self, BYTES_A_RANK, Library};
use crate::contenders::Contender;
use crate::figures::{ratio, three_digits, typical};
use crate::pass::{Outcome, Pass};
use crate::rows::{Call, Row};
use crate::series::{Series, verdict};

const SHARED: Row = Row { sync: true, size: 4 << 10, ..Row::HEADLINE };

const PEER: &str = "write_shared/file-per-rank";
const CASES: [&str; 8] = [
    "write_shared/batched",
    "write_shared/buffered",
    "write_shared/auto",
    "write_ordered/ordered-writer",
    "write_ordered/buffered",
    "write_ordered/auto",
    "write_at_all/auto",
    "write_at_all/romio",
];

/// The library's MPI-IO must be ROMIO.
pub fn table(series: &Series<'_>) -> Result<()> {
    series.table(
        "32 MiB from each rank in records of 4 KiB, from open through sync to close.",
        &["MB/s", "To file-per-rank", "File"],
    );
    let (job, size) = (series.job, SHARED.size as u64);
    let blocks = |library| {
        job.or_abort(collective::write_and_sync(job, &series.settings.folder, library, size))
    };
    let records = |call, name: &str, rounds| {
        series.pass(Pass { row: Row { call, ..SHARED }, contender: Contender::named(name), rounds })
    };
    let write = |case: &&str| match case.split_once('/').unwrap_or_default() {
        ("write_shared", name) => records(Call::WriteShared, name, BYTES_A_RANK / size),
        ("write_ordered", name) => records(Call::WriteOrdered, name, BYTES_A_RANK / size),
        (_, "romio") => blocks(Library::Stock),
        _ => blocks(Library::Ours),
    };
    // The first openings also load the library's components.
    for name in ["stock", "buffered"] {
        records(Call::WriteOrdered, name, 1);
    }
    let cases = series.select("links", &[PEER], &CASES);
    let all = series.rounds(&cases, write);
    for (case, own) in cases.iter().zip(&all) {
        let rate = three_digits(typical(own, Outcome::rate) * size as f64 / 1e6);
        let share = format!("{:.2}", ratio(own, &all[0], Outcome::rate));
        series.line(&format!("links/{case}"), &[rate, share, verdict(own)]);
    }
    Ok(())
}
