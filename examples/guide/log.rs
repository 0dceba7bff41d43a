//! The guide's log.

use std::io::{self, Write};

use sharedfp::{File, LogSink};

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| -> io::Result<()> {
        let file = File::options().append(true).create(true).open(world, "run.log")?;
        let rank = file.rank();
        let mut log = LogSink::new(file);
        for step in 1..=2 {
            writeln!(log, "rank {rank} finished step {step}")?;
        }
        Ok(())
    })
}
