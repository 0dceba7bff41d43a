//! What the stock libraries or simple stand-ins get wrong, from C.

use crate::c_support::{run, run_served};
use crate::support::{Job, MODES, library_is};

#[test]
fn views_show_the_bytes_that_the_standard_says() {
    for mode in MODES {
        let cases = ["overlapping_view", "lower_bound", "indexed_subarrays", "short_extent"];
        run_served(Job::ranks(2).mode(mode), "traps", &cases);
    }
}

#[test]
fn requests_sizes_prefixes_and_large_forms_are_right() {
    for mode in [MODES[0], MODES[3]] {
        let cases =
            ["large_form_appends", "polled_external32", "shrunk_elsewhere", "prefixed_and_deleted"];
        let report = run_served(Job::ranks(2).mode(mode), "traps", &cases);
        assert_eq!(report.read("appended"), b"\0\x01\x02--");
        assert_eq!(report.read("polled"), [1, 2, 3, 4, 1, 2, 3, 4]);
    }
}

#[cfg(not(open_mpi))]
#[test]
fn a_name_with_a_drivers_prefix_is_served() {
    assert_eq!(run_served(Job::ranks(2), "traps", &["driver_of_nfs"]).read("driven"), b"ab");
}

#[test]
fn a_long_has_four_bytes_in_external32() {
    let report = run_served(Job::ranks(2), "traps", &["longs_in_external32"]);
    assert_eq!(report.read("longs"), [0, -2, 1, -2].map(i32::to_be_bytes).concat());
}

#[test]
fn callbacks_open_files_and_sequential_mode_has_no_offsets() {
    for mode in [MODES[0], MODES[3]] {
        let cases = ["delete_callback", "copy_callback", "sequential_has_no_offsets"];
        let report = run(Job::ranks(2).mode(mode), "traps", &cases);
        assert_eq!(["copied0", "late0"].map(|name| report.read(name)), [b"aa"; 2]);
        assert_eq!(["copied1", "late1"].map(|name| report.read(name)), [b"bb"; 2]);
        report.assert_served("outer", &[1; 3]);
        assert_eq!(report.read("stream"), b"");
    }
}

#[test]
fn the_first_file_may_be_opened_in_mpi_finalize() {
    assert_eq!(run(Job::ranks(1), "traps", &["delete_callback"]).read("late0"), b"aa");
}

#[test]
fn collective_reads_count_and_fail_on_all_ranks() {
    run_served(
        Job::ranks(2).mode(MODES[2]),
        "traps",
        &["short_collective_reads", "one_read_fails"],
    );
}

#[test]
fn a_sessions_file_outlasts_mpi_finalize() {
    if !library_is("Open MPI v4") {
        for mode in [MODES[0], MODES[3]] {
            let report = run(Job::ranks(2).mode(mode), "session", &[]);
            assert_eq!(report.read("session"), b"\0aabbccdd");
        }
    }
}
