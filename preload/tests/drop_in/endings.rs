//! Buffered lines in a job that ends with its file open, from C and Fortran.

use sharedfp_testkit::across_hosts;

use crate::c_support::{attempt, run};
use crate::support::{Job, MODES, Report, compile};

/// How many lines of a, of b and of a dash the job left, and nothing else.
fn count_lines(report: &Report) -> [usize; 3] {
    let bytes = report.read("lines");
    let counts =
        [b"a\n", b"b\n", b"-\n"].map(|it| bytes.chunks(2).filter(|line| line == it).count());
    assert_eq!(2 * counts.iter().sum::<usize>(), bytes.len(), "{}", report.output);
    counts
}

#[test]
fn an_abort_or_an_exit_writes_out_on_any_hosts() {
    for case in ["aborts", "exits", "all_exit"] {
        let report = attempt(Job::on_any_hosts(2).mode(MODES[3]), "endings", &[case]);
        assert!(!report.success && !report.output.contains("FAILED"), "{}", report.output);
        assert_eq!(count_lines(&report), [1000, 1000, 0], "{case}\n{}", report.output);
    }
}

#[test]
fn an_abort_gives_up_on_a_stopped_rank_on_any_hosts() {
    let job = Job::on_any_hosts(2).mode(MODES[1]);
    let report = attempt(job, "endings", &["aborts_beside_a_stopped_rank"]);
    assert!(!report.success);
    if across_hosts() {
        assert!(report.output.contains("could be written out in time"), "{}", report.output);
    } else {
        assert_eq!(count_lines(&report), [0, 0, 2]);
    }
}

#[test]
fn a_forked_child_writes_nothing() {
    let report = run(Job::ranks(2).mode(MODES[1]), "endings", &["child_exits"]);
    assert_eq!(count_lines(&report), [1000, 1000, 2]);
}

#[test]
fn fortran_writes_out_too() {
    for (name, flags) in [("endings", &[][..]), ("endings_f08", &["-DUSE_MPI_F08"])] {
        let program = compile(name, "mpifort", "endings.F90", flags);
        for arguments in [&[][..], &["abort"]] {
            let report = Job::ranks(1).mode(MODES[1]).run_to_any_end(&program, arguments);
            assert!(!report.success);
            assert_eq!(count_lines(&report), [1000, 0, 0], "{name} {arguments:?}");
        }
    }
}
