//! `sharedfp check`, as real jobs. Under `scripts/cluster` they are on its hosts and file system.

use std::fs;

use serde_json::Value;
use sharedfp_testkit::cluster::{self, shared_dir};
use sharedfp_testkit::{Finished, Launch, across_hosts, build, stored};

const PROGRAM: &str = env!("CARGO_BIN_EXE_sharedfp");

fn is_on_nfs() -> bool {
    cluster::file_system().is_some_and(|name| name.starts_with("nfs"))
}

/// Runs the check in a folder whose other file it must leave alone.
fn check(launch: &Launch, options: &[&str]) -> Finished {
    let parent = shared_dir();
    let dir = parent.path().join("run: 1");
    fs::create_dir(&dir).and_then(|()| fs::write(dir.join("stock"), "mine")).unwrap();
    // NFS runs in an emulator.
    let patience: &[_] = if is_on_nfs() { &["--time-limit", "600"] } else { &[] };
    let job = launch.run(PROGRAM, [&["check", dir.to_str().unwrap()], patience, options].concat());
    let left = fs::read_dir(stored(&dir)).unwrap().map(|it| fs::read(it.unwrap().path()).ok());
    assert_eq!(Vec::from_iter(left), [Some(b"mine".to_vec())], "{job}");
    job
}

/// The report, among what the launcher has said.
fn json(job: &Finished) -> Value {
    let start = job.output.find("{\n").unwrap_or_else(|| panic!("{job}"));
    serde_json::Deserializer::from_str(&job.output[start..]).into_iter().next().unwrap().unwrap()
}

fn step<'r>(report: &'r Value, name: &str) -> &'r Value {
    let found = report["steps"].as_array().unwrap().iter().find(|step| step["name"] == name);
    found.unwrap_or_else(|| panic!("no step {name}: {report:#}"))
}

fn with_fault(fault: &str) -> (Finished, Value) {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults.c");
    let library = build::preloaded(build::MPICC, source, folder.path());
    let job = check(
        Launch::ranks(2).variable("FAULT", fault).variable("LD_PRELOAD", library),
        &["--json"],
    );
    let report = json(&job);
    (job, report)
}

#[test]
fn on_any_hosts_it_passes_and_tells_what_the_file_system_does() {
    let job = check(&Launch::ranks(2), &["--json"]);
    let report = json(&job);
    assert!(job.success && report["passed"] == true && report["ranks"] == 2, "{job}");
    assert_eq!(report["hosts"].as_object().unwrap().len(), 1 + usize::from(across_hosts()));
    assert!(step(&report, "file")["detail"].as_str().unwrap().starts_with("fetch-and-add over"));
    let is_coherent = if cluster::is_running() { "no" } else { "yes" };
    assert_eq!(step(&report, "bytes")["verdict"], is_coherent);
    assert_eq!(step(&report, "range_lock")["verdict"], "ok");
    assert_eq!(step(&report, "close")["verdict"], "ok");
    let assert_pass = |name, loses: bool| {
        let pass = step(&report, name);
        let [records, lost] = ["records", "lost"].map(|it| pass[it].as_u64().expect(&job.output));
        assert!(records > 1 && lost < records && (lost > 0) == loses, "{pass}");
        assert_eq!(pass["verdict"], if loses { "failed" } else { "ok" }, "{pass}");
    };
    assert_pass("unbuffered", false);
    assert_pass("buffered", false);
    // Where a client's cache outlasts a lock, the stock pointer goes wrong, and the check must see it.
    let stock = step(&report, "stock");
    match cluster::file_system().as_deref() {
        // A stale length of the pointer's file can fail the call itself.
        Some("caching") if stock["records"].is_null() => {
            assert!(stock["detail"].as_str().unwrap().contains("MPI_File_write_shared"), "{stock}");
            assert_eq!(stock["verdict"], "failed");
        }
        name => assert_pass("stock", matches!(name, Some("gluster" | "caching" | "nfs3-nolock"))),
    }
}

#[test]
fn on_any_hosts_a_wrong_claim_of_coherence_fails() {
    let job = check(Launch::ranks(2).variable("SHAREDFP_CLIENT_CACHES", "off"), &[]);
    if is_on_nfs() {
        // Writers go round the cache whatever is claimed. Whether a reader's expires is a matter of time.
        return assert!(job.output.contains("ok      a range lock"), "{job}");
    }
    let verdicts = match cluster::is_running() {
        true => ["FAILED  a range lock", "SHAREDFP_CLIENT_CACHES=on"],
        false => ["ok      a range lock", "sharedfp works here"],
    };
    assert!(verdicts.iter().all(|it| job.output.contains(it)), "{job}");
    assert_eq!(job.success, !cluster::is_running());
}

#[test]
fn a_failed_sync_fails_the_check_with_its_cause() {
    let (job, report) = with_fault("sync");
    assert!(!job.success && report["passed"] == false, "{job}");
    assert!(step(&report, "sync")["detail"].as_str().unwrap().contains("Input/output error"));
    assert_eq!(step(&report, "guarded")["verdict"], "ok");
}

#[test]
fn a_mistyped_setting_is_named_and_nothing_else_is_blamed() {
    let job = check(Launch::ranks(2).variable("SHAREDFP_CLIENT_CACHES", "onn"), &["--json"]);
    let report = json(&job);
    assert!(!job.success && report["variables"]["SHAREDFP_CLIENT_CACHES"] == "onn", "{job}");
    assert!(step(&report, "file")["detail"].as_str().unwrap().contains("SHAREDFP_CLIENT_CACHES"));
    assert_eq!(report["steps"].as_array().unwrap().len(), 2, "{job}");
}

#[test]
fn one_ranks_tunables_hold_for_all_and_a_wrong_one_is_named() {
    let script = r#"[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 0 ] || export SHAREDFP_TUNE="$2"
        exec "$0" check "$1""#;
    let dir = shared_dir();
    let with = |list| {
        Launch::ranks(2).run("sh", ["-c", script, PROGRAM, dir.path().to_str().unwrap(), list])
    };
    let job = with("Chunk = 64k, turn=1ms");
    let shown = ["chunk=64KiB (default 256KiB)", "turn=1ms (default 5ms)", "burst=16,"];
    assert!(job.success && shown.iter().all(|it| job.output.contains(it)), "{job}");
    let job = with("chunks=64k");
    assert!(!job.success && job.output.contains("the nearest is chunk"), "{job}");
}

#[test]
fn a_folder_that_is_missing_is_named() {
    let job = Launch::ranks(2).run(PROGRAM, ["check", "/no/such folder"]);
    assert!(!job.success && job.output.contains("in /no/such folder"), "{job}");
    assert_eq!(job.output.matches("No such file or directory").count(), 1, "{job}");
}

#[test]
fn a_stock_pointer_that_loses_records_is_not_our_failure() {
    let (job, report) = with_fault("overwrite");
    let stock = step(&report, "stock");
    assert!(job.success && report["passed"] == true && stock["verdict"] == "failed", "{job}");
    assert_eq!(stock["lost"], stock["records"].as_u64().unwrap() - 1);
}

#[test]
fn a_stock_pointer_that_hangs_is_given_up() {
    let (job, report) = with_fault("hang");
    assert!(job.success && report["passed"] == true, "{job}");
    assert!(step(&report, "stock")["detail"].as_str().unwrap().starts_with("no end after"));
}

#[test]
fn an_interrupted_check_reports_and_cleans_up() {
    let (job, report) = with_fault("interrupt");
    assert!(!job.success && report["passed"] == false, "{job}");
    assert_eq!(step(&report, "interrupted")["title"], "the MPI library");
}
