//! Who is in whose way, and granting.
//!
//! A waiting group *watches* one request that is in its way, and is looked at again only when that
//! one goes. It picks the nearest waiter before it, if there is one. So a queue is a chain, and a
//! release looks at one link, however long the chain is.

use bytemuck::Zeroable;

use super::layout::{Bucket, HELD, Node, PASSING, Status};
use super::policy::{Entry, Owner};
use super::store::Store;
use crate::Result;
use crate::protocol::fabric::Epoch;
use crate::protocol::list::{END, Id};

/// A request that is in the way.
#[derive(Clone, Copy)]
pub(super) struct Obstacle {
    pub id: Id,
    pub owner: Owner,
}

/// The ranks that a transaction has set free, each plus one, and then zeros. If it is full, more
/// may be on the window's list.
pub(super) type Woken = [u32; 16];

/// The part of a [`Woken`] that is still zeros.
pub(super) struct WakeList<'w>(&'w mut [[u8; size_of::<u32>()]]);

impl<'w> WakeList<'w> {
    #[inline]
    pub fn new(output: &'w mut [u8]) -> Self {
        output.fill(0);
        Self(output.as_chunks_mut().0)
    }

    /// Tells whether there was room.
    fn push(&mut self, owner: Owner) -> bool {
        self.0.split_off_first_mut().map(|place| *place = (owner.rank + 1).to_ne_bytes()).is_some()
    }
}

impl<E: Epoch> Store<'_, E> {
    /// Shows `visit` the held requests that exclude `entry`, until it returns `Some`.
    pub fn search_holders<T>(
        &mut self,
        bucket: &Bucket,
        entry: &Entry,
        mut visit: impl FnMut(Obstacle) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut visit = |id, held: &Entry| {
            held.excludes(entry).then(|| visit(Obstacle { id, owner: held.owner })).flatten()
        };
        let mut found = self.front.holders().find_map(|(id, held)| visit(id, &held));
        for &mode in entry.request.rival_modes() {
            if found.is_none() {
                let first = bucket.held(mode).next;
                found =
                    self.search(first, |links| links.next, |id, node| visit(id, &node.entry))?;
            }
        }
        Ok(found)
    }

    /// A held request that excludes `entry`.
    pub fn holder(&mut self, entry: &Entry) -> Result<Option<Obstacle>> {
        let bucket = self.bucket(entry)?;
        self.search_holders(&bucket, entry, Some)
    }

    /// A waiting request that excludes `entry` and came shortly before it. `queued` is its node,
    /// unless it is only arriving.
    pub fn waiter_before(
        &mut self,
        bucket: &Bucket,
        entry: &Entry,
        queued: Option<&Node>,
    ) -> Result<Option<Obstacle>> {
        let ticket = queued.map_or(u64::MAX, |node| node.ticket);
        for &mode in entry.request.rival_modes() {
            let head = bucket.waiting(mode);
            let last = match queued {
                Some(node) if mode == entry.request.mode() => node.peers.previous,
                // This spares the walk past all that came later.
                Some(_) if head.next != END && self.node(head.next)?.ticket >= ticket => END,
                _ => head.previous,
            };
            let is_in_the_way = |id, node: &Node| {
                (node.ticket < ticket && node.entry.excludes(entry))
                    .then_some(Obstacle { id, owner: node.entry.owner })
            };
            if let Some(found) = self.search(last, |links| links.previous, is_in_the_way)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// What keeps `entry` waiting. Earlier waiters do, so that nobody starves, unless it `passes`.
    pub fn obstacle(
        &mut self,
        entry: &Entry,
        queued: Option<&Node>,
        passes: bool,
    ) -> Result<Option<Obstacle>> {
        let bucket = self.bucket(entry)?;
        if !passes && let Some(waiter) = self.waiter_before(&bucket, entry, queued)? {
            return Ok(Some(waiter));
        }
        self.search_holders(&bucket, entry, Some)
    }

    pub fn unwatch(&mut self, first: &Node) -> Result<()> {
        self.shape.watchers_of(first.status.watched.into()).remove(self.epoch, first.group)
    }

    /// Takes a group out, which watches nothing, and grants what that sets free.
    pub fn withdraw(&mut self, group: Id, woken: &mut WakeList<'_>) -> Result<()> {
        let mut watchers = Vec::new();
        self.remove(group, |store, id| {
            let (list, before) = (store.shape.watchers_of(id), watchers.len());
            let mut watcher = END;
            // Each waiting group watches one request, so with all found there are no more.
            while store.front.counts.waiting_groups as usize > watchers.len() {
                watcher = list.next(store.epoch, watcher)?;
                if watcher == END {
                    break;
                }
                watchers.push(watcher);
            }
            if watchers.len() > before { list.clear(store.epoch) } else { Ok(()) }
        })?;
        self.settle(watchers, woken)
    }

    /// Grants each of these waiting groups, oldest first, or has it watch what is in its way now.
    pub fn settle(&mut self, mut groups: Vec<Id>, woken: &mut WakeList<'_>) -> Result<()> {
        if groups.len() > 1 {
            let ticketed = groups.iter().map(|&group| Ok((self.node(group)?.ticket, group)));
            let mut ticketed = ticketed.collect::<Result<Vec<_>>>()?;
            ticketed.sort_unstable();
            groups = ticketed.into_iter().map(|(_, group)| group).collect();
        }
        for group in groups {
            let first = self.node(group)?;
            let passes = first.status.state == PASSING;
            let look =
                |store: &mut Self, _, node: &Node| store.obstacle(&node.entry, Some(node), passes);
            if let Some(Obstacle { id, .. }) = self.search_group(&first, look)? {
                self.set_status(&first, Status { watched: id as u32, ..first.status })?;
                self.shape.watchers_of(id).push_back(self.epoch, group)?;
                continue;
            }
            self.set_status(&first, Status { state: HELD, ..Status::zeroed() })?;
            // Its owner waits for the wake-up, so the group outlasts its place on this list.
            if first.status.wants_wake_up != 0 && !woken.push(first.entry.owner) {
                self.shape.unwoken().push_back(self.epoch, group)?;
            }
        }
        Ok(())
    }

    /// Moves as many as fit from the window's list to `woken`.
    pub fn take_unwoken(&mut self, woken: &mut WakeList<'_>) -> Result<()> {
        let list = self.shape.unwoken();
        loop {
            match list.next(self.epoch, END)? {
                group if group != END && woken.push(self.node(group)?.entry.owner) => {
                    list.remove(self.epoch, group)?;
                }
                _ => return Ok(()),
            }
        }
    }
}
