//! The shared-pointer calls, from C.

use crate::c_support::{assert_path, filled, run, run_served};
use crate::support::{Job, MODES, Report, library_is};

/// Runs `test` with each strategy, and gives it the path that calls should take.
fn with_each_strategy(ranks: usize, test: impl Fn(Job, &str)) {
    for (strategy, mechanism) in [("auto", "fetch-and-add"), ("queue-lock", "queue lock")] {
        let job = Job::ranks(ranks).variable("SHAREDFP_STRATEGY", strategy);
        test(job, &format!("{mechanism} over shared memory"));
    }
}

#[test]
fn ordered_calls_and_two_groups_on_four_ranks() {
    // MPICH crawls when ranks outnumber the cores.
    let rounds = if library_is("MPICH") { "3" } else { "30" };
    let cases = ["unequal_and_empty", "ordered_past_the_end", "two_groups"];
    let report = run_served(Job::ranks(4).variable("ROUNDS", rounds), "pointer", &cases);
    report.assert_served("unequal", &[6; 4]);
    assert_eq!(report.read("unequal"), b"bbbbbdddaaaaaaaaaabc");
}

#[test]
fn every_call_moves_the_pointer_as_the_standard_says() {
    let cases = [
        "append",
        "slow_writer",
        "busy_home",
        "users_messages",
        "atomic_mode",
        "every_transfer",
        "large_counts",
        "on_self",
    ];
    // The program counts only its calls at the shared pointer.
    run(Job::ranks(2), "pointer", &cases);
    with_each_strategy(2, |job, path| {
        let report = run_served(job.mode(MODES[0]), "pointer", &cases);
        assert_path(&report, "busy", path);
        report.assert_served("busy", &[0, 1]);
        assert_eq!(report.read("busy"), [b'b'; 10]);
        let appended = [&filled(100, &[(0, b"ab")])[..], &[b'a'; 10], &[b'b'; 10], &[0]];
        assert_eq!(report.read("append"), appended.concat());
        assert_eq!(report.read("slow"), [&[0; 50][..], b"b"].concat());
        assert_eq!(report.read("messages"), [&[b'-'; 100][..], b"abab"].concat());
        assert_eq!(report.read("atomic"), b"aabbaabb");
        assert_eq!(report.read("every_transfer"), b"ssssiiiiaabbaabb");
        if library_is("MPICH") {
            assert_eq!(report.read("large_counts"), b"ssssiiiiaabbaabb");
        }
        assert_eq!([report.read("self0"), report.read("self1")], [b"aaaaa", b"bbbbb"]);
    });
}

#[test]
fn one_rank_needs_no_launcher() {
    let report = run_served(Job::alone(), "pointer", &["every_transfer", "on_self"]);
    report.assert_served("every_transfer", &[12]);
    assert_eq!(report.read("every_transfer"), b"ssiiaaaa");
}

#[test]
fn views_count_etypes_and_reads_stop_at_the_end() {
    let cases = [
        "etypes",
        "end_under_views",
        "end_of_file",
        "moving_end",
        "sequential",
        "external32",
        "external32_longs",
        "huge_tiles",
        "from_the_bottom",
    ];
    // The program counts only its calls at the shared pointer.
    let reports = [
        run_served(Job::ranks(2).mode(MODES[0]), "views", &cases),
        run(Job::ranks(2), "views", &cases),
    ];
    for report in reports {
        let writes: [(_, &[u8]); 3] = [(4, b"aaaabbbb"), (16, b"bbbbaaaa"), (28, b"aaaa")];
        assert_eq!(report.read("etypes"), filled(40, &writes));
        assert_eq!(report.read("sequential"), b"aaabbbaaaa\0\0bbbb\0\0ab");
        assert_eq!(report.read("external32"), [1, 2, 3, 4].map(i32::to_be_bytes).concat());
    }
}

#[test]
fn misuse_reaches_the_handler_and_changes_nothing() {
    let cases = [
        "seeks",
        "overflow",
        "wrong_mode",
        "arguments",
        "uncommitted",
        "split_calls",
        "null_handle",
    ];
    with_each_strategy(2, |job, path| {
        let report = run_served(job, "misuse", &cases);
        assert_path(&report, "overflow", path);
        for file in ["seeks", "overflow", "mode", "arguments"] {
            assert_eq!(report.read(file), filled(10, &[]), "{file}");
        }
        assert_eq!(report.read("split"), b"aabb");
    });
}

#[test]
fn offsets_and_lengths_pass_2_gib() {
    let cases = ["large_reads", "far_offset", "large_write"];
    run_served(Job::ranks(2), "large", &cases).assert_served("far", &[6, 6]);
}

/// Each of the 8 threads' records is there once, whole, and in its order.
fn assert_records(report: &Report) {
    report.assert_served("records", &[4000, 4000]);
    let mut next = [[0; 4]; 2];
    for record in String::from_utf8(report.read("records")).unwrap().lines() {
        let fields: Vec<usize> = record.split(' ').map(|field| field.parse().unwrap()).collect();
        let [rank, thread, number] = fields[..] else { panic!("{record:?}") };
        assert_eq!(number, next[rank][thread]);
        next[rank][thread] += 1;
    }
    assert_eq!(next, [[1000; 4]; 2]);
}

#[test]
fn threads_write_and_open_at_once() {
    with_each_strategy(2, |job, path| {
        let report = run_served(job, "threads", &["records", "opposite_orders", "on_self"]);
        assert_path(&report, "records", path);
        assert_records(&report);
        assert_eq!([report.read("first"), report.read("second")], [&b"ab"[..], b"aabb"]);
        for thread in 0..3 {
            assert_eq!(report.read(format!("self-0-{thread}")), b"aaaaa");
            assert_eq!(report.read(format!("self-1-{thread}")), b"bbbbb");
        }
    });
}

#[test]
fn threads_take_their_own_turns_after_a_plain_init() {
    let job = Job::ranks(2).variable("PLAIN_INIT", "1");
    assert_records(&run_served(job, "threads", &["records"]));
}

#[test]
fn a_bad_variable_leaves_files_to_the_stock_pointer() {
    let job = Job::ranks(2).variable("SHAREDFP_STRATEGY", "fastest");
    let report = run(job, "pointer", &["busy_home"]);
    report.assert_stock("busy", 2, "SHAREDFP_STRATEGY");
    assert_eq!(report.read("busy"), [b'b'; 10]);
}
