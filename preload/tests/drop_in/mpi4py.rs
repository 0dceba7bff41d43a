//! The Python and the mpi4py that `scripts/setup tests` provides.

use std::env;
use std::path::{Path, PathBuf};

use crate::support::Job;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/mpi4py");

pub fn python() -> PathBuf {
    let python = Path::new(FOLDER).join("python");
    assert!(python.exists(), "mpi4py is missing; run `scripts/setup tests`, or `make test`");
    python
}

/// Lets a job import it. It takes the MPI library that is loaded already, which is the drop-in's.
pub fn importable(job: Job) -> Job {
    // The folder has a link to Debian's MPICH, which must not hide the one that the user chose.
    let chosen = env::var_os("LD_LIBRARY_PATH");
    let folders = chosen.iter().flat_map(env::split_paths).chain([FOLDER.into()]);
    job.variable("PYTHONPATH", FOLDER)
        .variable("LD_LIBRARY_PATH", env::join_paths(folders).unwrap())
}
