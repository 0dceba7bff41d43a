//! The job that `scripts/test-slurm` has Slurm end. It writes numbered lines in each way that keeps
//! bytes in memory, until it is stopped.
//!
//! After each call it notes how many have returned, in the folder `$RECEIPTS`, which no host caches.
//! If `$CRASH` is set, rank 0 crashes after a few lines, and the others wait for it in MPI.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use mpi::traits::CommunicatorCollectives;
use sharedfp::{BatchWriter, Buffering, File, LogSink};

fn main() -> ExitCode {
    sharedfp::run(|world| -> anyhow::Result<()> {
        let mut options = File::options();
        options.write(true).create(true).buffering(Buffering::Node);
        let buffered = options.open(world, "buffered")?;
        let mut batch = BatchWriter::new(File::create(world, "batch")?);
        let mut log = LogSink::new(File::create(world, "sink")?);
        let (rank, folder) = (buffered.rank(), env::var("RECEIPTS")?);
        let receipt = |way| fs::File::create(format!("{folder}/{way}.{rank}"));
        let receipts = [receipt("buffered")?, receipt("batch")?, receipt("sink")?];

        for count in 1.. {
            let line = format!("{rank} {count:08}\n");
            let line = line.as_bytes();
            buffered.write_shared(line)?;
            receipts[0].write_all_at(line, 0)?;
            batch.append(line)?;
            receipts[1].write_all_at(line, 0)?;
            log.write_all(line)?;
            receipts[2].write_all_at(line, 0)?;
            thread::sleep(Duration::from_millis(10));
            if count == 10 && env::var_os("CRASH").is_some() {
                world.barrier();
                if rank == 0 {
                    process::abort();
                }
                world.barrier();
            }
        }
        Ok(())
    })
}
