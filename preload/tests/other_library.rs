//! The drop-in, built for one of Debian's MPI libraries, in programs of the other. It needs both:
//!
//! ```sh
//! scripts/setup && MPICC=mpicc.mpich scripts/setup
//! make test MPICC=mpicc.openmpi TEST_FLAGS='--test other_library'
//! ```

#[path = "drop_in/mpi4py.rs"]
mod mpi4py;
#[expect(dead_code, reason = "these jobs end before they serve a file")]
#[path = "drop_in/support.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use support::{Job, PROGRAMS};

/// The other library, by the name that both Debian and mpi4py have for it.
fn other() -> &'static str {
    let is_open_mpi = mpi::environment::library_version().unwrap().starts_with("Open MPI");
    if is_open_mpi { "mpich" } else { "openmpi" }
}

/// The program prints the drop-in's message, and exits with status 1, not by a signal.
fn assert_refused(job: Job, program: &Path, arguments: &[&str]) {
    let shell = ["-c", r#"timeout 30 "$@"; echo "status $?""#, "sh", program.to_str().unwrap()];
    let report = job.run("sh", &[&shell, arguments].concat());
    let output = report.output;
    assert!(output.contains("sharedfp: the drop-in was built for another MPI library"), "{output}");
    assert!(output.lines().any(|line| line == "status 1"), "{output}");
    assert_eq!(report.dir.path().read_dir().unwrap().count(), 0, "{output}");
}

#[test]
fn a_c_program_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let mpicc = format!("mpicc.{}", other());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/c/shared_pointer.c");
    let status = Command::new(&mpicc).args([source, "-o"]).arg(&program).status();
    assert!(status.is_ok_and(|status| status.success()), "run `MPICC={mpicc} scripts/setup`");
    assert_refused(Job::alone(), &program, &["records", "1"]);
}

#[test]
fn an_mpi4py_program_is_refused() {
    let job = mpi4py::importable(Job::alone()).variable("MPI4PY_MPIABI", other());
    assert_refused(job, &mpi4py::python(), &[&format!("{PROGRAMS}/calls.py"), "log"]);
}
