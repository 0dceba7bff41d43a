//! HDF5, PnetCDF and h5py from Debian's packages, under the drop-in: `make test-applications`.
//!
//! Each file is compared with one that the same program made without it. That one is made on a local
//! disk, where the stock library is right.

#[expect(dead_code, reason = "these programs do not count their own calls")]
#[path = "drop_in/support.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use sharedfp_testkit::is_open_mpi;
use support::{Job, MODES, compile};

/// Runs `program`, which writes `file`, in the default mode and in both that serve all calls.
fn compare(program: &Path, arguments: &[&str], file: &str, differ: &[&str]) {
    let stock = Job::on_a_local_disk(2).variable("LD_PRELOAD", "").run(program, arguments);
    for mode in [MODES[0], MODES[2], MODES[3]] {
        let ours = Job::on_any_hosts(2).mode(mode).run(program, arguments);
        let (stats, serves_all) = (ours.stats_of(file), mode[0] == "all");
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

/// What `pkg-config` gives for a package.
fn flags(package: &str) -> String {
    let found = Command::new("pkg-config").args(["--cflags", "--libs", package]).output().unwrap();
    assert!(found.status.success(), "{package} is missing; run `make test-applications`");
    String::from_utf8(found.stdout).unwrap()
}

fn hdf5(work: &str, size: &str) {
    let flags = flags(if is_open_mpi() { "hdf5-openmpi" } else { "hdf5-mpich" });
    let program = compile("hdf5", "mpicc", "hdf5.c", &Vec::from_iter(flags.split_whitespace()));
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

/// Debian builds this and h5py for Open MPI alone.
#[cfg(open_mpi)]
#[test]
fn pnetcdf() {
    let flags = flags("pnetcdf");
    let program =
        compile("pnetcdf", "mpicc", "pnetcdf.c", &Vec::from_iter(flags.split_whitespace()));
    compare(&program, &[], "data.nc", &["ncmpidiff", "-q"]);
}

#[cfg(open_mpi)]
#[test]
fn h5py() {
    let script = format!("{}/datasets.py", support::PROGRAMS);
    compare("/usr/bin/python3".as_ref(), &[&script], "data.h5", &["h5diff"]);
}
