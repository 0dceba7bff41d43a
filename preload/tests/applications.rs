//! HDF5, PnetCDF and h5py from Debian's packages, under the drop-in: `make test-applications`.
//!
//! Each file is compared with one that the same program made without it. That one is made on a local
//! disk, where the stock library is right.

#[expect(dead_code, reason = "these programs do not count their own calls")]
#[path = "drop_in/support.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;

use sharedfp_testkit::is_open_mpi;
use support::{Job, MODES, compile};

/// Runs `program`, which writes `file`, in each mode.
fn compare(program: &Path, arguments: &[&str], file: &str, differ: &[&str]) {
    let stock = Job::ranks(2).on_a_local_disk().variable("LD_PRELOAD", "").run(program, arguments);
    for mode in MODES {
        let ours = Job::on_any_hosts(2).mode(mode).run(program, arguments);
        let (stats, serves_all) = (ours.stats_of(file), mode != MODES[0]);
        assert!(
            stats.iter().all(|it| it.calls.is_some() && !it.detail.contains("the library moved")),
            "{stats:?}"
        );
        for rank in 0..2 {
            let calls = stats.iter().filter(|it| it.rank == rank).filter_map(|it| it.calls);
            assert_eq!(calls.max().map(|most| most > 0), Some(serves_all), "{stats:?}");
        }
        let mut command = Command::new(differ[0]);
        let compared =
            command.args(&differ[1..]).args([stock.path(file), ours.path(file)]).output().unwrap();
        assert!(compared.status.success(), "{mode:?} {arguments:?}: {compared:?}");
    }
}

/// Runs a `case` that checks its own `file`, with no drop-in and in each mode. It orders its ranks by
/// barriers alone, which takes a file system with one cache.
fn check(program: &Path, case: &str, file: &str) {
    let job = || Job::on_any_hosts(2).on_a_local_disk();
    job().variable("LD_PRELOAD", "").run(program, &[case]);
    for mode in MODES {
        println!("{mode:?}");
        let report = job().mode(mode).run(program, &[case]);
        let is_served = report.stats_of(file).iter().any(|it| it.calls > Some(0));
        assert_eq!(is_served, mode != MODES[0], "{}", report.output);
    }
}

/// Compiles a program with what `pkg-config` gives for a package.
fn build(name: &str, package: &str) -> PathBuf {
    let found = Command::new("pkg-config").args(["--cflags", "--libs", package]).output().unwrap();
    assert!(found.status.success(), "{package} is missing; run `make test-applications`");
    let flags = String::from_utf8(found.stdout).unwrap();
    compile(name, "mpicc", &format!("{name}.c"), &Vec::from_iter(flags.split_whitespace()))
}

fn with_hdf5(name: &str) -> PathBuf {
    build(name, if is_open_mpi() { "hdf5-openmpi" } else { "hdf5-mpich" })
}

fn hdf5(work: &str, size: &str) {
    let program = with_hdf5("hdf5");
    for transfer in ["collective", "independent"] {
        compare(&program, &["data.h5", work, transfer, size], "data.h5", &["h5diff"]);
    }
}

#[test]
fn hdf5_contiguous() {
    hdf5("contiguous", "41");
}

#[test]
fn hdf5_chunked() {
    hdf5("chunked", "330");
}

#[test]
fn hdf5_with_many_small_datasets() {
    hdf5("tiny", "40");
}

#[test]
fn hdf5_overwrites_its_fill_values() {
    check(&with_hdf5("hdf5_ordering"), "fill_values", "filled.h5");
}

#[test]
fn hdf5_with_thousands_of_groups() {
    check(&with_hdf5("hdf5_ordering"), "many_groups", "groups.h5");
}

/// Debian builds this and h5py for Open MPI alone.
#[cfg(open_mpi)]
#[test]
fn pnetcdf() {
    compare(&build("pnetcdf", "pnetcdf"), &[], "data.nc", &["ncmpidiff", "-q"]);
}

#[cfg(open_mpi)]
#[test]
fn pnetcdf_counts_a_record_of_independent_mode() {
    check(&build("pnetcdf_ordering", "pnetcdf"), "one_record", "record.nc");
}

#[cfg(open_mpi)]
#[test]
fn h5py() {
    let script = format!("{}/datasets.py", support::PROGRAMS);
    compare("/usr/bin/python3".as_ref(), &[&script], "data.h5", &["h5diff"]);
}

#[cfg(open_mpi)]
#[test]
fn the_readmes_python_program() {
    let (_, rest) = include_str!("../../README.md").split_once("```python\n").unwrap();
    let (python, arguments) =
        (Path::new("/usr/bin/python3"), ["-c", rest.split_once("```").unwrap().0]);
    compare(python, &arguments, "ranks.h5", &["h5diff"]);
    let report = Job::on_any_hosts(2).run(python, &arguments);
    report.assert_served("py.log", &[1, 1]);
    let log = std::fs::read_to_string(report.path("py.log")).unwrap();
    assert!(
        ["rank 0 is up\nrank 1 is up\n", "rank 1 is up\nrank 0 is up\n"].contains(&&*log),
        "{log}"
    );
}
