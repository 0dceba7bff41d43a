//! Writes from several hosts to a file system with a client on each, checked at its server.

use std::time::Duration;

use anyhow::Result;

use crate::figures::{percentile, ratio, three_digits, times, typical};
use crate::latency;
use crate::pace::Between;
use crate::pass::Outcome;
use crate::plot::{self, Point};
use crate::rows::{Call, Row, Sparse};
use crate::series::{Series, verdict};
use crate::traffic::Traffic;

const SMALL: Row = Row { sync: true, ..Row::HEADLINE };
const WORK: Duration = Duration::from_micros(100);
const SPARSE_SLEEP: Duration = Duration::from_millis(1);

const RATES: [(Row, &[&str]); 4] = [
    (SMALL, &["auto", "buffered", "batched"]),
    (Row { call: Call::WriteOrdered, ..SMALL }, &["auto", "buffered", "ordered-writer"]),
    (Row { size: 4 << 10, ..SMALL }, &["auto", "buffered", "batched"]),
    (Row { size: 1 << 20, ..SMALL }, &["auto", "buffered", "batched"]),
];

pub fn tables(series: &Series<'_>) -> Result<()> {
    let points = rates(series);
    with_work(series);
    sparse(series);
    plot::by_size(series, &SMALL.work(), &points)
}

/// Gives those of `write_shared`.
fn rates(series: &Series<'_>) -> Vec<Point> {
    let mut points = Vec::new();
    series.table(
        "Records of all ranks together, from open through sync to close. A wrong file's rate counts\n\
         the records that were lost too.",
        &["Records", "Thousands a second", "To stock", "To file-per-rank", "File"],
    );
    for (row, ours) in RATES {
        // A file for each rank has no order to keep.
        let peers =
            &["stock", "file-per-rank"][..if row.call == Call::WriteShared { 2 } else { 1 }];
        let passes = series.passes(row, peers, ours);
        let all = series.rounds(&passes, |&pass| series.pass(pass));
        for (pass, own) in passes.iter().zip(&all) {
            let to = |peer: usize| times(ratio(own, &all[peer], Outcome::rate));
            let cells = [
                own[0].records.to_string(),
                three_digits(typical(own, Outcome::rate) / 1e3),
                to(0),
                if peers.len() > 1 { to(1) } else { String::new() },
                verdict(own),
            ];
            series.line(&pass.to_string(), &cells);
            if row.call == Call::WriteShared {
                let bytes_a_second = typical(own, Outcome::rate) * row.size as f64;
                points.push(Point {
                    contender: pass.contender.name,
                    size: row.size,
                    bytes_a_second,
                });
            }
        }
    }
    points
}

fn with_work(series: &Series<'_>) {
    struct Sample {
        outcome: Outcome,
        traffic: Traffic,
        ping_pong: f64,
    }
    series.table(
        "Calls with work between them, in µs, on the rank whose calls were slowest. The ping-pong of 8 B\n\
         is the median of a block before each pass.\n\
         \"All told\" is the time from open through sync to close, less the\n\
         work, for each call; it includes what other threads and the file system took from the work.",
        &[
            "Mean",
            "Median",
            "99th percentile",
            "All told",
            "Ping-pong",
            "Mean in ping-pongs",
            "All told in ping-pongs",
            "Bytes a write",
            "File",
        ],
    );
    // Twice as long, since only thousands of records are enough to fill a buffer.
    let span = Some(2 * series.settings.length.shortest());
    let (job, row) = (series.job, Row { between: Between::Work(WORK), span, ..SMALL });
    let passes = series.passes(row, &["stock"], &["auto", "buffered"]);
    let all = series.rounds(&passes, |&pass| {
        let ping_pong = percentile(&job.or_abort(latency::ping_pong(job)), 50);
        let ping_pong = job.gather(ping_pong)[job.ranks as usize - 1];
        let (outcome, traffic) = job.or_abort(Traffic::during(job, row.size, || series.pass(pass)));
        Sample { outcome, traffic, ping_pong }
    });
    // One for all, since a block takes milliseconds a ping-pong if both ranks spin on one core.
    let ping_pongs: Vec<_> = all.iter().flatten().map(|it| it.ping_pong).collect();
    let ping_pong = percentile(&ping_pongs, 50);
    for (pass, own) in passes.iter().zip(&all) {
        let all_told = |it: &Sample| it.outcome.all_told(WORK);
        let cell = |figure: &dyn Fn(&Sample) -> f64| three_digits(typical(own, figure));
        let cells = [
            cell(&|it| it.outcome.calls.mean),
            cell(&|it| it.outcome.calls.median),
            cell(&|it| it.outcome.calls.p99),
            cell(&all_told),
            three_digits(ping_pong),
            cell(&|it| it.outcome.calls.mean / ping_pong),
            cell(&|it| all_told(it) / ping_pong),
            cell(&|it| it.traffic.bytes_a_write()),
            verdict(own.iter().map(|it| &it.outcome)),
        ];
        series.line(&pass.to_string(), &cells);
    }
}

fn sparse(series: &Series<'_>) {
    series.table(
        "The calls of one rank that sleeps between them, in µs, while the other hosts write back to back.\n\
         That rank is the last (remote), or rank 0 (home). The longest call is of all passes.",
        &["Median", "99th percentile", "Longest", "All ranks, thousands a second", "File"],
    );
    let span = Some(series.settings.length.shortest());
    for sparse in [Sparse::Remote, Sparse::Home].map(Some) {
        let row = Row { between: Between::Sleep(SPARSE_SLEEP), sparse, span, ..SMALL };
        let passes = series.passes(row, &["stock"], &["auto", "buffered"]);
        for (pass, own) in passes.iter().zip(series.rounds(&passes, |&pass| series.pass(pass))) {
            let cells = [
                three_digits(typical(&own, |it| it.calls.median)),
                three_digits(typical(&own, |it| it.calls.p99)),
                three_digits(own.iter().map(|it| it.calls.longest).fold(0.0, f64::max)),
                three_digits(typical(&own, Outcome::rate) / 1e3),
                verdict(&own),
            ];
            series.line(&pass.to_string(), &cells);
        }
    }
}
