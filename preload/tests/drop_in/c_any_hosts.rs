//! What differs across hosts, from C.

use sharedfp_testkit::across_hosts;

use crate::c_support::{assert_path, run, run_served};
use crate::support::Job;

#[test]
fn with_no_thread_to_spare_only_one_host_is_served() {
    let job = Job::on_any_hosts(2).variable("SHAREDFP_THREAD_MULTIPLE", "0");
    let report = run(job, "pointer", &["busy_home"]);
    if across_hosts() {
        report.assert_stock("busy", 2, "wait while rank 0 computes");
    } else {
        report.assert_served("busy", &[0, 1]);
    }
    assert_eq!(report.read("busy"), [b'b'; 10]);
}

#[test]
fn with_a_thread_a_busy_home_and_ordered_calls_are_served() {
    let report = run_served(Job::on_any_hosts(2), "pointer", &["busy_home", "every_transfer"]);
    // Across hosts a timed trial chooses the transport, and the thread answers for either.
    let who = if across_hosts() {
        "a progress thread on rank 0 answers"
    } else {
        "nobody waits for rank 0"
    };
    assert_path(&report, "busy", "fetch-and-add over ");
    assert!(report.stats_of("busy").iter().all(|it| it.detail.ends_with(who)), "{}", report.output);
    assert_eq!(report.read("busy"), [b'b'; 10]);
    assert_eq!(report.read("every_transfer"), b"ssssiiiiaabbaabb");
}
