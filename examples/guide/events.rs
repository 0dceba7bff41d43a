//! The guide's CSV.

use std::io::ErrorKind;

use sharedfp::{File, LogSink};

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| -> Result<(), Box<dyn std::error::Error>> {
        let mut state = [0u64; 2];
        match File::open(world, "state") {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            last => _ = last?.read_exact_at(0, &mut state)?,
        }
        let [step, point] = state;

        let file = File::options().header(b"step,rank\n").resume_at(world, "events.csv", point)?;
        let rank = file.rank();
        let log = LogSink::new(file);
        let mut events = csv::WriterBuilder::new().has_headers(false).from_writer(&log);
        events.serialize((step, rank))?;
        events.flush()?;

        let state = [step + 1, log.sync_point()?];
        let mut next = File::options().write(true).replace(true).open(world, "state")?;
        next.write_ordered(if rank == 0 { &state[..] } else { &[] })?;
        Ok(next.commit()?)
    })
}
