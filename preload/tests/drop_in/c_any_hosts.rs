//! What differs across hosts, from C.

use std::fs;

use sharedfp_testkit::{across_hosts, cluster};

use crate::c_all::assert_records;
use crate::c_support::{assert_path, attempt, run, run_served};
use crate::support::{Job, MODES, library_is};

#[test]
fn with_no_thread_to_spare_every_record_is_kept() {
    for mode in [MODES[0], MODES[3]] {
        let job = Job::on_any_hosts(2).mode(mode).variable("SHAREDFP_THREAD_MULTIPLE", "0");
        let report = run_served(job, "all", &["records"]);
        assert_records(&report);
        let path = match across_hosts() {
            false => "shared memory",
            // Debian's makes no window over TCP.
            true if library_is("Open MPI v4") => "a locked side file",
            true => "MPI RMA",
        };
        assert_path(&report, "records", &format!("fetch-and-add over {path}"));
        assert_eq!(fs::read_dir(report.path("")).unwrap().count(), 1);
    }
}

#[test]
fn the_librarys_pointer_is_refused_where_it_can_lose_records() {
    let mut job = Job::on_any_hosts(2).variable("SHAREDFP_SERVE", "everything");
    if !cluster::is_running() {
        job = job.variable("SHAREDFP_CLIENT_CACHES", "on");
    }
    let report = run(job, "setup", &[if across_hosts() { "refused" } else { "allowed" }]);
    report.assert_stock("left", 2, "one of: pointer, all");
    assert_eq!(report.read("left"), if across_hosts() { &b"ab"[..] } else { b"abab--" });
    let told = report.output.lines().filter(|line| line.contains("can lose records"));
    let causes = told.map(|line| line.contains("SHAREDFP_SERVE"));
    assert!(causes.eq([true].repeat(2 * usize::from(across_hosts()))), "{}", report.output);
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
        let report = run_served(job(), "setup", &["windows", "appends"]);
        assert_eq!(report.output.contains("MPI RMA"), across_hosts(), "{}", report.output);
        assert_eq!(report.read("log"), b"\0\x01\x02abab");
        let report =
            attempt(job().variable("SHAREDFP_THREAD_MULTIPLE", "1"), "setup", &["windows"]);
        assert!(report.output.contains("`osc pt2pt` makes no window"), "{}", report.output);
    }
}
