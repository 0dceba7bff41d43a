//! Opening and closing from C, and what a file leaves behind.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::c_support::{attempt, run, run_served};
use crate::support::Job;

#[test]
fn files_need_no_locks_no_neighbours_and_no_closing() {
    let cases = [
        "closed_in_finalize",
        "never_closed",
        "odd_names",
        "delete_after_chdir",
        "side_files",
        "leaks",
        "read_only_folder",
        "no_file_locks",
    ];
    let report = run_served(Job::ranks(2).variable("ROUNDS", "100"), "lifecycle", &cases);
    report.assert_served("finalize", &[2, 2]);
    assert_eq!(report.read("finalize"), b"abab");
    for name in [&b"unclosed"[..], b"with two spaces", b"not-utf8-\xff", b"reopened"] {
        assert_eq!(report.read(OsStr::from_bytes(name)), b"ab");
    }
    assert_eq!(report.read("alone/data"), b"--ab");
    assert_eq!(report.read("unlocked"), [&[b'-'; 200][..], b"ab"].concat());
}

#[test]
fn names_may_be_short_or_long() {
    let cases = ["short_name", "long_name", "long_path"];
    let report = run_served(Job::ranks(2), "lifecycle", &cases);
    let path = format!("{}/", "p".repeat(99)).repeat(9) + &"p".repeat(100);
    for name in ["a", &"n".repeat(255), &path] {
        assert_eq!(report.read(name), b"ab");
    }
}

#[test]
fn an_abort_leaves_only_the_data() {
    let report = attempt(Job::ranks(2), "lifecycle", &["aborts"]);
    assert!(!report.success && !report.output.contains("FAILED"), "{}", report.output);
    assert_eq!(report.read("data"), b"ab");
    assert_eq!(fs::read_dir(&report.dir).unwrap().count(), 1);
}

#[test]
fn a_failed_opening_fails_on_all_ranks_and_spoils_nothing() {
    let report = run_served(Job::ranks(2), "lifecycle", &["failed_opening"]);
    assert_eq!(report.read("afterwards"), b"ab");
}

#[test]
fn hundreds_of_files_and_thousands_of_openings() {
    // More than MPICH has communicators.
    let job = Job::ranks(1).variable("ROUNDS", "2500");
    let report = run(job, "lifecycle", &["leaks", "many_files", "device"]);
    report.assert_stock("/dev/zero", 1, "not a regular file");
    report.assert_served("reopened", &[1; 2500]);
    for number in 0..600 {
        let name = format!("many-{number}");
        if number < 256 {
            report.assert_served(&name, &[1]);
        } else {
            report.assert_stock(&name, 1, "256 open files");
        }
        assert_eq!(report.read(name), b"a");
    }
    report.assert_served("room-again", &[1]);
}

/// Debian's MPICH cannot spawn at all.
#[cfg(open_mpi)]
#[test]
fn a_file_that_is_shared_with_a_spawned_process_is_left_alone() {
    // The two jobs meet over TCP, and the machine may have no other network.
    let job = || Job::ranks(1).variable("OMPI_MCA_btl_tcp_if_include", "lo");
    let report = run(job().variable("SHAREDFP_CLIENT_CACHES", "on"), "spawn", &["refused"]);
    assert_eq!(report.read("family"), b"c");
    let report = run(job(), "spawn", &[]);
    report.assert_stock("family", 1, "another job");
    assert_eq!(report.read("family"), b"pc");
}
