//! What all files and locks of one communicator share, and how each of them uses that.
//!
//! | Part | Is |
//! |---|---|
//! | [`Context`] | A private communicator, the [`topology`], the node's [`arena`] and an [`inbox`] |
//! | [`Handle`] | What one file or lock has of the context, and its waits for other ranks |
//! | [`Team`] | Its collective calls, from opening to [`closing`] |
//! | [`requests`] | Its nonblocking calls, and the thread that runs them |
//! | [`server`] | Objects that one rank keeps for the others, and the procedures on them |
//! | [`transport`] | The three fabrics, and the choice among them |
//! | [`deadlock`] | Finds ranks that wait for each other |

mod arena;
pub mod closing;
mod deadlock;
mod environment;
mod handle;
mod inbox;
mod requests;
pub mod server;
mod team;
mod topology;
pub mod transport;
pub mod variables;

use std::sync::{Arc, Mutex, Weak};

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use sharedfp_rma::sync::lock;
pub use sharedfp_rma::threads;
use sharedfp_rma::{Comm, Tag};

use self::arena::Arena;
pub use self::arena::Block;
pub use self::environment::Environment;
pub use self::handle::{Handle, IS_FAILING};
use self::inbox::Inbox;
pub use self::requests::{Back, RequestQueue};
use self::server::Endpoint;
pub use self::team::Team;
pub use self::topology::{Place, Topology};
pub use self::transport::{Home, Routing};
use crate::Result;
use crate::protocol::agreement::Tree;
pub use crate::protocol::agreement::{Call, Contribution};

/// The kinds of message on the private communicator. The tags above these are leased.
const INBOX: Tag = 0;
const REQUEST: Tag = 1;

/// This process's contexts, for a wait that must listen on all of them.
static CONTEXTS: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());

/// It is made at the first opening on a communicator, and lasts as long as that or any handle.
#[derive(Debug)]
pub struct Context {
    pub comm: Arc<Comm>,
    pub topology: Topology,
    tree: Arc<Tree>,
    arena: Arena,
    inbox: Arc<Inbox>,
    endpoint: Endpoint,
}

impl Context {
    /// Whether a context of the whole job shows that, as the one of `run` can.
    pub fn is_job_on_one_node() -> bool {
        let world = usize::try_from(SimpleCommunicator::world().size());
        Self::all().iter().any(|it| Ok(it.comm.size()) == world && it.topology.nodes().len() == 1)
    }

    /// Collective.
    fn new(comm: Comm, place: Place) -> Result<Arc<Self>> {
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

    fn all() -> Vec<Arc<Self>> {
        lock(&CONTEXTS).iter().filter_map(Weak::upgrade).collect()
    }
}
