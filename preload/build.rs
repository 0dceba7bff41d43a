//! Compiles the library's constants, and finds out whether it has the large-count calls.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=src/constants.c");
    println!("cargo::rustc-check-cfg=cfg(large_counts)");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsharedfp_preload.so");
    let library = build_probe_mpi::probe().map_err(|reasons| {
        format!("no MPI library found; install one, or set MPICC to its mpicc: {reasons:?}")
    })?;
    let mut build = cc::Build::new();
    build.file("src/constants.c").includes(&library.include_paths);
    if let Some(mpicc) = &library.mpicc {
        build.compiler(mpicc);
    }
    // mpi4py calls these forms if anything defines them, so they must not exist without cause.
    if String::from_utf8_lossy(&build.expand()).contains("MPI_File_write_shared_c") {
        println!("cargo::rustc-cfg=large_counts");
    }
    build.compile("sharedfp_constants");
    Ok(())
}
