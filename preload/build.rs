//! Compiles the library's constants, and finds out which it is and whether it may have the large-count calls.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=src/constants.c");
    println!("cargo::rustc-check-cfg=cfg(large_counts, open_mpi)");
    // Its interface is MPI's, so the number stays from release to release.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsharedfp_preload.so.0");
    let library = build_probe_mpi::probe().map_err(|reasons| {
        format!("no MPI library found; install one, or set MPICC to its mpicc: {reasons:?}")
    })?;
    let mut build = cc::Build::new();
    build.file("src/constants.c").includes(&library.include_paths);
    if let Some(mpicc) = &library.mpicc {
        build.compiler(mpicc);
    }
    let header = String::from_utf8_lossy(&build.expand()).into_owned();
    let is_open_mpi = header.contains("ompi_communicator_t");
    if is_open_mpi {
        println!("cargo::rustc-cfg=open_mpi");
    }
    // A program built for MPICH 3 also runs on 4, which has these forms. No Open MPI 4 or 5 has them.
    if !is_open_mpi || header.contains("MPI_File_write_shared_c") {
        println!("cargo::rustc-cfg=large_counts");
    }
    build.compile("sharedfp_constants");
    Ok(())
}
