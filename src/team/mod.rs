//! The ranks that opened something together: their private communicator, their nodes, and the
//! [rounds](round) that their collective calls are made of.

mod call;
mod closing;
mod links;
pub mod mailbox;
mod pool;
mod round;
mod tree;

use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::{Backoff, Comm, MemoryKey, SharedMemory, Tag};

pub use self::call::Call;
pub use self::closing::Closing;
use self::links::Links;
pub use self::round::Ballot;
use self::tree::Tree;
use crate::hash::fingerprint;
use crate::node::{NodeMemory, Place};
use crate::{Error, Result};

/// The kinds of message on a team's private communicator.
pub mod tag {
    use sharedfp_rma::Tag;

    pub const NEVER_SENT: Tag = 0;
    pub const NOTE: Tag = 1;
    pub const ERROR: Tag = 2;
    pub const MEMORY_KEY: Tag = 3;
    /// This and those above it are handed out as they are needed.
    pub const FIRST_FREE: Tag = 4;
}

/// The ranks that opened something together.
#[derive(Debug)]
pub struct Team {
    links: Links,
    parent: Option<usize>,
    /// Each child, and its subtree's amount in the current round.
    children: Vec<(usize, u64)>,
    nodes: usize,
    first_off_home_node: Option<usize>,
    members: u64,
    free_tag: Tag,
    most_ranks_on_a_node: usize,
    /// Where a leader joins its group's pieces.
    pooled: Vec<u8>,
    closed: bool,
}

impl Team {
    /// Collective, as the first step of `call`.
    pub fn new<C: mpi::traits::Communicator + ?Sized>(comm: &C, call: Call) -> Result<Self> {
        let comm = Arc::new(Backoff::report_waits_of(call.name(), || Comm::duplicate(comm))?);
        let here = Place::here();
        let places = comm.all_gather(here.clone().unwrap_or(Place::zeroed()))?;
        let mut nodes: Vec<u64> = places.iter().map(|place| place.node).collect();
        let first_off_home_node = nodes.iter().position(|&node| node != nodes[0]);
        let Tree { group, parent, children } = Tree::new(&nodes, comm.rank());
        nodes.sort_unstable();
        let most_ranks_on_a_node = nodes.chunk_by(u64::eq).map(<[u64]>::len).max().unwrap_or(1);
        nodes.dedup();
        let words = group.len() * (mailbox::WORDS_PER_MEMBER + pool::WORDS_PER_MEMBER);
        let leads = group.len() > 1 && group.start == comm.rank();
        let pooled = Vec::with_capacity(if leads { group.len() * pool::LONGEST_PIECE } else { 0 });
        let mut team = Self {
            links: Links { comm, group, mailboxes: None, round: 0, backoff: Backoff::new() },
            parent,
            children: children.into_iter().map(|child| (child, 0)).collect(),
            nodes: nodes.len(),
            first_off_home_node,
            most_ranks_on_a_node,
            pooled,
            closed: false,
            free_tag: tag::FIRST_FREE,
            members: fingerprint(places),
        };
        team.agree(call, here)?;
        team.links.mailboxes = Some(team.share_memory(call, words)?);
        Ok(team)
    }

    pub fn comm(&self) -> &Arc<Comm> {
        &self.links.comm
    }

    pub fn rank(&self) -> usize {
        self.comm().rank()
    }

    pub fn size(&self) -> usize {
        self.comm().size()
    }

    /// How many nodes the ranks are on.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    pub fn most_ranks_on_a_node(&self) -> usize {
        self.most_ranks_on_a_node
    }

    /// Whether this is the lowest rank that is not on rank 0's node.
    pub fn is_first_off_home_node(&self) -> bool {
        self.first_off_home_node == Some(self.rank())
    }

    /// Equal for teams of the same processes in the same order.
    pub fn members(&self) -> u64 {
        self.members
    }

    /// A tag that nothing else uses. All ranks take theirs in the same order.
    pub fn take_tag(&mut self) -> Tag {
        self.free_tag += 1;
        self.free_tag - 1
    }

    /// Runs a call that is not collective, and names it in its error.
    ///
    /// The thread is checked even on paths that make no MPI call, so that a program that works on
    /// one node also works on two.
    #[inline]
    pub fn independent<T>(
        &self,
        call: &'static str,
        path: Option<&Path>,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let result = sharedfp_rma::check_thread().map_err(Error::from).and_then(|()| body());
        result.map_err(|error| error.on_rank(self.rank()).during(call, path))
    }

    /// Keeps this rank from sleeping in rounds, because others' RMA needs it to poll.
    pub fn stay_awake(&mut self) {
        self.links.backoff = Backoff::sleepless();
    }

    /// Gives each group `words` zeroed words of its own. Collective.
    pub fn share_memory(&mut self, call: Call, words: usize) -> Result<NodeMemory> {
        let comm = Arc::clone(self.comm());
        let group = self.links.group.clone();
        let shared = if comm.rank() == group.start {
            let made = SharedMemory::create(words);
            let key = made.as_ref().map_or(MemoryKey::zeroed(), SharedMemory::key);
            group.skip(1).try_for_each(|member| comm.send(member, tag::MEMORY_KEY, &[key]))?;
            made
        } else {
            let mut key = [MemoryKey::zeroed()];
            comm.receive(group.start, tag::MEMORY_KEY, &mut key)?;
            SharedMemory::attach(key[0])
        };
        Ok(NodeMemory { shared: self.agree(call, shared.map_err(Error::from))?, comm })
    }

    /// Returns `root`'s `values`. Collective.
    pub fn broadcast<T: Pod>(&self, root: usize, values: &[T]) -> Result<Vec<T>> {
        let len = self.comm().broadcast(root, values.len())?;
        let mut values = if self.rank() == root { values.to_vec() } else { vec![T::zeroed(); len] };
        self.comm().broadcast_into(root, &mut values)?;
        Ok(values)
    }

    /// Each rank's node. Collective.
    pub fn node_of_each_rank(&self) -> Result<Vec<u64>> {
        Ok(self.comm().all_gather(Place::here()?.node)?)
    }
}
