//! Heat spreads over a plate, of which each rank has a strip of columns. Before each step a rank puts
//! its edge columns into its neighbours' halos, straight from its own grid.
//!
//!     mpiexec -n 4 target/debug/examples/halo

use sharedfp_rma::Result;
use sharedfp_rma::mpi::collective::SystemOperation;
use sharedfp_rma::mpi::topology::SimpleCommunicator;
use sharedfp_rma::mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp_rma::{PscwWindow, Strided};

/// The rows of the plate. The first is kept hot, and the last cold.
pub const ROWS: usize = 24;
/// The columns of a rank's strip.
pub const COLUMNS: usize = 8;
/// A row in memory, with a halo cell at each end.
const WIDTH: usize = COLUMNS + 2;

fn column(index: usize) -> Strided {
    Strided { start: index, blocks: ROWS, block_len: 1, stride: WIDTH }
}

/// Returns this rank's strip after `steps` Jacobi steps, row by row. Collective.
pub fn simulate(world: &SimpleCommunicator, steps: usize) -> Result<Vec<f64>> {
    let (rank, size) = (world.rank().unsigned_abs() as usize, world.size().unsigned_abs() as usize);
    let (left, right) = (rank.checked_sub(1), Some(rank + 1).filter(|&right| right < size));
    let neighbours = Vec::from_iter(left.into_iter().chain(right));
    let mut grid = PscwWindow::<f64>::allocate(world, ROWS * WIDTH, &neighbours)?;
    grid.local(|cells| cells[..WIDTH].fill(100.0))?;

    let mut before = vec![0.0; ROWS * WIDTH];
    for _ in 0..steps {
        grid.epoch(|epoch| {
            if let Some(left) = left {
                epoch.put_local(left, column(COLUMNS + 1), column(1))?;
            }
            if let Some(right) = right {
                epoch.put_local(right, column(0), column(COLUMNS))?;
            }
            Ok(())
        })?;
        grid.local(|cells| {
            before.copy_from_slice(cells);
            for at in (1..ROWS - 1).flat_map(|row| row * WIDTH + 1..=row * WIDTH + COLUMNS) {
                let around = [at - WIDTH, at - 1, at + 1, at + WIDTH];
                cells[at] = around.map(|at| before[at]).iter().sum::<f64>() / 4.0;
            }
        })?;
    }
    grid.local(|cells| cells.chunks(WIDTH).flat_map(|row| &row[1..=COLUMNS]).copied().collect())
}

fn main() -> Result<()> {
    let universe = sharedfp_rma::mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    let (own, mut total) = (simulate(&world, 500)?.iter().sum::<f64>(), 0.0);
    world.all_reduce_into(&own, &mut total, SystemOperation::sum());
    if world.rank() == 0 {
        let cells = (ROWS * COLUMNS) as f64 * f64::from(world.size());
        println!("the mean temperature is {:.3}", total / cells);
    }
    Ok(())
}
