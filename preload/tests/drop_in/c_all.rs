//! The calls that have offsets, and datatypes, from C.

use crate::c_support::{filled, run, run_served};
use crate::support::{Job, MODES, Report, compile, library};

fn ints(count: i32, bytes: fn(i32) -> [u8; 4]) -> Vec<u8> {
    (0..count).flat_map(bytes).collect()
}

fn with_all(ranks: usize) -> impl Iterator<Item = Job> {
    MODES[2..].iter().map(move |&mode| Job::on_any_hosts(ranks).mode(mode))
}

#[test]
fn every_form_moves_its_bytes_on_any_hosts() {
    for job in with_all(2) {
        let cases = [
            "every_form",
            "questions",
            "nonblocking_waits_for_nobody",
            "many_steps",
            "unequal_steps",
            "small_rows",
        ];
        let report = run_served(job, "all", &cases);
        assert_eq!(report.read("native"), ints(40, i32::to_ne_bytes));
        assert_eq!(report.read("external32"), ints(40, i32::to_be_bytes));
        assert_eq!(report.read("questions"), filled(7, &[]));
        assert_eq!(report.read("unwaited"), b"abab");
        assert!(report.read("unequal") == ints(3 << 20, i32::to_ne_bytes));
        assert!(report.read("rows") == ints(200_000, i32::to_ne_bytes));
    }
}

/// Each rank's records are there once, whole, and in their order.
pub fn assert_records(report: &Report) {
    let mut next = [0; 2];
    for record in report.read("records").chunks(8) {
        let [rank, count]: [u32; 2] = sharedfp::bytemuck::pod_read_unaligned(record);
        assert_eq!(count, next[rank as usize]);
        next[rank as usize] += 1;
    }
    assert_eq!(next, [500; 2]);
}

#[test]
fn our_calls_and_the_librarys_agree_on_any_hosts() {
    for mode in MODES {
        let cases = ["mixed_with_the_pointer", "foreign_view", "different_views", "records"];
        let report = run(Job::on_any_hosts(2).mode(mode), "all", &cases);
        assert_eq!(report.read("mixed"), b"abcdaabb");
        let foreign = report.read("foreign");
        assert_eq!([&foreign[..4], &foreign[20..]], [b"aabb"; 2]);
        assert!(
            report.stats_of("foreign")[0].detail.ends_with("the library moved the data of a view")
        );
        assert_eq!(report.read("different"), b"a\0a\0\0b");
        report.assert_served("records", &[500; 2]);
        assert_records(&report);
    }
}

#[test]
fn the_librarys_requests_outlast_our_thread_on_any_hosts() {
    let report = run(Job::on_any_hosts(2).mode(MODES[0]), "all", &["requests_beside_the_thread"]);
    assert!(report.read("requests") == ints(60_000, i32::to_ne_bytes));
    assert_eq!(report.read("log").len(), 6000 * size_of::<i32>());
}

#[test]
fn misuse_is_refused_on_all_ranks_and_changes_nothing() {
    let report = run(Job::ranks(2).mode(MODES[2]), "all", &["refusals"]);
    assert_eq!(report.read("refusals"), filled(10, &[]));
}

#[test]
fn hints_choose_the_mode_and_the_aggregators() {
    let report = run_served(Job::ranks(2), "all", &["hints"]);
    assert_eq!(report.read("hints"), ints(2 << 16, i32::to_ne_bytes));
}

#[test]
fn a_mistyped_mode_is_named_once_and_leaves_files_to_the_library() {
    let report = run(Job::ranks(2).variable("SHAREDFP_SERVE", "everything"), "setup", &["appends"]);
    report.assert_stock("log", 4, "one of: pointer, all");
    assert_eq!(report.output.matches("leaving files to the library").count(), 1);
    assert_eq!(report.read("log"), b"\0\x01\x02abab");
}

#[test]
fn random_datatypes_move_the_bytes_that_the_library_packs() {
    let job = Job::alone().mode(MODES[2]).variable("ROUNDS", "1500");
    let report = run_served(job, "types", &["in_memory", "as_views"]);
    assert!(!report.output.contains("the library moved"), "{}", report.output);
}

#[test]
fn only_the_library_touches_what_may_be_device_memory() {
    let driver = compile("libcuda.so.1", "mpicc", "device.c", &["-shared", "-fPIC", "-ldl"]);
    let both = std::env::join_paths([library(), driver]).unwrap();
    let report =
        run_served(Job::ranks(2).variable("LD_PRELOAD", both), "setup", &["device_memory"]);
    assert_eq!(report.read("device"), b"aabbacac");
}
