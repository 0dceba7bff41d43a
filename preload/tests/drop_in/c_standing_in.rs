//! Files that the library does not open, from C and with default settings.

use sharedfp_testkit::{across_hosts, cluster, setting};

use crate::c_support::{run, run_served};
use crate::support::{Job, MODES};

#[test]
fn handles_hints_and_errors_are_as_the_librarys() {
    let report =
        run(Job::ranks(2), "standing_in", &["handles", "own_hints_in_a_view", "failed_openings"]);
    report.assert_served("hinted", &[1, 1]);
    assert_eq!(report.read("hinted"), b"ab");
}

#[test]
fn the_librarys_faults_are_gone_on_any_hosts() {
    let report =
        run_served(Job::on_any_hosts(4), "standing_in", &["opened_ten_times", "pairs_beside_ints"]);
    assert_eq!(report.read("again"), b"abcd");
    assert_eq!(report.read("pairs"), b"aaAAAAbbbb".repeat(100));
}

#[test]
fn a_sync_waits_for_the_other_ranks_but_not_for_ever_on_any_hosts() {
    let report = run_served(
        Job::on_any_hosts(2),
        "standing_in",
        &["a_sync_alone_orders_ranks", "one_rank_syncs"],
    );
    assert_eq!(report.read("synced"), b"xxx");
}

#[test]
fn a_small_collective_call_takes_one_round_on_any_hosts() {
    let report = run_served(Job::on_any_hosts(2), "standing_in", &["small_calls"]);
    assert_eq!(report.read("small"), [[b'a'; 10], [b'b'; 10]].concat().repeat(50));
}

#[test]
fn gaps_are_read_only_where_there_is_something_and_the_hints_allow_it() {
    let report = run(Job::ranks(2), "standing_in", &["gaps"]);
    let tile = [&[b'a'; 48][..], &[0; 8], &[b'b'; 48], &[0; 8]].concat();
    assert!(report.read("gaps") == tile.repeat(2000)[..2000 * tile.len() - 8]);
}

#[test]
fn a_view_that_needs_the_library_goes_to_the_file_that_was_opened() {
    let report = run(Job::ranks(2), "standing_in", &["renamed_before_a_foreign_view"]);
    assert_eq!(report.read("first"), b"");
    assert!(report.read("renamed").contains(&b'b'));
}

#[test]
fn no_handle_lags_behind_another_on_any_hosts() {
    for job in [Job::on_any_hosts(2), Job::on_any_hosts(2).mode(MODES[3])] {
        let report =
            run(job, "standing_in", &["own_write_by_another_handle", "sync_of_a_second_handle"]);
        assert_eq!([report.read("twice"), report.read("outside")], [&b"on"[..], b"4"]);
    }
}

#[test]
fn a_program_keeps_most_of_its_descriptors() {
    let report = run(Job::ranks(1), "standing_in", &["few_descriptors"]);
    report.assert_served("file0", &[1]);
    assert_eq!(report.read("file299"), b"x");
}

/// Ranks see each other's bytes with no sync: through the owners, or where there is one cache.
#[test]
fn barriers_and_messages_order_random_calls_on_any_hosts() {
    let seeds = setting("MODEL_SEEDS", if across_hosts() { 2 } else { 4 });
    for seed in 1..=seeds {
        let ranks = if seed % 4 == 3 { 4 } else { 2 };
        let buffered = Job::on_any_hosts(ranks).mode(MODES[3]);
        // A local disk gets owners only if it is said to need them.
        let buffered = if cluster::is_running() {
            buffered
        } else {
            buffered.variable("SHAREDFP_CLIENT_CACHES", "on")
        };
        let mut jobs = vec![(buffered, true)];
        jobs.extend(
            (seed <= 2 && !cluster::is_running())
                .then(|| (Job::on_any_hosts(ranks).mode(MODES[1 + seed]), false)),
        );
        for (job, has_owners) in jobs {
            println!("seed {seed}, with owners: {has_owners}");
            let job = job
                .variable("SEED", seed.to_string())
                .variable("STEPS", setting("MODEL_STEPS", 300).to_string());
            let report = run(job, "model", &["random_calls"]);
            assert_eq!(report.output.contains("gathered at the stripes' owners"), has_owners);
            assert!(report.read("data") == report.read("model"));
        }
    }
}

#[test]
fn the_report_counts_each_kind_of_call_and_advises_what_would_help() {
    let output = |job: Job| {
        run(job.variable("SHAREDFP_REPORT", "on"), "standing_in", &["many_small_writes"]).output
    };
    let report = output(Job::ranks(2));
    assert_eq!(report.matches("sharedfp: report on \"rows\": 2 openings, ").count(), 1, "{report}");
    for line in [
        "  independent writes: 1200 calls, 12000 bytes, typically 10 bytes each",
        "  collective reads: 2 calls, 16 bytes, typically 8 bytes each",
        "  shared-pointer writes: 1200 calls, 6000 bytes, typically 5 bytes each",
        "  advice: `--buffering node` (SHAREDFP_BUFFERING) would join the many small writes",
    ] {
        assert!(report.lines().any(|it| it == line), "{line}\n{report}");
    }
    assert!(!output(Job::ranks(2).mode(MODES[3])).contains("advice"));
    assert!(output(Job::ranks(2).mode(MODES[0])).contains("`--serve all`"));
}

#[test]
fn a_variable_that_is_not_ours_is_named_once() {
    let job =
        Job::ranks(2).variable("SHAREDFP_SERVER", "all").variable("SHAREDFP_GO_FAST_PLEASE", "1");
    let output = run_served(job, "standing_in", &["handles"]).output;
    assert_eq!(
        output
            .matches(
                "SHAREDFP_SERVER is set, but is no variable of ours; did you mean SHAREDFP_SERVE?"
            )
            .count(),
        1,
        "{output}"
    );
    assert!(output.contains(
        "SHAREDFP_GO_FAST_PLEASE is set, but is no variable of ours; ours are SHAREDFP_"
    ));
}
