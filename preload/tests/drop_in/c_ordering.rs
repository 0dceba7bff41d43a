//! What programs get right from the stock libraries with no sync, or with two openings, from C.

use crate::c_support::run;
use crate::support::{Job, MODES, Report};

/// Runs a case of `ordering.c` with no drop-in and in each mode, and checks the files that it leaves.
fn check(job: fn() -> Job, case: &str, files: &[(&str, &str)]) {
    assert_files(&run(job().variable("LD_PRELOAD", ""), "ordering", &[case]), files);
    for mode in MODES {
        println!("{mode:?}");
        assert_files(&run(job().mode(mode), "ordering", &[case]), files);
    }
}

fn assert_files(report: &Report, files: &[(&str, &str)]) {
    assert!(report.stats.iter().all(|it| it.calls.is_some()), "{}", report.output);
    for (name, expected) in files {
        assert_eq!(String::from_utf8_lossy(&report.read(name)), *expected, "{name}");
    }
}

fn with_one_cache() -> Job {
    Job::on_any_hosts(2).on_a_local_disk()
}

#[test]
fn a_barrier_orders_writes_on_any_hosts() {
    check(with_one_cache, "overwritten", &[("overwritten", "2222")]);
}

#[test]
fn a_barrier_orders_calls_after_a_shared_write_on_any_hosts() {
    check(with_one_cache, "after_a_shared_write", &[("after", "abcdeXgh")]);
}

#[test]
fn a_barrier_orders_a_write_before_a_shared_read() {
    check(|| Job::ranks(2), "before_a_shared_read", &[]);
}

#[test]
fn a_second_opening_sees_the_firsts_writes() {
    check(|| Job::ranks(1), "opened_twice", &[("twice", "2"), ("twice-shared", "2")]);
}

#[test]
fn a_second_opening_sees_other_ranks_writes_on_any_hosts() {
    check(with_one_cache, "opened_again_by_one_rank", &[("again", "aXcdEF")]);
}

#[test]
fn a_reader_sees_the_writes_of_a_second_opening() {
    check(|| Job::ranks(2), "read_beside_a_writer", &[]);
}

#[test]
fn a_process_reads_its_own_writes_on_any_hosts() {
    let job = Job::on_any_hosts(2).mode(MODES[1]);
    assert_files(&run(job, "ordering", &["own_writes_by_another_opening"]), &[("own", "abababab")]);
}

#[test]
fn after_a_sync_the_library_sees_our_writes_on_any_hosts() {
    let report = run(Job::on_any_hosts(2), "ordering", &["seen_after_sync"]);
    assert_files(&report, &["both-ways", "write-only", "each-alone"].map(|it| (it, "abababab")));
}

#[test]
fn a_shared_write_passes_the_librarys_request_on_any_hosts() {
    // Open MPI then locks as it does on NFS.
    let job = || Job::on_any_hosts(2).variable("OMPI_MCA_fs_ufs_lock_algorithm", "2");
    for job in [job(), job().variable("SHAREDFP_FILE_LOCKS", "on")] {
        let report = run(job, "ordering", &["shared_write_during_a_request"]);
        assert_files(&report, &[("request", "ssab")]);
    }
}
