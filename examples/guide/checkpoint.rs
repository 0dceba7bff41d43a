//! The guide's checkpoint.

use std::io::ErrorKind;

use sharedfp::File;
use sharedfp::mpi::traits::Communicator;

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| {
        // Six cells are dealt out to the ranks.
        let (rank, size) = (world.rank().unsigned_abs(), world.size().unsigned_abs());
        let ids: Vec<u64> = (0..6).filter(|id| id % size == rank).map(u64::from).collect();
        let mut cells = vec![0u64; ids.len()];
        match File::open(world, "state") {
            Ok(mut last) => last.read_indexed_all(0, &ids, &mut cells)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }

        cells.iter_mut().zip(&ids).for_each(|(cell, id)| *cell += id);

        let mut next = File::options().write(true).replace(true).open(world, "state")?;
        next.write_indexed_all(0, &ids, &cells)?;
        next.commit()
    })
}
