//! One log for a whole job. Any thread of any rank adds lines, and no line is torn or lost. Several jobs
//! can share it.
//!
//! ```text
//! cargo build --release --example log
//! mpiexec -n 4 target/release/examples/log run.log
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rayon::prelude::*;
use sharedfp::{File, LogSink};

/// Adds a run to a job log: a line per rank at the start and the end, and one per step between.
#[derive(Parser)]
struct Arguments {
    /// The log, which is made if it is missing
    log: PathBuf,
    /// How many steps each rank's threads log
    #[arg(long, default_value_t = 100)]
    steps: u64,
}

fn main() -> ExitCode {
    let Arguments { log, steps } = Arguments::parse();
    sharedfp::run(|world| -> sharedfp::Result<()> {
        let file = File::options().append(true).create(true).open(world, &log)?;
        let (rank, size) = (file.rank(), file.size());
        if rank == 0 {
            println!("logging to {} by {}", log.display(), file.description());
        }

        // The subscriber is never dropped. However the job ends, `run` writes the last lines.
        tracing_subscriber::fmt()
            .with_writer(LogSink::new(file))
            .with_target(false)
            .with_level(false)
            .without_time()
            .init();

        tracing::info!("rank {rank} of {size} started");
        (0..steps).into_par_iter().for_each(|step| tracing::info!("rank {rank} did step {step}"));
        tracing::info!("rank {rank} finished");
        Ok(())
    })
}
