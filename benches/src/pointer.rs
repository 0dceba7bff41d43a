//! Calls at the shared pointer, back to back, beside the MPI library's.

use anyhow::Result;

use crate::contenders::CONTENDERS;
use crate::figures::typical;
use crate::pass::Pass;
use crate::plot::{self, Point};
use crate::rows::Row;
use crate::series::Series;

pub fn table(series: &Series<'_>) -> Result<()> {
    series.sampled_table(
        "Records of all ranks together, from open to close. The peer is the stock library.",
        "Thousands a second",
    );
    let rate = |pass: Pass| {
        let outcome = series.pass(pass);
        // This table has no place for a wrong peer.
        let fault = outcome.fault.as_ref().map(|fault| anyhow::anyhow!("{pass}: {fault}"));
        series.job.or_abort(fault.map_or(Ok(outcome.rate() / 1e3), Err))
    };
    let mut points = Vec::new();
    for row in Row::all() {
        let others = CONTENDERS[1..].iter().filter(|it| it.calls.contains(&row.call));
        let passes = series.passes(row, &["stock"], &Vec::from_iter(others.map(|it| it.name)));
        let sample =
            |&pass: &Pass| series.sample(&pass.to_string(), || rate(pass), || rate(passes[0]));
        let rates = Vec::from_iter(passes.iter().skip(1).map(sample));
        if row.work() == Row::HEADLINE.work() {
            // Stock ran beside each of the others.
            let rates =
                [typical(&rates, |it| it[1])].into_iter().chain(rates.iter().map(|it| it[0]));
            points.extend(passes.iter().zip(rates).map(|(pass, rate)| Point {
                contender: pass.contender.name,
                size: row.size,
                bytes_a_second: 1e3 * rate * row.size as f64,
            }));
        }
    }
    plot::by_size(series, &Row::HEADLINE.work(), &points)
}
