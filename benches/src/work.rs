//! Every contended call again, with more and more work between the calls.

use std::time::Duration;

use anyhow::Result;

use crate::figures::{ratio, three_digits, typical};
use crate::locks::{self, Counter, Lock};
use crate::pace::{Between, micros};
use crate::pass::{Outcome, Pass};
use crate::rows::{Call, Row};
use crate::series::{Series, verdict};

const WORK_NS: [u64; 4] = [0, 500, 5_000, 100_000];
/// More cases for the locks: the work inside a turn, and between turns.
const TURNS_NS: [[u64; 2]; 4] = [[500, 500], [500, 5_000], [5_000, 5_000], [5_000, 100_000]];

const CAPTION: &str = "\
In µs, on the rank whose calls were slowest. \"Adds\" is the mean time from one spell of work to the
next. \"Interrupted\" is what other threads and the kernel took from the work, for each call. \"All
told\" is the time from open to close, less the work, for each call: it also has the last write-out.";

const FILE_PAUSE: &str = "\
Back to back, the buffered figures depend on a deliberate pause: ranks that take the pointer from each
other every 0.4 µs or less pause for 10 µs in turn, so that one runs alone.";

const LOCK_PAUSE: &str = "\
Our figures depend on a shortcut: on one node, a rank that finds a lock taken keeps trying for 2 µs before
it queues.";

/// One round of a case.
struct Sample {
    whole: Outcome,
    /// Back to back, the clock would slow the calls down, so percentiles come from a second pass.
    clocked: Option<Outcome>,
}

impl Sample {
    fn take(work: Duration, pass: impl Fn(Between) -> Outcome) -> Self {
        let clocked = work.is_zero().then(|| pass(Between::Work(work)));
        let between = if work.is_zero() { Between::Nothing } else { Between::Work(work) };
        Self { whole: pass(between), clocked }
    }
}

pub fn tables(series: &Series<'_>) -> Result<()> {
    files(series);
    locks(series)
}

fn files(series: &Series<'_>) {
    start_table(series, &format!("{CAPTION}\n{FILE_PAUSE}"), "stock");
    for call in [Call::WriteShared, Call::ReadShared] {
        for work in WORK_NS.map(Duration::from_nanos) {
            let row = Row { call, between: Between::Work(work), ..Row::HEADLINE };
            let passes = series.passes(row, &["stock"], &["auto", "queue-lock", "buffered"]);
            let all = series.rounds(&passes, |&pass| {
                let run = |between| series.pass(Pass { row: Row { between, ..row }, ..pass });
                Sample::take(work, run)
            });
            for (pass, own) in passes.iter().zip(&all) {
                line(series, &pass.to_string(), work, own, &all[0]);
            }
        }
    }
}

fn locks(series: &Series<'_>) -> Result<()> {
    let Series { job, settings, .. } = series;
    let counter = Counter::new(job, &settings.folder)?;
    let mut peers = locks::peers(&counter)?;
    peers.extend(peers.contains(&Lock::Window { shared: false }).then_some(Lock::WindowReader));
    let caption = format!(
        "A lock and unlock around one increment, or for readers one load. A turn's own work does not count,\n\
         but waiting for another's does. The peer is the fastest `MPI_Win_lock` that would do, with a get and a\n\
         flush; or `fcntl`, which crosses no network, if the library has no window across hosts.\n\
         {CAPTION}\n{LOCK_PAUSE}"
    );
    start_table(series, &caption, "the peer");
    let names = |locks: &[Lock]| locks.iter().map(|lock| lock.name()).collect::<Vec<_>>();
    let ours = locks::OURS;
    for spans in WORK_NS.map(|between| [0, between]).into_iter().chain(TURNS_NS) {
        let [inside, work] = spans.map(Duration::from_nanos);
        let row = format!("lock/inside-{}us{}", micros(inside), Between::Work(work));
        let chosen = series.select(&row, &names(&peers), &names(&ours));
        let pass = |lock: Lock, between, rounds| {
            job.or_abort(lock.pass(job, &settings.folder.dir, &counter, (inside, between), rounds))
        };
        let calibrate = |&lock: &Lock| {
            let time = |rounds| pass(lock, Between::Work(work), rounds).time;
            // The times of the calls stand in for a file, and bound a pass in the same way.
            (lock, settings.length.calibrate(job, lock.name(), size_of::<f64>(), time))
        };
        let locks = peers.iter().chain(&ours).filter(|lock| chosen.contains(&lock.name()));
        let cases: Vec<_> = locks.map(calibrate).collect();
        let all = series.rounds(&cases, |&(lock, rounds)| {
            Sample::take(work, |between| pass(lock, between, rounds))
        });
        let adds = |&at: &usize| typical(&all[at], |it| it.whole.calls.mean);
        for ((lock, _), own) in cases.iter().zip(&all) {
            let serves = |&at: &usize| match cases[at].0 {
                Lock::WindowReader => lock.reads(),
                other => matches!(other, Lock::Window { .. }),
            };
            let peer = (0..cases.len()).filter(serves).min_by(|a, b| adds(a).total_cmp(&adds(b)));
            let case = format!("{row}/{}", lock.name());
            line(series, &case, inside + work, own, &all[peer.unwrap_or(0)]);
        }
    }
    Ok(())
}

fn start_table(series: &Series<'_>, caption: &str, peer: &str) {
    let share = format!("Share of {peer}'s");
    let columns =
        ["Adds", &share, "Median", "99th percentile", "Interrupted", "All told", "Result"];
    series.table(caption, &columns);
}

fn line(series: &Series<'_>, case: &str, work: Duration, own: &[Sample], peer: &[Sample]) {
    let cell = |figure: &dyn Fn(&Sample) -> f64| three_digits(typical(own, figure));
    let clocked = |it: &Sample| it.clocked.as_ref().unwrap_or(&it.whole).calls;
    let share = ratio(own, peer, |it| it.whole.calls.mean);
    let cells = [
        cell(&|it| it.whole.calls.mean),
        if share < 0.5 { format!("1/{:.1}", share.recip()) } else { format!("{share:.2}") },
        cell(&|it| clocked(it).median),
        cell(&|it| clocked(it).p99),
        cell(&|it| it.whole.calls.interrupted),
        cell(&|it| it.whole.all_told(work)),
        verdict(own.iter().flat_map(|it| it.clocked.iter().chain([&it.whole]))),
    ];
    series.line(case, &cells);
}
