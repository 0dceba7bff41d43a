//! Compiles the C shim against the MPI library that `mpi-sys` finds.

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=src/shim.c");
    let library = build_probe_mpi::probe().map_err(|reasons| {
        format!("no MPI library found; install one, or set MPICC to its mpicc: {reasons:?}")
    })?;
    let mut build = cc::Build::new();
    build.file("src/shim.c").includes(&library.include_paths);
    if let Some(mpicc) = &library.mpicc {
        build.compiler(mpicc);
    }
    build.compile("sharedfp_shim");
    Ok(())
}
