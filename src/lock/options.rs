use std::hash::{Hash, Hasher};

use crate::context::Routing;
use crate::protocol::range_table::TableShape;
use crate::{Result, Transport};

/// How a lock queues its waiters. None lets one starve.
///
/// In shared memory, a rank that finds a lock taken keeps trying for 2 µs. Its place counts from when it
/// then queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// First come, first served. Every turn is two requests to the [home](LockOptions::home).
    #[default]
    Fifo,
    /// For a [`Mutex`](super::Mutex), the shared pointer's queue lock: a byte for each rank, served in cyclic rank
    /// order. For an [`RwLock`](super::RwLock) or a [`LockTable`](super::LockTable) it is `Fifo`.
    Waitlist,
    /// For ranks on several nodes: it gives up strict order to spare the network and the home.
    ///
    /// A [`Mutex`](super::Mutex) or [`RwLock`](super::RwLock) stays on a node until another asks for it, and readers are counted
    /// on their own node. Nodes are served in the order in which they came, and so are a node's
    /// ranks. The first waiting node asks for the lock within 256 µs, and a holder then begins at most
    /// 64 more turns, not counting the second read of a thread that is reading. That pause is 4 µs for
    /// each turn that the node had last time. A turn that has to fetch the lock takes up to three round
    /// trips, and a writer one or two more for each further node that has read. An `RwLock`'s capacity
    /// applies to each node.
    ///
    /// A node answers for the lock through a set-aside rank on it, or else a progress thread. If it has
    /// neither, it gives the lock back as soon as none of its ranks holds it or waits for it. Other
    /// nodes then cannot tell which of its ranks holds the lock: a time-out may name the holder's
    /// neighbour, and a deadlock with the holder is not detected.
    ///
    /// A [`LockTable`](super::LockTable) spreads its keys over the nodes.
    Cohort,
}

/// How to make a lock, a counter or turns. All ranks must give the same options.
///
/// The setters are not collective. The calls that make something are, and take any
/// intra-communicator, which may be freed afterwards.
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let table = sharedfp::lock::LockOptions::new().capacity(1 << 20).lock_table(&world)?;
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct LockOptions {
    pub(super) algorithm: Option<Algorithm>,
    pub(super) capacity: Option<usize>,
    pub(super) routing: Routing,
}

/// Naming the default algorithm is the same as leaving it out.
impl Hash for LockOptions {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.algorithm.unwrap_or_default(), self.capacity, self.routing).hash(state);
    }
}

impl LockOptions {
    /// The options that each type's `new` uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how a lock queues its waiters. A [`Guarded`](super::Guarded) or [`RwGuarded`](super::RwGuarded) always uses
    /// [`Algorithm::Cohort`], and refuses another.
    pub fn algorithm(&mut self, algorithm: Algorithm) -> &mut Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// Sets the rank that keeps the lock's state, which is rank 0 by default. Where a set-aside rank
    /// serves, this chooses the one on that rank's node, if there is one. A [`LockTable`](super::LockTable) that
    /// [spreads its keys](Algorithm::Cohort) has no one home, and refuses this.
    ///
    /// With [`Transport::Rma`] across hosts, Open MPI 5 still waits for rank 0 to enter MPI.
    pub fn home(&mut self, rank: usize) -> &mut Self {
        self.routing.home = Some(rank);
        self
    }

    /// Sets how many locks of a [`LockTable`](super::LockTable) or [`RwLock`](super::RwLock) can be held or waited for at once, by
    /// all ranks together: from 1 to 2²⁴, at 160 bytes each. The default is 32,768 plus the number
    /// of ranks, which the other kinds always have.
    pub fn capacity(&mut self, locks: usize) -> &mut Self {
        self.capacity = Some(locks);
        self
    }

    /// As [`OpenOptions::transport`](crate::OpenOptions::transport).
    pub fn transport(&mut self, transport: Transport) -> &mut Self {
        self.routing.transport = Some(transport);
        self
    }

    /// As [`OpenOptions::progress_thread`](crate::OpenOptions::progress_thread).
    pub fn progress_thread(&mut self, allowed: bool) -> &mut Self {
        self.routing.progress_thread = Some(allowed);
        self
    }

    /// The table of a lock that has no keys.
    pub(super) fn table_shape(&self, ranks: usize) -> Result<TableShape> {
        self.table_capacity(ranks).map(|capacity| TableShape::for_ranges(ranks, capacity))
    }

    pub(super) fn table_capacity(&self, ranks: usize) -> Result<usize> {
        TableShape::check_capacity(self.capacity.unwrap_or(32_768 + ranks))
    }
}
