//! The claims in the home's window: a hash table with chains, over a pool of nodes.
//!
//! A chain is in order of arrival, and the nodes of one request are linked as a *group*.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::policy::{Claim, Entry};
use crate::Result;
use crate::fabric::Epoch;
use crate::hash::spread;

/// A node's number, from 1, so that the zeroed window links nothing.
pub type Id = u64;
pub const END: Id = 0;

const ID: usize = size_of::<Id>();

/// The sizes of the window's parts: a [`Pool`], each rank's waiting group, the chains' first nodes,
/// and the nodes.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    pub(super) ranks: u32,
    /// With more than one, every claim is of a single key.
    chains: u32,
    pub(super) capacity: u64,
}

impl Shape {
    /// For `capacity` claims, fewer than 2³², of one key each.
    pub fn for_keys(ranks: usize, capacity: usize) -> Self {
        Self { chains: capacity.max(1) as u32, ..Self::for_ranges(ranks, capacity) }
    }

    /// For `capacity` claims of any span, each of which is compared with all the others.
    pub fn for_ranges(ranks: usize, capacity: usize) -> Self {
        Self { ranks: ranks as u32, chains: 1, capacity: capacity as u64 }
    }

    pub(super) fn bytes(self) -> usize {
        self.node(self.capacity + 1)
    }

    fn waiting(self, rank: u32) -> usize {
        size_of::<Pool>() + rank as usize * ID
    }

    fn chain(self, claim: Claim) -> usize {
        self.waiting(self.ranks) + spread(claim.first, self.chains) as usize * ID
    }

    fn node(self, id: Id) -> usize {
        self.waiting(self.ranks) + self.chains as usize * ID + (id as usize - 1) * size_of::<Node>()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pool {
    in_use: u64,
    /// Freed nodes, linked by `next_in_group`. While there are none, the first `in_use` are in use.
    first_free: Id,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    pub entry: Entry,
    next_in_chain: Id,
    pub next_in_group: Id,
}

/// The window, during one epoch.
pub struct Store<'e, E> {
    pub epoch: &'e mut E,
    pub shape: Shape,
}

impl<E: Epoch> Store<'_, E> {
    #[inline]
    pub fn node(&mut self, id: Id) -> Result<Node> {
        self.epoch.load(self.shape.node(id))
    }

    /// The group that `rank` waits for.
    pub fn waiting(&mut self, rank: u32) -> Result<Id> {
        self.epoch.load(self.shape.waiting(rank))
    }

    pub fn set_waiting(&mut self, rank: u32, group: Id) -> Result<()> {
        self.epoch.store(self.shape.waiting(rank), group)
    }

    pub fn set_state(&mut self, id: Id, state: u64) -> Result<()> {
        self.epoch.store(self.shape.node(id) + offset_of!(Node, entry.state), state)
    }

    /// Shows `visit` the entries that may overlap `claim`, oldest first, until it returns `Some`.
    #[inline]
    pub fn find<T>(
        &mut self,
        claim: Claim,
        mut visit: impl FnMut(Id, &Entry) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut id = self.epoch.load(self.shape.chain(claim))?;
        while id != END {
            let node = self.node(id)?;
            if let Some(found) = visit(id, &node.entry) {
                return Ok(Some(found));
            }
            id = node.next_in_chain;
        }
        Ok(None)
    }

    /// Adds a group of entries, at least one, unless they don't fit.
    #[inline]
    pub fn insert(&mut self, entries: impl ExactSizeIterator<Item = Entry>) -> Result<Option<Id>> {
        let mut pool: Pool = self.epoch.load(0)?;
        if pool.in_use + entries.len() as u64 > self.shape.capacity {
            return Ok(None);
        }
        let mut group = END;
        for entry in entries {
            pool.in_use += 1;
            let id = if pool.first_free == END { pool.in_use } else { pool.first_free };
            if pool.first_free != END {
                pool.first_free = self.node(id)?.next_in_group;
            }
            let link = self.link_to(END, entry.claim)?;
            self.epoch.store(
                self.shape.node(id),
                Node { entry, next_in_chain: END, next_in_group: group },
            )?;
            self.epoch.store(link, id)?;
            group = id;
        }
        self.epoch.store(0, pool)?;
        Ok(Some(group))
    }

    /// Takes one node out of its chain and frees it.
    #[inline]
    pub fn remove(&mut self, id: Id, node: &Node) -> Result<()> {
        let link = self.link_to(id, node.entry.claim)?;
        self.epoch.store(link, node.next_in_chain)?;
        let Pool { in_use, first_free } = self.epoch.load(0)?;
        self.epoch.store(self.shape.node(id) + offset_of!(Node, next_in_group), first_free)?;
        self.epoch.store(0, Pool { in_use: in_use - 1, first_free: id })
    }

    /// Where, in the chain of `claim`, the link to `target` is.
    #[inline]
    fn link_to(&mut self, target: Id, claim: Claim) -> Result<usize> {
        let mut link = self.shape.chain(claim);
        loop {
            match self.epoch.load(link)? {
                id if id == target || id == END => return Ok(link),
                id => link = self.shape.node(id) + offset_of!(Node, next_in_chain),
            }
        }
    }
}
