//! A hash table of counts that is spread over the ranks. It takes no lock: a compare-and-swap claims
//! a slot for a key, and an atomic sum updates its count.
//!
//!     mpiexec -n 4 target/debug/examples/hash_table

use std::num::NonZeroU64;

use sharedfp_rma::mpi::topology::SimpleCommunicator;
use sharedfp_rma::mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp_rma::{Error, Result};
use sharedfp_rma::{LockAllWindow, Op};

/// The key of a slot that is free.
const FREE: u64 = 0;

/// Open addressing over all ranks' slots. A slot is two elements: a key, and its count.
#[derive(Debug)]
pub struct Counts {
    window: LockAllWindow<u64>,
    slots_per_rank: usize,
}

impl Counts {
    /// Collective, with the same number on all ranks.
    pub fn new(world: &SimpleCommunicator, slots_per_rank: usize) -> Result<Self> {
        Ok(Self { window: LockAllWindow::allocate(world, 2 * slots_per_rank)?, slots_per_rank })
    }

    /// The rank and the index of each slot, in the order in which `key` tries them.
    fn probes(&self, key: u64) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (per_rank, slots) = (self.slots_per_rank, self.slots_per_rank * self.window.size());
        let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        (0..slots).map(move |step| {
            let slot = (hash + step) % slots;
            (slot / per_rank, 2 * (slot % per_rank))
        })
    }

    /// Adds to `key`'s count. Not collective.
    pub fn add(&mut self, key: NonZeroU64, amount: u64) -> Result<()> {
        let (key, probes, amount) = (key.get(), self.probes(key.get()), [amount]);
        self.window.lock_all(|epoch| {
            for (rank, at) in probes {
                let owner = epoch.compare_and_swap(rank, at, FREE, key)?;
                if owner == FREE || owner == key {
                    return epoch.accumulate(rank, at + 1, Op::SUM, &amount);
                }
            }
            Err(Error::Invalid("the table is full".into()))
        })
    }

    /// Returns `key`'s count. Not collective.
    pub fn get(&mut self, key: NonZeroU64) -> Result<u64> {
        let (key, probes) = (key.get(), self.probes(key.get()));
        self.window.lock_all(|epoch| {
            for (rank, at) in probes {
                // This swap changes nothing. MPI promises no atomicity to a load beside a swap.
                match epoch.compare_and_swap(rank, at, FREE, FREE)? {
                    FREE => break,
                    owner if owner == key => return epoch.load(rank, at + 1),
                    _ => {}
                }
            }
            Ok(0)
        })
    }
}

fn main() -> Result<()> {
    let universe = sharedfp_rma::mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    let mut counts = Counts::new(&world, 1024)?;
    let key = |number: u64| NonZeroU64::MIN.saturating_add(number);
    for number in 0..1000 {
        counts.add(key(number * number % 1000), 1)?;
    }
    world.barrier();
    if world.rank() == 0 {
        println!("the ranks found {} squares that end in 625", counts.get(key(625))?);
    }
    Ok(())
}
