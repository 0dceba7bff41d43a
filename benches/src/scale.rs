//! Messages at the home and writes on each host, for each record, in one layout of real hosts.

use std::time::Duration;

use anyhow::Result;

use crate::figures::three_digits;
use crate::pace::Between;
use crate::pass::Pass;
use crate::rows::Row;
use crate::series::Series;
use crate::traffic::Traffic;

const PAUSE: Duration = Duration::from_micros(100);

const CASES: [(Between, &str); 4] = [
    (Between::Nothing, "auto"),
    (Between::Nothing, "buffered"),
    (Between::Work(PAUSE), "buffered"),
    // With more ranks than cores, only sleeping ranks overlap as they would with a core each.
    (Between::Sleep(PAUSE), "buffered"),
];

pub fn table(series: &Series<'_>) -> Result<()> {
    series.table(
        "Counts for 1,000 records of all ranks together, less those of opening and closing an empty file.\n\
         Messages are what rank 0's process receives, and one-sided calls. The home's host is the first.",
        &["Hosts x ranks", "Records", "Messages", "Writes on each host", "Bytes a write", "Messages to open and close"],
    );
    let (job, layout) = (series.job, series.settings.hosts.clone().unwrap_or_default());
    for (between, name) in CASES {
        let row = Row { between, ..Row::HEADLINE };
        for pass in series.passes(row, &[], &[name]) {
            let count = |pass| job.or_abort(Traffic::during(job, row.size, || series.pass(pass)));
            let (_, empty) = count(Pass { rounds: 0, ..pass });
            let all = series.rounds(&[pass], |&pass| count(pass)).remove(0);
            let records: u64 = all.iter().map(|(outcome, _)| outcome.records).sum();
            let sum = |count: &dyn Fn(&Traffic) -> u64| -> f64 {
                all.iter().map(|(_, it)| count(it).saturating_sub(count(&empty)) as f64).sum()
            };
            let share = |count: f64| three_digits(1e3 * count / records as f64);
            let hosts = 0..empty.writes_by_host.len();
            let writes: Vec<_> = hosts.map(|host| sum(&|it| it.writes_by_host[host])).collect();
            let cells = [
                layout.clone(),
                records.to_string(),
                share(sum(&|it| it.messages)),
                writes.iter().copied().map(share).collect::<Vec<_>>().join(" "),
                three_digits(sum(&|it| it.written) / writes.iter().sum::<f64>()),
                empty.messages.to_string(),
            ];
            series.line(&pass.to_string(), &cells);
        }
    }
    Ok(())
}
