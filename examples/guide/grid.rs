//! The guide's grid.

use sharedfp::Order::RowMajor;
use sharedfp::{File, View};

const ROWS: u64 = 3;
const WIDTH: u64 = 4;

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| {
        let mut file = File::create(world, "tiles")?;
        let (rank, size) = (file.rank() as u64, file.size() as u64);
        // This rank's tile has its letter, inside a border of ghost cells.
        let mut tile = [[b'.'; WIDTH as usize + 2]; ROWS as usize + 2];
        for row in &mut tile[1..=ROWS as usize] {
            row[1..=WIDTH as usize].fill(b'a' + (rank % 26) as u8);
        }

        let own = [0..ROWS, rank * WIDTH..(rank + 1) * WIDTH];
        file.set_view(View::subarray(0, 1, &[ROWS, size * WIDTH], &own, RowMajor)?)?;
        let inner = [1..ROWS + 1, 1..WIDTH + 1];
        let interior = View::subarray(0, 1, &[ROWS + 2, WIDTH + 2], &inner, RowMajor)?;
        file.write_at_all_from(0, &tile, &interior)?;
        file.close()
    })
}
