//! Programs that are linked with the drop-in, and run with no `LD_PRELOAD`.

use std::os::unix::fs::symlink;

use crate::fortran;
use crate::support::{Job, compile, library};

/// Calls `test` with the flags that the manual gives.
fn with_link_flags(test: impl FnOnce(&[&str])) {
    let installed = tempfile::tempdir().unwrap();
    for name in ["libsharedfp_preload.so", "libsharedfp_preload.so.0"] {
        symlink(library(), installed.path().join(name)).unwrap();
    }
    let folder = installed.path().display();
    // A Fortran program names none of the drop-in's symbols, so the linker would leave it out.
    let keep = "-Wl,--no-as-needed";
    test(&[&format!("-L{folder}"), &format!("-Wl,-rpath,{folder}"), keep, "-lsharedfp_preload"]);
}

fn without_preload(ranks: usize) -> Job {
    Job::ranks(ranks).variable("LD_PRELOAD", "")
}

/// The benchmark, which checks every byte itself.
#[test]
fn a_linked_c_program_is_served() {
    with_link_flags(|flags| {
        let program = compile("linked_c", "mpicc", "../../../benches/c/shared_pointer.c", flags);
        let report = without_preload(2).run(program, &["records", "20"]);
        report.assert_served("records", &[20; 6]);
    });
}

#[test]
fn a_linked_fortran_program_is_served() {
    with_link_flags(|flags| {
        let flags = [flags, &["-DUSE_MPI_F08"]].concat();
        fortran::check("linked_fortran", &flags, without_preload(fortran::RANKS));
    });
}
