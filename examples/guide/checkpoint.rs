//! The guide's checkpoint.

use std::io::{ErrorKind, SeekFrom};

use sharedfp::File;
use sharedfp::mpi::traits::Communicator;

const CELLS: u64 = 3;
const TABLE: u64 = 16 * CELLS;

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| {
        let [rank, size] = [world.rank(), world.size()].map(|it| u64::from(it.unsigned_abs()));
        let ids = Vec::from_iter((0..CELLS).filter(|id| id % size == rank));
        let (mut spans, mut cells) = (vec![[0u64; 2]; ids.len()], vec![vec![]; ids.len()]);
        match File::open(world, "state") {
            Ok(mut last) => {
                last.read_indexed_all(0, &ids, &mut spans)?;
                for (cell, &[offset, count]) in cells.iter_mut().zip(&spans) {
                    cell.resize(count as usize, 0.0);
                    last.read_exact_at(offset, cell)?;
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }

        // Cell n gains n particles.
        cells.iter_mut().zip(&ids).for_each(|(cell, &id)| cell.extend((0..id).map(|_| id as f64)));

        let mut next = File::options().write(true).replace(true).open(world, "state")?;
        next.seek_shared(SeekFrom::Start(TABLE))?;
        let mut offset = next.write_ordered(&cells.concat())?.offset;
        for (span, cell) in spans.iter_mut().zip(&cells) {
            *span = [offset, cell.len() as u64];
            offset += size_of_val(&cell[..]) as u64;
        }
        next.write_indexed_all(0, &ids, &spans)?;
        next.commit()
    })
}
