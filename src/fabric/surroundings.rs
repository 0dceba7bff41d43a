use std::sync::Arc;

use mpi::environment::{Threading, threading_support};

use crate::Result;
use crate::service::Port;
use crate::team::{Ballot, Call, Team};
use crate::variables::Variables;

/// What an opening has to go by, besides its options. It is the same on every rank.
#[derive(Debug)]
pub struct Surroundings {
    pub variables: Variables,
    /// Newest first.
    pub set_aside: Vec<Arc<Port>>,
    /// Whether rank 0 has `MPI_THREAD_MULTIPLE`.
    pub home_has_threads: bool,
    pub all_have_threads: bool,
}

impl Surroundings {
    /// Collective.
    pub fn survey(team: &mut Team, call: Call) -> Result<Self> {
        let variables = Variables::agree(team, call)?;
        let has_threads = u64::from(threading_support() == Threading::Multiple);
        let threads = team.round(call, Ok(Ballot::amount(has_threads)), |_| Ok(has_threads))?;
        Ok(Self {
            variables,
            set_aside: Port::to_set_aside_ranks(team, call)?,
            home_has_threads: threads.value != 0,
            all_have_threads: threads.total == team.size() as u64,
        })
    }
}
