//! An mpi4py program. Python starts slowly, so one job has all the cases.

use sharedfp_testkit::across_hosts;

use crate::mpi4py;
use crate::support::{Job, PROGRAMS, Report};

// As in `calls.py`.
const CALLS: u64 = 22;
const THREADS: usize = 3;
const LINES: usize = 40;

/// Three give unequal sizes beside an empty one, which the log handler does not need.
fn ranks() -> usize {
    if across_hosts() { 2 } else { 3 }
}

#[test]
fn a_log_handler_on_any_hosts_and_the_rest_on_one() {
    let script = format!("{PROGRAMS}/calls.py");
    let cases: &[_] = if across_hosts() { &["log"] } else { &["log", "calls", "threads"] };
    // Run as a module, mpi4py ends the job when one rank raises an exception.
    let arguments = [&["-m", "mpi4py", &script], cases].concat();
    let report = mpi4py::importable(Job::on_any_hosts(ranks())).run(mpi4py::python(), &arguments);
    check_log(&report);
    if !across_hosts() {
        check_every_call(&report);
        check_threads(&report);
    }
}

fn check_every_call(report: &Report) {
    report.assert_served("calls", &vec![CALLS; ranks()]);
    let round = |first: u8| (first..).zip(0..ranks()).flat_map(|(byte, rank)| vec![byte; rank]);
    let ordered: String = b"aA0".iter().copied().flat_map(round).map(char::from).collect();
    let text = text(report, "calls");
    assert_eq!(text[..ordered.len()], ordered);

    let mut shared: Vec<_> = text[ordered.len()..].split_inclusive('\n').collect();
    shared.sort_unstable();
    let lines = |kind| (0..ranks()).map(move |rank| format!("{kind}{rank}\n"));
    assert_eq!(shared, "ins".chars().flat_map(lines).collect::<Vec<_>>());
}

fn check_threads(report: &Report) {
    report.assert_served("threads", &vec![(THREADS * LINES) as u64; ranks()]);
    let text = text(report, "threads");
    assert_lines(&text.split_inclusive('\n').collect::<Vec<_>>(), 0..THREADS);
}

fn check_log(report: &Report) {
    report.assert_served("log", &vec![LINES as u64; 2 * ranks()]);
    let text = text(report, "log");
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let (first_opening, second_opening) = lines.split_at(lines.len() / 2);
    assert_lines(first_opening, 0..1);
    assert_lines(second_opening, 1..2);
}

/// These are the lines of these writers on every rank, each writer's whole and in order.
fn assert_lines(lines: &[&str], writers: std::ops::Range<usize>) {
    assert_eq!(lines.len(), ranks() * writers.len() * LINES);
    for (rank, writer) in writers.flat_map(|writer| (0..ranks()).map(move |rank| (rank, writer))) {
        let name = format!("{rank}.{writer} ");
        let found: Vec<_> = lines.iter().copied().filter(|line| line.starts_with(&name)).collect();
        let line = |number| format!("{name}{number} {}\n", "x".repeat(number));
        assert_eq!(found, (0..LINES).map(line).collect::<Vec<_>>());
    }
}

fn text(report: &Report, file: &str) -> String {
    String::from_utf8(report.read(file)).unwrap()
}
