//! The transactions of the range table. The payload's output of each that can grant is a
//! [`Woken`](super::queue::Woken).

use bytemuck::{Pod, Zeroable};

use super::layout::{Front, HELD, NESTED, Node, PASSING, SLOTS, State, Status, TableShape};
use super::nesting::{CYCLE, UPGRADE};
use super::policy::{Entry, LockRequest, Owner};
use super::queue::{Obstacle, WakeList};
use super::slots::{FreeSlot, TakeSlot};
use super::store::Store;
use crate::Result;
use crate::protocol::fabric::{Epoch, Payload, Transaction};
use crate::protocol::list::{END, Id};
use crate::protocol::waiting::{LockState, NOBODY};

/// In place of a group that does not fit.
pub const FULL: u64 = u64::MAX;

/// What a request does if it cannot be granted.
pub const GIVES_UP: u32 = 0;
pub const SLEEPS: u32 = 1;
pub const POLLS: u32 = 2;

/// The requests in a payload, as those of `owner`.
#[inline]
pub(super) fn entries(input: &[u8], owner: Owner) -> impl ExactSizeIterator<Item = Entry> + Clone {
    let requests = input.chunks_exact(size_of::<LockRequest>()).map(bytemuck::pod_read_unaligned);
    requests.map(move |request| Entry { request, owner })
}

/// Asks for the locks in the payload. The reply's value is their group.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Join {
    pub(super) shape: TableShape,
    pub(super) owner: Owner,
    /// The [`State`] in which it would wait, as far as the owner knows.
    pub(super) state: u32,
    pub(super) if_blocked: u32,
}

impl Transaction for Join {
    const REVISITS: bool = true;
    type Reply = LockState;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<LockState> {
        let woken = &mut WakeList::new(payload.output);
        let (front, mut wanted) = (epoch.load::<Front>(0)?, entries(payload.input, self.owner));
        if let (Some(entry), 0) = (wanted.next(), wanted.len()) {
            let tried =
                TakeSlot { entry, room: self.shape.room_for(entry.request) }.on(epoch, &front)?;
            if tried.value != END || tried.blocker != NOBODY && self.if_blocked == GIVES_UP {
                return Ok(tried);
            }
        }
        Store::with(epoch, self.shape, front, |store| {
            let (wanted, mut state) = (entries(payload.input, self.owner), self.state as State);
            let mut obstacle = store.first_obstacle(wanted.clone(), state == PASSING)?;
            if obstacle.is_some() && state == NESTED && store.is_awaited(self.owner)? {
                state = PASSING;
                obstacle = store.first_obstacle(wanted.clone(), true)?;
            }
            let Some(obstacle) = obstacle else {
                let group = store.insert(wanted, Status { state: HELD, ..Status::zeroed() })?;
                return Ok(LockState { blocker: NOBODY, value: group.unwrap_or(FULL) });
            };
            if self.if_blocked == GIVES_UP {
                let holder = store.first_obstacle(wanted, true)?.unwrap_or(obstacle);
                return Ok(LockState { blocker: holder.owner.rank.into(), value: END });
            }
            let wants_wake_up = (self.if_blocked == SLEEPS).into();
            let status = Status { state, wants_wake_up, watched: obstacle.id as u32 };
            let value = self.queue(store, &wanted.collect::<Vec<_>>(), status, woken)?;
            Ok(LockState { blocker: obstacle.owner.rank.into(), value })
        })
    }
}

impl Join {
    fn queue(
        self,
        store: &mut Store<'_, impl Epoch>,
        wanted: &[Entry],
        status: Status,
        woken: &mut WakeList<'_>,
    ) -> Result<u64> {
        if matches!(status.state, NESTED | PASSING) && store.is_shared_upgrade(wanted)? {
            return Ok(UPGRADE);
        } else if status.state == PASSING && store.closes_cycle(self.owner, wanted)? {
            return Ok(CYCLE);
        }
        let may_promote = store.pool.nested > 0;
        let Some(group) = store.insert(wanted.iter().copied(), status)? else { return Ok(FULL) };
        self.shape.watchers_of(status.watched.into()).push_back(store.epoch, group)?;
        if may_promote {
            store.promote_holders(wanted, woken)?;
        }
        Ok(group)
    }
}

impl<E: Epoch> Store<'_, E> {
    fn first_obstacle(
        &mut self,
        mut arriving: impl Iterator<Item = Entry>,
        passes: bool,
    ) -> Result<Option<Obstacle>> {
        arriving.find_map(|entry| self.obstacle(&entry, None, passes).transpose()).transpose()
    }
}

/// Gives up a group that is held.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Release {
    pub(super) shape: TableShape,
    pub(super) group: Id,
}

impl Transaction for Release {
    const REVISITS: bool = true;
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<()> {
        let (woken, front) = (&mut WakeList::new(payload.output), epoch.load::<Front>(0)?);
        if self.group <= SLOTS && FreeSlot(self.group).on(epoch, front.counts)? == 0 {
            return Ok(());
        }
        Store::with(epoch, self.shape, front, |store| store.withdraw(self.group, woken))
    }
}

/// Tells whether a group that was queued has been granted, and if not, who holds it up. It then
/// stops waiting if `leaves` is not 0.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Check {
    pub(super) release: Release,
    pub(super) leaves: u64,
}

impl Transaction for Check {
    const REVISITS: bool = true;
    type Reply = LockState;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<LockState> {
        let Release { shape, group } = self.release;
        let (woken, front) = (&mut WakeList::new(payload.output), epoch.load(0)?);
        Store::with(epoch, shape, front, |store| {
            let first = store.node(group)?;
            if first.status.state == HELD {
                return Ok(LockState { blocker: NOBODY, value: 0 });
            }
            let (nearest, mut waiter) = store.in_the_way_of(&first)?;
            let mut blocker = nearest;
            if self.leaves != 0 {
                // A waiter in the way waits for someone itself, and in the end for a holder.
                while let Some(next) = waiter {
                    (blocker, waiter) = store.in_the_way_of(&next)?;
                }
                store.unwatch(&first)?;
                store.withdraw(group, woken)?;
            }
            Ok(LockState { blocker: blocker.rank.into(), value: nearest.rank.into() })
        })
    }
}

impl<E: Epoch> Store<'_, E> {
    /// A holder in the way of a waiting group, or else a waiter with its first node.
    fn in_the_way_of(&mut self, first: &Node) -> Result<(Owner, Option<Node>)> {
        if let Some(holder) =
            self.search_group(first, |store, _, node| store.holder(&node.entry))?
        {
            return Ok((holder.owner, None));
        }
        let group = self.node(first.status.watched.into())?.group;
        self.node(group).map(|first| (first.entry.owner, Some(first)))
    }
}

/// Fetches more ranks to wake, after a transaction that has filled its output.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TakeUnwoken(pub(super) TableShape);

impl Transaction for TakeUnwoken {
    const REVISITS: bool = true;
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<()> {
        let (woken, front) = (&mut WakeList::new(payload.output), epoch.load(0)?);
        Store::with(epoch, self.0, front, |store| store.take_unwoken(woken))
    }
}

/// Tells by 1 or 0 whether anyone waits for something that `owner` holds.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IsAwaited {
    pub(super) shape: TableShape,
    pub(super) owner: Owner,
}

impl Transaction for IsAwaited {
    type Reply = u64;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<u64> {
        let front = epoch.load(0)?;
        Store::with(epoch, self.shape, front, |store| store.is_awaited(self.owner).map(u64::from))
    }
}
