//! The guide's shared state.

use sharedfp::lock::{Counter, Guarded};
use sharedfp::mpi::traits::Communicator;

fn collatz_steps(start: u64) -> u64 {
    let next = |&it: &u64| (it > 1).then(|| if it % 2 == 0 { it / 2 } else { 3 * it + 1 });
    std::iter::successors(Some(start), next).count() as u64 - 1
}

fn main() -> std::process::ExitCode {
    sharedfp::run(|world| -> sharedfp::Result<()> {
        let (next, best) = (Counter::new(world)?, Guarded::new(world, [0u64; 2])?);
        while let first @ ..100_000 = next.fetch_add(1000)? {
            let found = (first..first + 1000).map(|start| [collatz_steps(start), start]).max();
            let mut best = best.lock()?;
            *best = found.unwrap_or_default().max(*best);
        }
        let [steps, start] = best.into_inner()?;
        if world.rank() == 0 {
            println!("{start} takes the most steps: {steps}");
        }
        Ok(())
    })
}
