//! Runs the C programs, which are lists of cases that count their own calls.

use crate::support::{Job, Report, compile};

/// Runs these cases of `program`, whatever comes of it.
pub fn attempt(job: Job, program: &str, cases: &[&str]) -> Report {
    let flags = ["-Wall", "-Wextra", "-pthread", "-ldl", "-rdynamic"];
    let program = compile(&format!("c_{program}"), "mpicc", &format!("{program}.c"), &flags);
    job.run_to_any_end(program, cases)
}

/// Passes if the cases do.
#[track_caller]
pub fn run(job: Job, program: &str, cases: &[&str]) -> Report {
    let report = attempt(job, program, cases);
    assert!(report.success, "{}", report.output);
    report
}

/// Passes if the cases do, and the drop-in served every call.
#[track_caller]
pub fn run_served(job: Job, program: &str, cases: &[&str]) -> Report {
    let report = run(job, program, cases);
    assert_all_served(&report);
    report
}

/// For each closing, the drop-in counted exactly the calls that the program did.
#[track_caller]
fn assert_all_served(report: &Report) {
    let lines = report.output.lines().filter_map(|line| Some(line.split_once("made ")?.1));
    let mut made: Vec<_> = lines.collect();
    let mut served: Vec<_> = (report.stats.iter())
        .filter_map(|stat| Some(format!("{} {} {}", stat.calls?, stat.rank, stat.file)))
        .collect();
    made.sort_unstable();
    served.sort_unstable();
    assert!(!made.is_empty() && made == served, "{}", report.output);
}

/// Every closing of `file` names this path.
#[track_caller]
pub fn assert_path(report: &Report, file: &str, path: &str) {
    let stats = report.stats_of(file);
    let is_right = stats.iter().all(|stat| stat.detail.starts_with(path));
    assert!(!stats.is_empty() && is_right, "not {path:?}: {stats:?}");
}

/// What `open_filled` puts in a file, with these bytes written over it.
pub fn filled(size: u8, writes: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes: Vec<_> = (0..size).collect();
    for &(offset, written) in writes {
        bytes[offset..][..written.len()].copy_from_slice(written);
    }
    bytes
}
