//! What all handles of one communicator share.

use std::sync::{Arc, Mutex, Weak};

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use sharedfp_rma::Comm;
use sharedfp_rma::sync::lock;

use super::arena::Arena;
use super::channel::Notice;
use super::inbox::Inbox;
use super::server::Endpoint;
use super::{Place, Topology};
use crate::Result;
use crate::protocol::agreement::Tree;

/// Whether threads of ours may call MPI.
pub fn may_use_threads() -> bool {
    sharedfp_rma::thread_level() == Threading::Multiple
}

/// This process's contexts, for a wait that must listen on all of them.
static CONTEXTS: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());

/// It is made at the first opening on a communicator, and lasts as long as that or any handle.
#[derive(Debug)]
pub struct Context {
    pub comm: Arc<Comm>,
    pub topology: Topology,
    pub(super) tree: Arc<Tree>,
    pub(super) arena: Arena,
    pub(super) inbox: Arc<Inbox>,
    pub(super) endpoint: Endpoint,
}

impl Context {
    /// Whether a context of the whole job shows that, as the one of `run` can.
    pub fn is_job_on_one_node() -> bool {
        Self::all().iter().any(|it| it.is_whole_job() && it.topology.nodes().len() == 1)
    }

    pub(super) fn is_whole_job(&self) -> bool {
        usize::try_from(SimpleCommunicator::world().size()) == Ok(self.comm.size())
    }

    /// Collective.
    pub(super) fn new(comm: Comm, place: Place) -> Result<Arc<Self>> {
        let topology = Topology::survey(&comm, place)?;
        let comm = Arc::new(comm);
        let inbox = Arc::new(Inbox::new(Arc::clone(&comm)));
        let context = Arc::new(Self {
            tree: Arc::new(Tree::new(topology.nodes(), comm.rank())),
            arena: Arena::new(topology.neighbours().len(), Arc::clone(&inbox)),
            endpoint: Endpoint::default(),
            comm,
            topology,
            inbox,
        });
        let mut contexts = lock(&CONTEXTS);
        contexts.retain(|context| context.strong_count() > 0);
        contexts.push(Arc::downgrade(&context));
        Ok(context)
    }

    pub(super) fn all() -> Vec<Arc<Self>> {
        lock(&CONTEXTS).iter().filter_map(Weak::upgrade).collect()
    }

    /// Tells all other ranks.
    pub(super) fn announce(&self, key: u64, notice: Notice) -> Result<()> {
        let state = &mut *self.inbox.state();
        if !matches!(notice, Notice::Dropped(_)) {
            self.inbox.note_break(state);
        }
        let mut others = (0..self.comm.size()).filter(|&rank| rank != self.comm.rank());
        others.try_for_each(|rank| self.inbox.post(state, rank, key, &notice))
    }
}
