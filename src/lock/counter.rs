use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::options::LockOptions;
use crate::Result;
use crate::context::Home;
use crate::context::{Call, Contribution};
use crate::protocol::fabric::{Fabric, Layout};
use crate::protocol::words::AtomicOp;

/// A number that all ranks add to, atomically. It starts at 0.
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// # let tasks = ["a", "b"];
/// let counter = sharedfp::lock::Counter::new(&world)?;
/// while let Some(task) = tasks.get(counter.fetch_add(1)? as usize) {
///     println!("only this rank does {task}");
/// }
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct Counter {
    handle: LockHandle<Home>,
}

impl Counter {
    common_calls!(counter);

    /// Adds `amount`, wrapping around, and returns the number before that. Not collective.
    pub fn fetch_add(&self, amount: u64) -> Result<u64> {
        self.handle.poll("Counter::fetch_add", |home| home.atomic(0, AtomicOp::Add(amount)))
    }

    /// The number now. Not collective.
    pub fn load(&self) -> Result<u64> {
        self.handle.poll("Counter::load", |home| home.atomic(0, AtomicOp::Load))
    }

    /// Sets the number, after every call that any rank made before, and returns the old one.
    /// Collective, with the same `value` on all ranks.
    pub fn reset(&mut self, value: u64) -> Result<u64> {
        let LockHandle { team, state: home, .. } = &mut self.handle;
        let swap = |_| home.atomic(0, AtomicOp::Swap(value));
        let outcome = team.round(Call::ResetCounter, Ok(Contribution::argument([value, 0])), swap);
        outcome.map(|outcome| outcome.value).map_err(|error| error.during(Call::ResetCounter, None))
    }
}

impl LockOptions {
    /// Makes a [`Counter`]. Collective.
    pub fn counter<C: Communicator + ?Sized>(&self, comm: &C) -> Result<Counter> {
        let handle = LockHandle::open(self, comm, Call::NewCounter, |connector, team| {
            connector.connect(team, Layout::ONE_WORD)
        });
        Ok(Counter { handle: handle? })
    }
}
