//! Programs that are linked with the drop-in, and run with no `LD_PRELOAD`.

use crate::fortran;
use crate::support::{Job, compile, library};

/// Calls `test` with the flags that the manual gives.
fn with_link_flags(test: impl FnOnce(&[&str])) {
    let library = library();
    let folder = library.parent().unwrap().to_str().unwrap();
    // A Fortran program names none of the drop-in's symbols, so the linker would leave it out.
    let keep = "-Wl,--no-as-needed";
    let (search, rpath) = (format!("-L{folder}"), format!("-rpath={folder}"));
    // Only for the test: cargo's `LD_LIBRARY_PATH` may lead to an older build.
    let rpath_first = "-Wl,--disable-new-dtags";
    test(&[&search, "-Xlinker", &rpath, keep, "-lsharedfp_preload", rpath_first]);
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
