//! One Fortran program, through each of MPI's three bindings.

use crate::support::{Job, compile};

/// What each rank of `calls.F90` makes.
const CALLS: u64 = 22;

/// These give unequal sizes beside an empty one.
pub const RANKS: usize = 3;

/// Builds `calls.F90` as `name`, runs it as a job of [`RANKS`], and checks what it left.
pub fn check(name: &str, flags: &[&str], job: Job) {
    // `mpif.h` declares no interfaces, so gfortran objects to buffers of several types.
    let flags = [flags, &["-fallow-argument-mismatch"]].concat();
    let report = job.run(compile(name, "mpifort", "calls.F90", &flags), &["integers"]);
    report.assert_served("integers", &[CALLS; RANKS]);

    let ranks = i32::try_from(RANKS).unwrap();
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
    check("mpif_h", &[], Job::ranks(RANKS));
}

#[test]
fn use_mpi() {
    check("use_mpi", &["-DUSE_MPI"], Job::ranks(RANKS));
}

#[test]
fn use_mpi_f08() {
    check("use_mpi_f08", &["-DUSE_MPI_F08"], Job::ranks(RANKS));
}
