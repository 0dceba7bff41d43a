//! A work queue to which the workers add, and at which they sleep. It counts the ways to place queens on
//! a chessboard so that none attacks another.
//!
//! ```text
//! cargo build --release --example queue
//! mpiexec -n 4 target/release/examples/queue 14
//! ```

use std::process::ExitCode;

use bytemuck::{Pod, Zeroable};
use clap::Parser;
use sharedfp::lock::Guarded;
use sharedfp::mpi::traits::Communicator;

/// A board with fewer queens than this is split up for all ranks.
const SHARED_ROWS: u32 = 3;
const CAPACITY: usize = 128;

/// Counts the solutions of the queens problem.
#[derive(Parser)]
struct Arguments {
    /// The width of the board
    #[arg(value_parser = clap::value_parser!(u32).range(1..=27))]
    width: u32,
}

/// The squares of the next row that are attacked from above, from the left and from the right.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Board([u32; 3]);

impl Board {
    fn queens(self) -> u32 {
        self.0[0].count_ones()
    }

    fn with_one_more(self, width: u32) -> impl Iterator<Item = Self> {
        let [above, left, right] = self.0;
        let free = (0..width).map(|it| 1 << it).filter(move |it| (above | left | right) & it == 0);
        free.map(move |queen| Self([above | queen, (left | queen) << 1, (right | queen) >> 1]))
    }

    fn solutions(self, width: u32) -> u64 {
        let deeper = self.with_one_more(width).map(|board| board.solutions(width));
        if self.queens() == width { 1 } else { deeper.sum() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Queue {
    boards: [Board; CAPACITY],
    len: usize,
    /// How many ranks have a board, and so may add more.
    busy: u64,
    solutions: u64,
}

/// Gives `None` once all work is done.
fn take(queue: &Guarded<Queue>) -> sharedfp::Result<Option<Board>> {
    let mut queue = queue.lock_when(|queue| queue.len > 0 || queue.busy == 0)?;
    let Some(last) = queue.len.checked_sub(1) else { return Ok(None) };
    queue.len = last;
    queue.busy += 1;
    Ok(Some(queue.boards[last]))
}

/// Adds the boards that there is room for, and gives the rest back.
fn add(queue: &Guarded<Queue>, mut boards: Vec<Board>) -> sharedfp::Result<Vec<Board>> {
    let queue = &mut *queue.lock()?;
    for (place, board) in
        queue.boards[queue.len..].iter_mut().zip(std::iter::from_fn(|| boards.pop()))
    {
        *place = board;
        queue.len += 1;
    }
    Ok(boards)
}

fn main() -> ExitCode {
    let Arguments { width } = Arguments::parse();
    sharedfp::run(|world| -> sharedfp::Result<()> {
        // It starts with the empty board.
        let queue = Guarded::new(world, Queue { len: 1, ..Queue::zeroed() })?;
        while let Some(board) = take(&queue)? {
            let own = match board.queens() < SHARED_ROWS.min(width) {
                true => add(&queue, board.with_one_more(width).collect())?,
                false => vec![board],
            };
            let found: u64 = own.iter().map(|board| board.solutions(width)).sum();
            let mut queue = queue.lock()?;
            queue.solutions += found;
            queue.busy -= 1;
        }
        let Queue { solutions, .. } = queue.into_inner()?;
        if world.rank() == 0 {
            println!("{solutions} solutions");
        }
        Ok(())
    })
}
