//! Builds what a test runs.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The C compiler wrapper of the library that the tests were built for.
pub const MPICC: &str = match option_env!("MPICC") {
    Some(wrapper) => wrapper,
    None => "mpicc",
};

/// Runs a build command, and panics with its messages if it fails.
pub fn run(command: &mut Command) {
    let built = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(built.status.success(), "{command:?}: {}", String::from_utf8_lossy(&built.stderr));
}

/// Builds `targets`, which `cargo test --test` would leave stale, and gives their folder. `tmp_dir`
/// is the test's `CARGO_TARGET_TMPDIR`.
pub fn with_cargo(tmp_dir: &str, targets: &[&str]) -> PathBuf {
    let target = Path::new(tmp_dir).parent().unwrap();
    run(Command::new(env!("CARGO")).arg("build").args(targets).arg("--target-dir").arg(target));
    target.join("debug")
}

/// Compiles the C file `source` into `folder`, and gives the library for `LD_PRELOAD`.
pub fn preloaded(compiler: &str, source: impl AsRef<Path>, folder: &Path) -> PathBuf {
    let library = folder.join("preloaded.so");
    let mut command = Command::new(compiler);
    run(command.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source.as_ref()).arg("-ldl"));
    library
}
