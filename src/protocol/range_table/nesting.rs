//! Owners that wait while they hold something.
//!
//! Once another waits for what it holds, such an owner *passes* the queue, since those in the queue
//! may be waiting for it. It then waits only for holders. So a wait that can never end is a cycle
//! of holders, and the request that would close one is refused.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::layout::{HELD, NESTED, Node, PASSING, Status};
use super::policy::{Entry, Owner};
use super::queue::WakeList;
use super::store::Store;
use crate::protocol::fabric::Epoch;
use crate::protocol::list::END;
use crate::{Error, Result};

/// Why a request is refused. These stand in place of a group.
pub const UPGRADE: u64 = u64::MAX - 1;
pub const CYCLE: u64 = u64::MAX - 2;

#[cold]
pub(super) fn deadlock(refusal: u64) -> Error {
    let (cause, hint) = match refusal {
        UPGRADE => (
            "upgrading a read lock that another holder shares could deadlock",
            "release it and then ask for the write lock",
        ),
        _ => (
            "its holder is waiting for a lock that this thread holds",
            "release that, or ask for both in one group",
        ),
    };
    Error::new(ErrorKind::Deadlock, cause).hint(hint)
}

impl<E: Epoch> Store<'_, E> {
    /// Whether anyone waits for something that `owner` holds. It is not waiting itself.
    pub fn is_awaited(&mut self, owner: Owner) -> Result<bool> {
        if self.front.counts.waiting_groups == 0 {
            return Ok(false);
        }
        self.holds_any(owner, |store, held| {
            let bucket = store.bucket(held)?;
            Ok(store.waiter_before(&bucket, held, None)?.is_some())
        })
    }

    /// Whether one of `wanted` would wait to upgrade a read lock that another shares.
    pub fn is_shared_upgrade(&mut self, wanted: &[Entry]) -> Result<bool> {
        for entry in wanted.iter().filter(|entry| entry.request.writes != 0) {
            let upgrades = |_: &mut Self, held: &Entry| Ok(entry.request.upgrades(held.request));
            if self.holder(entry)?.is_some() && self.holds_any(entry.owner, upgrades)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the holders of `wanted`, or those for which they wait in turn, wait for `me`.
    pub fn closes_cycle(&mut self, me: Owner, wanted: &[Entry]) -> Result<bool> {
        let (mut followed, mut holders) = (BTreeSet::new(), BTreeSet::new());
        wanted.iter().try_for_each(|entry| self.add_holders(entry, &mut holders))?;
        while let Some(holder) = holders.pop_first() {
            if holder == me {
                return Ok(true);
            } else if followed.insert(holder)
                && let Some(first) = self.waiting_group(holder)?
            {
                self.for_group(&first, |store, _, node| {
                    store.add_holders(&node.entry, &mut holders)
                })?;
            }
        }
        Ok(false)
    }

    /// Lets the holders of `wanted`, for which another has begun to wait, pass the queue.
    pub fn promote_holders(&mut self, wanted: &[Entry], woken: &mut WakeList<'_>) -> Result<()> {
        let (mut holders, mut promoted) = (BTreeSet::new(), Vec::new());
        wanted.iter().try_for_each(|entry| self.add_holders(entry, &mut holders))?;
        for holder in holders {
            if let Some(first) = self.waiting_group(holder)?.filter(|it| it.status.state == NESTED)
            {
                self.unwatch(&first)?;
                self.set_status(&first, Status { state: PASSING, ..first.status })?;
                promoted.push(first.group);
            }
        }
        self.settle(promoted, woken)
    }

    fn add_holders(&mut self, entry: &Entry, holders: &mut BTreeSet<Owner>) -> Result<()> {
        let bucket = self.bucket(entry)?;
        self.search_holders(&bucket, entry, |holder| {
            holders.insert(holder.owner);
            None::<()>
        })?;
        Ok(())
    }

    /// The first node of the group for which `owner` waits, which can only be its newest.
    fn waiting_group(&mut self, owner: Owner) -> Result<Option<Node>> {
        let newest = self.search_groups(owner, |_, first| Ok(Some(*first)))?;
        Ok(newest.filter(|first| first.status.state != HELD))
    }

    /// Whether `owner`, which is not waiting, holds an entry that passes the `test`.
    fn holds_any(
        &mut self,
        owner: Owner,
        test: impl Fn(&mut Self, &Entry) -> Result<bool>,
    ) -> Result<bool> {
        let front = self.front;
        for (_, held) in front.holders() {
            if held.owner == owner && test(self, &held)? {
                return Ok(true);
            }
        }
        let test = |store: &mut Self, _, node: &Node| Ok(test(store, &node.entry)?.then_some(()));
        Ok(self.search_groups(owner, |store, first| store.search_group(first, test))?.is_some())
    }

    /// Shows `visit` the first nodes of the groups of `owner`, newest first, until it gives `Some`.
    fn search_groups<T>(
        &mut self,
        owner: Owner,
        mut visit: impl FnMut(&mut Self, &Node) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let list = self.shape.groups_of(owner.rank);
        let mut group = list.next(self.epoch, END)?;
        while group != END {
            let first = self.node(group)?;
            if first.entry.owner == owner
                && let Some(found) = visit(self, &first)?
            {
                return Ok(Some(found));
            }
            group = list.next(self.epoch, group)?;
        }
        Ok(None)
    }
}
