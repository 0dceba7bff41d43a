//! What differs across hosts, from C.

use sharedfp_testkit::across_hosts;

use crate::c_support::{assert_path, attempt, run, run_served};
use crate::support::{Job, MODES, library_is};

#[test]
fn with_no_thread_to_spare_only_one_host_is_served() {
    let job = Job::on_any_hosts(2).variable("SHAREDFP_THREAD_MULTIPLE", "0");
    let report = run(job, "pointer", &["busy_home"]);
    if across_hosts() {
        report.assert_stock("busy", 2, "wait while rank 0 computes");
        assert_eq!(report.output.matches("can lose data between hosts").count(), 1);
    } else {
        report.assert_served("busy", &[0, 1]);
    }
    assert_eq!(report.read("busy"), [b'b'; 10]);
}

#[test]
fn with_no_variable_a_busy_home_and_ordered_calls_are_served() {
    let report = run_served(Job::on_any_hosts(2), "pointer", &["busy_home", "every_transfer"]);
    // Across hosts a timed trial chooses the transport, and the thread answers for either.
    let who = if across_hosts() {
        "a progress thread on rank 0 answers"
    } else {
        "nobody waits for rank 0"
    };
    assert_path(&report, "busy", "fetch-and-add over ");
    assert!(report.stats_of("busy").iter().all(|it| it.detail.contains(who)), "{}", report.output);
    assert_eq!(report.read("busy"), [b'b'; 10]);
    assert_eq!(report.read("every_transfer"), b"ssssiiiiaabbaabb");
}

#[test]
fn the_program_sees_the_thread_level_that_it_asked_for() {
    let report = run_served(Job::on_any_hosts(2), "setup", &["thread_level", "appends"]);
    assert_eq!(report.read("log"), b"\0\x01\x02abab");
}

#[test]
fn a_file_can_be_deleted_and_made_again() {
    assert_eq!(run_served(Job::on_any_hosts(2), "setup", &["made_again"]).read("again"), b"ab");
}

#[test]
fn files_are_served_to_a_hook_in_mpi_finalize() {
    for mode in [MODES[0], MODES[3]] {
        let report = run_served(Job::on_any_hosts(2).mode(mode), "setup", &["hook_closes"]);
        assert_eq!(report.read("late"), b"ab".repeat(100));
        assert_eq!(report.read("forgotten"), b"aabb");
    }
}

#[test]
fn windows_that_need_a_low_thread_level_work_or_are_explained() {
    if library_is("Open MPI v4") {
        let job = || Job::on_any_hosts(2).variable("OMPI_MCA_osc", "sm,pt2pt");
        let report = run(job(), "setup", &["windows", "appends"]);
        assert_eq!(report.output.contains("--mca osc ^pt2pt"), across_hosts(), "{}", report.output);
        assert_eq!(report.read("log"), b"\0\x01\x02abab");
        let report =
            attempt(job().variable("SHAREDFP_THREAD_MULTIPLE", "1"), "setup", &["windows"]);
        assert!(report.output.contains("`osc pt2pt` makes no window"), "{}", report.output);
    }
}
