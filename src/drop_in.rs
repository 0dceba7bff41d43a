//! What preload/ uses of this crate beyond its public API: agreement among a file's ranks, type maps,
//! the reading of variables, and what it knows of file systems. Not a supported API.

use std::hash::Hash;
use std::io::{self, ErrorKind};

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use mpi::ffi::MPI_Comm;
use mpi::traits::Communicator;
use sharedfp_rma::Comm;
use sharedfp_rma::sync::lock;

pub use crate::context::closing::{rescue_at_exit, rescue_in_time};
pub use crate::context::server::is_progress_thread;
use crate::context::variables::CLIENT_CACHES;
pub use crate::context::variables::{Variable, one_of};
use crate::context::{Call, Contribution, Team};
pub use crate::hash::fingerprint;
pub use crate::layout::{Axis, Part, TypeMap};
pub use crate::store::forget_stale_name;
use crate::store::is_coherent_under_locks;
use crate::{Error, Result};

const CALL: Call = Call::DropIn;

/// Why ranks did not agree. It is the same on all of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// The caller's own reason, above 0, from the lowest rank that gave one.
    Code(i32),
    /// The ranks differ in their calls or arguments.
    NotSame,
    /// MPI failed, or the ranks wait for each other.
    Broken(Error),
}

impl Refusal {
    fn of(error: Error) -> Self {
        match (error.raw_os_error(), error.kind()) {
            (Some(code), _) => Self::Code(code),
            (None, ErrorKind::InvalidInput) => Self::NotSame,
            (None, _) => Self::Broken(error),
        }
    }
}

/// Whether a library's shared pointer can lose records of `path` between hosts. It is a word in a file
/// beside that, which the library locks, and trusts the lock to keep the hosts' caches in step.
pub fn breaks_stock_pointer(path: &Path) -> bool {
    CLIENT_CACHES.read().ok().flatten().unwrap_or_else(|| !is_coherent_under_locks(path))
}

/// The ranks of one opening. Dropping it is collective.
#[derive(Debug)]
pub struct Ranks {
    team: Mutex<Team>,
    comm: Arc<Comm>,
    nodes: usize,
}

impl Ranks {
    /// Collective.
    pub fn new<C: Communicator + ?Sized>(comm: &C) -> Result<Self> {
        let team = Team::open(comm, Call::Open, "a file".into(), Ok(0))?;
        Ok(Self { comm: Arc::clone(team.comm()), nodes: team.nodes(), team: team.into() })
    }

    /// How many nodes they are on. Not collective.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// A communicator whose errors are returned, for calls that send nothing. Not collective.
    #[inline]
    pub fn quiet_comm(&self) -> MPI_Comm {
        self.comm.raw()
    }

    /// The value of a variable, which a rank that lacks it takes from the others. Collective.
    pub fn variable<T: Hash>(&self, variable: &Variable<T>) -> Result<Option<T>> {
        variable.agree(&mut self.team(), CALL).map_err(|error| error.during("setting up", None))
    }

    /// The text of one rank that has any, which is rank 0 if that has. Collective.
    pub fn first(&self, own: Option<Vec<String>>) -> Result<Option<Vec<String>>> {
        self.team().broadcast(CALL, own)
    }

    /// Waits for all ranks, which must give the same `argument`, and adds up their amounts. Collective.
    #[inline]
    pub fn agree(
        &self,
        argument: [u64; 2],
        amount: std::result::Result<u64, i32>,
    ) -> std::result::Result<u64, Refusal> {
        let coded = |code| Error::os(io::Error::from_raw_os_error(code));
        let own = amount.map(|amount| Contribution { argument, amount }).map_err(coded);
        Ok(self.team().round(CALL, own, |_| Ok(0)).map_err(Refusal::of)?.total)
    }

    /// For each index, the largest of all ranks' values. Collective.
    pub fn max<const N: usize>(&self, own: [u64; N]) -> std::result::Result<[u64; N], Refusal> {
        self.team().max(CALL, &own).map_err(Refusal::of)?.try_into().map_err(|_| Refusal::NotSame)
    }

    /// Collective.
    pub fn close(&self) -> Result<()> {
        self.team().close()
    }

    fn team(&self) -> MutexGuard<'_, Team> {
        lock(&self.team)
    }
}
