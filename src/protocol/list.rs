//! Doubly linked lists in a window's bytes. Every operation takes a fixed number of transfers.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::fabric::Epoch;
use crate::Result;

/// A member's number, from 1, so that the zeroed window links nothing.
pub type Id = u64;
pub const END: Id = 0;

/// A member's neighbours. The list is a ring through its head, which is `END`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Links {
    /// At the head, the first member.
    pub next: Id,
    /// At the head, the last member.
    pub previous: Id,
}

/// Where a list's [`Links`] are. A transaction that changes one revisits what it has written.
#[derive(Debug, Clone, Copy)]
pub struct List {
    pub head: usize,
    /// Those of member 1.
    pub members: usize,
    /// Bytes from one member's to the next's.
    pub stride: usize,
}

impl List {
    /// The member after `id`, or the first one after `END`.
    #[inline]
    pub fn next(self, epoch: &mut impl Epoch, id: Id) -> Result<Id> {
        epoch.load(self.links(id) + offset_of!(Links, next))
    }

    #[inline]
    pub fn push_back(self, epoch: &mut impl Epoch, id: Id) -> Result<()> {
        let previous = epoch.load(self.head + offset_of!(Links, previous))?;
        self.insert(epoch, id, Links { next: END, previous })
    }

    #[inline]
    pub fn push_front(self, epoch: &mut impl Epoch, id: Id) -> Result<()> {
        let next = self.next(epoch, END)?;
        self.insert(epoch, id, Links { next, previous: END })
    }

    #[inline]
    pub fn remove(self, epoch: &mut impl Epoch, id: Id) -> Result<()> {
        let Links { next, previous } = epoch.load(self.links(id))?;
        self.join(epoch, previous, next)
    }

    /// Drops all members.
    #[inline]
    pub fn clear(self, epoch: &mut impl Epoch) -> Result<()> {
        epoch.store(self.head, Links::zeroed())
    }

    #[inline]
    fn insert(self, epoch: &mut impl Epoch, id: Id, links: Links) -> Result<()> {
        epoch.store(self.links(id), links)?;
        epoch.store(self.links(links.previous) + offset_of!(Links, next), id)?;
        epoch.store(self.links(links.next) + offset_of!(Links, previous), id)
    }

    #[inline]
    fn join(self, epoch: &mut impl Epoch, previous: Id, next: Id) -> Result<()> {
        epoch.store(self.links(previous) + offset_of!(Links, next), next)?;
        epoch.store(self.links(next) + offset_of!(Links, previous), previous)
    }

    #[inline]
    fn links(self, id: Id) -> usize {
        if id == END { self.head } else { self.members + (id as usize - 1) * self.stride }
    }
}
