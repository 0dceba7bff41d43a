use mpi::traits::Communicator;
use sharedfp_rma::AtomicOp;

use super::LockOptions;
use super::session::{Session, common_calls};
use crate::Result;
use crate::fabric::{Fabric, Home, Layout};
use crate::team::{Ballot, Call};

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
    session: Session<Home>,
}

impl Counter {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let plan = |_| Ok((Layout::ONE_WORD, |home| home));
        Ok(Self { session: Session::open(options, comm, Call::NewCounter, plan)? })
    }

    /// Adds `amount`, wrapping around, and returns the number before that. Not collective.
    pub fn fetch_add(&self, amount: u64) -> Result<u64> {
        self.session.call("Counter::fetch_add", |home| home.atomic(0, AtomicOp::Add(amount)))
    }

    /// The number now. Not collective.
    pub fn load(&self) -> Result<u64> {
        self.session.call("Counter::load", |home| home.atomic(0, AtomicOp::Load))
    }

    /// Sets the number, after every call that any rank made before, and returns the old one.
    /// Collective, with the same `value` on all ranks.
    pub fn reset(&mut self, value: u64) -> Result<u64> {
        let Session { team, state: home, .. } = &mut self.session;
        let swap = |_| home.atomic(0, AtomicOp::Swap(value));
        let verdict = team.round(Call::ResetCounter, Ok(Ballot::argument([value, 0])), swap);
        verdict.map(|verdict| verdict.value).map_err(|error| error.during(Call::ResetCounter, None))
    }
}
