//! The ranks, and the few collective calls that keep them in step between passes.

use std::thread;

use mpi::collective::SystemOperation;
use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

pub struct Job {
    pub world: SimpleCommunicator,
    pub rank: u64,
    pub ranks: u64,
}

impl Job {
    pub fn new(world: SimpleCommunicator) -> Self {
        let [rank, ranks] = [world.rank(), world.size()].map(|n| n.unsigned_abs().into());
        Self { world, rank, ranks }
    }

    /// Ends the job on an error, since the other ranks would wait for this one.
    pub fn or_abort<T>(&self, outcome: Result<T, impl Into<anyhow::Error>>) -> T {
        outcome.unwrap_or_else(|error| {
            eprintln!("rank {}: {:#}", self.rank, error.into());
            self.world.abort(1)
        })
    }

    pub fn barrier(&self) {
        wait(self.world.immediate_barrier());
    }

    /// Gives every rank the words that rank 0 passed.
    pub fn broadcast(&self, words: &mut [u64]) {
        let root = self.world.process_at_rank(0);
        request::scope(|scope| wait(root.immediate_broadcast_into(scope, words)));
    }

    pub fn reduce(&self, mine: u64, operation: SystemOperation) -> u64 {
        let mut all = 0;
        request::scope(|scope| {
            wait(self.world.immediate_all_reduce_into(scope, &mine, &mut all, operation));
        });
        all
    }
}

/// Yields, since a rank that spins in MPI would take the core from one that is still being timed.
fn wait<'a, D: ?Sized>(mut request: Request<'a, D, impl Scope<'a>>) {
    while let Err(pending) = request.test() {
        request = pending;
        thread::yield_now();
    }
}
