//! What the ranks that log to one file must know of each other, though none waits for another to begin:
//! how many have given up the shared pointer, and where each node's ranks meet.

use bytemuck::{Pod, Zeroable};

use super::fabric::{Epoch, Fabric, Layout, Payload, Registry, Transaction};
use super::words::WORD;
use crate::Result;

/// The name of a node's memory, which is never all zeros.
pub type Key = [u64; 2];

/// A count in the home's window, and then a key for each node.
#[derive(Debug, Clone, Copy)]
pub struct Loggers {
    at: usize,
    nodes: usize,
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Count>();
    registry.add::<Meet>();
}

impl Loggers {
    /// For a place after the bytes of `layout` in the window.
    pub fn after(layout: Layout, nodes: usize) -> Self {
        Self { at: layout.bytes.next_multiple_of(WORD), nodes }
    }

    /// The window up to its end.
    pub fn layout(self) -> Layout {
        Layout { words: 0, bytes: self.key_at(self.nodes) }
    }

    /// Counts this rank if it `joins`, and tells whether all have.
    pub fn are_all(self, fabric: &impl Fabric, joins: bool) -> Result<bool> {
        Ok(fabric.transact(Count { at: self.at, more: joins.into() })? == fabric.size())
    }

    /// The first memory that a rank of this `node` has offered, which may be `own`.
    pub fn meet(self, fabric: &impl Fabric, node: usize, own: Option<Key>) -> Result<Option<Key>> {
        let key = fabric.transact(Meet { at: self.key_at(node), own: own.unwrap_or(NONE) })?;
        Ok((key != NONE).then_some(key))
    }

    fn key_at(self, node: usize) -> usize {
        self.at + WORD + node * size_of::<Key>()
    }
}

const NONE: Key = [0; 2];

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Count {
    at: usize,
    more: usize,
}

impl Transaction for Count {
    type Reply = usize;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<usize> {
        let count = epoch.load::<usize>(self.at)? + self.more;
        epoch.store(self.at, count).map(|()| count)
    }
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Meet {
    at: usize,
    own: Key,
}

impl Transaction for Meet {
    type Reply = Key;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<Key> {
        match epoch.load(self.at)? {
            first if first != NONE => Ok(first),
            _ => epoch.store(self.at, self.own).map(|()| self.own),
        }
    }
}
