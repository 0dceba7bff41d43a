//! One Fortran program, through each of MPI's three bindings.

use sharedfp_testkit::across_hosts;

use crate::support::{Job, compile};

/// What each rank of `calls.F90` makes.
const CALLS: u64 = 22;

/// Three ranks give unequal sizes beside an empty one. Across hosts, MPICH 4.0 often hangs in
/// `MPI_Finalize` with more than two.
pub fn ranks() -> usize {
    if across_hosts() { 2 } else { 3 }
}

/// Builds `calls.F90` as `name`, runs it as a job of [`ranks`], and checks what it left.
pub fn check(name: &str, flags: &[&str], job: Job) {
    // `mpif.h` declares no interfaces, so gfortran objects to buffers of several types.
    let flags = [flags, &["-fallow-argument-mismatch"]].concat();
    let report = job.run(compile(name, "mpifort", "calls.F90", &flags), &["integers"]);
    report.assert_served("integers", &vec![CALLS; ranks()]);

    let ranks = i32::try_from(ranks()).unwrap();
    let ordered: Vec<u8> = (0..3 * (0..ranks).sum::<i32>()).flat_map(i32::to_ne_bytes).collect();
    let bytes = report.read("integers");
    assert_eq!(bytes[..ordered.len()], ordered);

    let pair = |rank: i32| (-1 - rank).to_ne_bytes().repeat(2);
    let mut expected: Vec<_> = (0..ranks).flat_map(|rank| vec![pair(rank); 3]).collect();
    let mut shared: Vec<_> = bytes[ordered.len()..].chunks(8).collect();
    expected.sort();
    shared.sort();
    assert_eq!(shared, expected);
}

#[test]
fn mpif_h() {
    check("mpif_h", &[], Job::ranks(ranks()));
}

#[test]
fn use_mpi() {
    check("use_mpi", &["-DUSE_MPI"], Job::ranks(ranks()));
}

#[test]
fn use_mpi_f08() {
    check("use_mpi_f08", &["-DUSE_MPI_F08"], Job::ranks(ranks()));
}
