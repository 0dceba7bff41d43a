//! What preload/ uses of this crate beyond its public API: agreement among a file's ranks, type maps,
//! the reading of variables, and what it knows of file systems. Not a supported API.

use std::hash::Hash;
use std::io;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use mpi::ffi::MPI_Comm;
use mpi::traits::Communicator;
use sharedfp_rma::Comm;
use sharedfp_rma::sync::lock;

pub use crate::context::Call as Collective;
pub use crate::context::closing::{rescue_at_exit, rescue_in_time};
pub use crate::context::server::is_progress_thread;
use crate::context::variables::CLIENT_CACHES;
pub use crate::context::variables::{Variable, name_unknown_variables, one_of};
use crate::context::{Call, Contribution, Team};
pub use crate::hash::fingerprint;
pub use crate::layout::{Axis, Part, TypeMap};
pub use crate::store::forget_stale_name;
use crate::store::{FileSystem, is_coherent_under_locks};
use crate::{Error, File, Result, wire};

const CALL: Call = Call::DropIn;

/// A caller's code travels as an error number from this on, which no system call gives.
const FIRST_CODE: i32 = 1 << 20;

/// Why ranks did not agree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The caller's own reason, from the lowest rank that gave one.
    Code(i32),
    /// The ranks differ in their calls or arguments.
    NotSame,
}

impl Refusal {
    /// Gives `None` for any other error.
    pub fn of(error: &Error) -> Option<Self> {
        let code = error.raw_os_error().filter(|&code| code >= FIRST_CODE);
        code.map(|code| Self::Code(code - FIRST_CODE))
            .or(error.is_mismatch().then_some(Self::NotSame))
    }
}

fn coded(code: i32) -> Error {
    Error::os(io::Error::from_raw_os_error(FIRST_CODE + code))
}

/// Takes part in a `call` on `file` only to have it fail on all ranks, and change nothing. Gives the error
/// that they all get. Collective.
pub fn refuse(file: &mut File, call: Call, code: i32) -> Error {
    file.fail_together(call, coded(code))
}

/// Whether the MPI library may know how to lay a new file at `path` out over its servers.
pub fn takes_layout_hints(path: &Path) -> bool {
    FileSystem::holding(path).takes_layout_hints()
}

/// Whether a library's shared pointer can lose records of `path` between hosts. It is a word in a file
/// beside that, which the library locks, and trusts the lock to keep the hosts' caches in step.
pub fn breaks_stock_pointer(path: &Path) -> bool {
    CLIENT_CACHES.read().ok().flatten().unwrap_or_else(|| !is_coherent_under_locks(path))
}

/// The ranks of one opening. Dropping it is collective, unless it is a file's.
#[derive(Debug)]
pub struct Ranks {
    team: Mutex<Team>,
    comm: Arc<Comm>,
    nodes: usize,
}

impl Ranks {
    /// Collective.
    pub fn new<C: Communicator + ?Sized>(comm: &C) -> Result<Self> {
        Team::open(comm, Call::Open, "a file".into(), Ok(0)).map(Self::from_team)
    }

    /// Those of `file`. Their calls take turns with its collective ones, and are compared with those.
    pub fn of(file: &File) -> Self {
        Self::from_team(file.twin_team())
    }

    fn from_team(team: Team) -> Self {
        Self { comm: Arc::clone(team.comm()), nodes: team.nodes(), team: team.into() }
    }

    /// How many there are. Not collective.
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// The most that one node has. Not collective.
    pub fn most_on_a_node(&self) -> usize {
        self.team().topology().most_ranks_on_a_node()
    }

    /// Makes another communicator of them. Collective.
    pub fn duplicate(&self) -> Result<Comm> {
        self.team().duplicate(CALL)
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
    pub fn agree(&self, argument: [u64; 2], amount: std::result::Result<u64, i32>) -> Result<u64> {
        let own = amount.map(|amount| Contribution { argument, amount }).map_err(coded);
        Ok(self.team().round(CALL, own, |_| Ok(0))?.total)
    }

    /// For each index, the largest of all ranks' values. Collective.
    pub fn max<const N: usize>(&self, own: [u64; N]) -> Result<[u64; N]> {
        self.team().max(CALL, &own)?.try_into().map_err(|_| wire::garbled())
    }

    /// For each index, the sum of all ranks' values. Collective.
    pub fn sum(&self, own: &[u64]) -> Result<Vec<u64>> {
        self.team().sum(CALL, own)
    }

    /// Collective.
    pub fn close(&self) -> Result<()> {
        self.team().close()
    }

    fn team(&self) -> MutexGuard<'_, Team> {
        lock(&self.team)
    }
}
