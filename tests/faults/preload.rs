//! Jobs with a C library of this folder preloaded.

use std::env;
use std::path::Path;

use sharedfp_testkit::{Job, build};
use tempfile::TempDir;

const IN_RANK: &str = "IS_PRELOADED";

/// The folder holds the library, and must outlive the job.
pub fn with(source: &str, compiler: &str, job: Job) -> (Job, Option<TempDir>) {
    if env::var_os(IN_RANK).is_some() {
        return (job, None);
    }
    let folder = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults").join(source);
    let library = build::preloaded(compiler, source, folder.path());
    (job.variable(IN_RANK, "1").variable("LD_PRELOAD", library.to_str().unwrap()), Some(folder))
}
