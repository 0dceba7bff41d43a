//! Adding, finding and removing requests in the window.

use std::mem::offset_of;

use bytemuck::Zeroable;

use super::layout::{
    Bucket, Front, HELD, NESTED, Node, POOL, Pool, Record, SLOTS, Slot, State, Status, TableShape,
};
use super::policy::Entry;
use crate::Result;
use crate::protocol::fabric::Epoch;
use crate::protocol::list::{END, Id, Links};

/// The window, during one epoch. Its counters are written back at the end.
pub(super) struct Store<'e, E> {
    pub epoch: &'e mut E,
    pub shape: TableShape,
    pub front: Front,
    pub pool: Pool,
}

impl<E: Epoch> Store<'_, E> {
    /// Runs `body` on the window, which starts with `front`.
    pub fn with<T>(
        epoch: &mut E,
        shape: TableShape,
        front: Front,
        body: impl FnOnce(&mut Store<'_, E>) -> Result<T>,
    ) -> Result<T> {
        let pool = epoch.load(POOL)?;
        let mut store = Store { epoch, shape, front, pool };
        let value = body(&mut store)?;
        if bytemuck::bytes_of(&store.front.counts) != bytemuck::bytes_of(&front.counts) {
            store.epoch.store(offset_of!(Front, counts), store.front.counts)?;
        }
        if bytemuck::bytes_of(&store.pool) != bytemuck::bytes_of(&pool) {
            store.epoch.store(POOL, store.pool)?;
        }
        Ok(value)
    }

    #[inline]
    pub fn node(&mut self, id: Id) -> Result<Node> {
        self.epoch.load(self.shape.record(id))
    }

    pub fn bucket(&mut self, entry: &Entry) -> Result<Bucket> {
        match self.front.counts.nodes {
            0 => Ok(Bucket::zeroed()),
            _ => self.epoch.load(self.shape.bucket(entry.request)),
        }
    }

    /// Shows `visit` the nodes from `id` on, by the link that `step` picks, until it returns `Some`.
    #[inline]
    pub fn search<T>(
        &mut self,
        mut id: Id,
        step: impl Fn(Links) -> Id,
        mut visit: impl FnMut(Id, &Node) -> Option<T>,
    ) -> Result<Option<T>> {
        while id != END {
            let node = self.node(id)?;
            if let Some(found) = visit(id, &node) {
                return Ok(Some(found));
            }
            id = step(node.peers);
        }
        Ok(None)
    }

    /// The same for the nodes of the group that starts with `first`.
    #[inline]
    pub fn search_group<T>(
        &mut self,
        first: &Node,
        mut visit: impl FnMut(&mut Self, Id, &Node) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (mut id, mut node) = (first.group, *first);
        loop {
            match visit(self, id, &node)? {
                None if node.next_in_group != END => id = node.next_in_group,
                ended => return Ok(ended),
            }
            node = self.node(id)?;
        }
    }

    pub fn for_group(
        &mut self,
        first: &Node,
        mut visit: impl FnMut(&mut Self, Id, &Node) -> Result<()>,
    ) -> Result<()> {
        self.search_group(first, |store, id, node| visit(store, id, node).map(|()| None::<()>))?;
        Ok(())
    }

    /// Adds a group of entries, unless there are none or they don't fit.
    pub fn insert(
        &mut self,
        mut entries: impl ExactSizeIterator<Item = Entry>,
        status: Status,
    ) -> Result<Option<Id>> {
        let total = self.front.requests() + entries.len() as u64;
        let Some(first) = entries.next().filter(|it| total <= self.shape.room_for(it.request))
        else {
            return Ok(None);
        };
        if let (HELD, 0, Some(id)) = (status.state, entries.len(), self.front.free_slot()) {
            return self.set_slot(id, Slot::of(first)).map(|()| Some(id));
        }
        self.pool.last_ticket += 1;
        self.count(status.state, 1);
        let (group, ticket) = (self.allocate()?, self.pool.last_ticket);
        let mut id = group;
        let mut next = Some(first);
        while let Some(entry) = next {
            next = entries.next();
            let next_in_group = if next.is_some() { self.allocate()? } else { END };
            let node = Node { entry, ticket, group, next_in_group, status, peers: Links::zeroed() };
            self.epoch.store(self.shape.record(id), node)?;
            self.shape.peers(entry.request, status.state).push_back(self.epoch, id)?;
            id = next_in_group;
        }
        self.shape.groups_of(first.owner.rank).push_front(self.epoch, group)?;
        Ok(Some(group))
    }

    /// Frees a group, and shows `freed` the id of each of its requests.
    pub fn remove(
        &mut self,
        group: Id,
        mut freed: impl FnMut(&mut Self, Id) -> Result<()>,
    ) -> Result<()> {
        if group <= SLOTS {
            self.set_slot(group, Slot::zeroed())?;
            return freed(self, group);
        }
        let first = self.node(group)?;
        self.count(first.status.state, -1);
        self.shape.groups_of(first.entry.owner.rank).remove(self.epoch, group)?;
        self.for_group(&first, |store, id, node| {
            store.shape.peers(node.entry.request, first.status.state).remove(store.epoch, id)?;
            store.epoch.store(store.link_in_group(id), store.pool.first_free)?;
            store.pool.first_free = id;
            store.front.counts.nodes -= 1;
            freed(store, id)
        })
    }

    /// Changes the status of the waiting group that starts with `first`.
    pub fn set_status(&mut self, first: &Node, status: Status) -> Result<()> {
        self.count(first.status.state, -1);
        self.count(status.state, 1);
        self.epoch
            .store(self.shape.record(first.group) + offset_of!(Record, node.status), status)?;
        if status.state != HELD {
            return Ok(());
        }
        self.for_group(first, |store, id, node| {
            store.shape.peers(node.entry.request, first.status.state).remove(store.epoch, id)?;
            store.shape.peers(node.entry.request, HELD).push_back(store.epoch, id)
        })
    }

    fn count(&mut self, state: State, change: i32) {
        let (waiting, nested) = (&mut self.front.counts.waiting_groups, &mut self.pool.nested);
        *waiting = waiting.wrapping_add_signed(if state == HELD { 0 } else { change });
        *nested = nested.wrapping_add_signed(if state == NESTED { change.into() } else { 0 });
    }

    fn allocate(&mut self) -> Result<Id> {
        self.front.counts.nodes += 1;
        let id = self.pool.first_free;
        if id == END {
            return Ok(SLOTS + Id::from(self.front.counts.nodes));
        }
        self.pool.first_free = self.epoch.load(self.link_in_group(id))?;
        Ok(id)
    }

    fn set_slot(&mut self, id: Id, slot: Slot) -> Result<()> {
        self.front.slots[id as usize - 1] = slot;
        self.epoch.store(Slot::at(id), slot)
    }

    fn link_in_group(&self, id: Id) -> usize {
        self.shape.record(id) + offset_of!(Record, node.next_in_group)
    }
}
