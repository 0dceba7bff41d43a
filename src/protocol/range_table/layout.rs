//! Where things are in the window.
//!
//! | Part | Holds |
//! |---|---|
//! | [`Front`] | The first holders of single requests. Most turns touch nothing else. |
//! | [`Pool`] | The free nodes, and counters |
//! | A list | The groups that are granted, and still to be woken |
//! | A list for each rank | Its groups, newest first |
//! | [`Bucket`]s | The nodes whose keys hash alike |
//! | [`Record`]s | A [`Node`] for each request. Those of one call are linked as a *group*, which has its first node's id. |

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::policy::{Entry, LockRequest, Mode, Owner};
use crate::hash::spread;
use crate::protocol::list::{Id, Links, List};
use crate::{Error, Result};

/// As many as share a cache line with the lock of a window in shared memory. They have the first
/// ids, and of their records only the watchers are used.
pub const SLOTS: Id = 2;
const SPARE_PER_RANK: u64 = 16;

pub const POOL: usize = size_of::<Front>();
const UNWOKEN: usize = POOL + size_of::<Pool>();
const RANKS: usize = UNWOKEN + size_of::<Links>();

/// The sizes of the window's parts.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TableShape {
    ranks: u32,
    /// With more than one, every request is of a single key.
    buckets: u32,
    pub(super) capacity: u64,
}

impl TableShape {
    /// Refuses a capacity outside the documented range.
    pub fn check_capacity(capacity: usize) -> Result<usize> {
        let error = || Error::invalid(format!("a capacity of {capacity} is not from 1 to 2^24"));
        Some(capacity).filter(|capacity| (1..=1 << 24).contains(capacity)).ok_or_else(error)
    }

    /// For `capacity` requests, at most 2²⁴, of one key each.
    pub fn for_keys(ranks: usize, capacity: usize) -> Self {
        Self { buckets: (capacity / 2).max(1) as u32, ..Self::for_ranges(ranks, capacity) }
    }

    /// For `capacity` requests of any span, each of which may be compared with all the others.
    pub fn for_ranges(ranks: usize, capacity: usize) -> Self {
        Self { ranks: ranks as u32, buckets: 1, capacity: capacity as u64 }
    }

    /// How many requests there may be, once `request` is among them.
    #[inline]
    pub(super) fn room_for(self, request: LockRequest) -> u64 {
        self.capacity + u64::from(request.may_use_spare) * self.spare()
    }

    pub(super) fn bytes(self) -> usize {
        self.record(SLOTS + self.capacity + self.spare() + 1)
    }

    pub(super) fn record(self, id: Id) -> usize {
        self.nth_bucket(self.buckets.into()) + (id as usize - 1) * size_of::<Record>()
    }

    pub(super) fn bucket(self, request: LockRequest) -> usize {
        self.nth_bucket(spread(request.first, self.buckets))
    }

    /// The list of its bucket to which `request` belongs in this `state`.
    pub(super) fn peers(self, request: LockRequest, state: State) -> List {
        let lists =
            if state == HELD { offset_of!(Bucket, held) } else { offset_of!(Bucket, waiting) };
        let head = self.bucket(request) + lists + request.mode() as usize * size_of::<Links>();
        self.list(head, offset_of!(Record, node.peers))
    }

    pub(super) fn groups_of(self, rank: u32) -> List {
        self.list(RANKS + rank as usize * size_of::<Links>(), offset_of!(Record, of_rank))
    }

    pub(super) fn watchers_of(self, id: Id) -> List {
        self.list(self.record(id) + offset_of!(Record, watchers), offset_of!(Record, watching))
    }

    pub(super) fn unwoken(self) -> List {
        self.list(UNWOKEN, offset_of!(Record, watching))
    }

    /// Nodes beyond the capacity, for internal requests.
    #[inline]
    fn spare(self) -> u64 {
        SPARE_PER_RANK * u64::from(self.ranks)
    }

    fn nth_bucket(self, index: u64) -> usize {
        RANKS + self.ranks as usize * size_of::<Links>() + index as usize * size_of::<Bucket>()
    }

    fn list(self, head: usize, field: usize) -> List {
        List { head, members: self.record(1) + field, stride: size_of::<Record>() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Front {
    pub counts: Counts,
    pub slots: [Slot; SLOTS as usize],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Counts {
    /// Those in use.
    pub nodes: u32,
    pub waiting_groups: u32,
}

impl Front {
    #[inline]
    pub fn holders(&self) -> impl Iterator<Item = (Id, Entry)> {
        (1..).zip(&self.slots).filter_map(|(id, slot)| Some((id, slot.entry()?)))
    }

    #[inline]
    pub fn free_slot(&self) -> Option<Id> {
        (1..).zip(&self.slots).find(|(_, slot)| slot.is_free()).map(|(id, _)| id)
    }

    /// The requests that are held or waited for.
    #[inline]
    pub fn requests(&self) -> u64 {
        u64::from(self.counts.nodes) + self.holders().count() as u64
    }
}

/// A held [`Entry`] in three words, or zeros.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slot {
    first: u64,
    last: u64,
    /// From the top: the thread in 32 bits, the rank plus one, and a bit for a write.
    holder: u64,
}

impl Slot {
    #[inline]
    pub fn at(id: Id) -> usize {
        offset_of!(Front, slots) + (id as usize - 1) * size_of::<Self>()
    }

    #[inline]
    pub fn of(Entry { request, owner }: Entry) -> Self {
        let holder =
            u64::from(owner.thread) << 32 | u64::from((owner.rank + 1) << 1 | request.writes);
        Self { first: request.first, last: request.last, holder }
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.holder == 0
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry> {
        let Self { first, last, holder } = *self;
        let rank = (holder as u32 >> 1).checked_sub(1)?;
        let request = LockRequest { first, last, writes: holder as u32 & 1, may_use_spare: 0 };
        Some(Entry { request, owner: Owner { rank, thread: (holder >> 32) as u32 } })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pool {
    /// Freed nodes, linked by `next_in_group`. While there are none, the first ones are in use.
    pub first_free: Id,
    pub last_ticket: u64,
    /// The groups that are [`NESTED`].
    pub nested: u64,
}

/// The heads of four lists, by [`Mode`]. Waiters are in order of arrival.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Bucket {
    held: [Links; 2],
    waiting: [Links; 2],
}

impl Bucket {
    pub fn held(&self, mode: Mode) -> Links {
        self.held[mode as usize]
    }

    pub fn waiting(&self, mode: Mode) -> Links {
        self.waiting[mode as usize]
    }
}

pub type State = u16;
pub const HELD: State = 0;
pub const WAITING: State = 1;
/// Waiting, while its owner holds something.
pub const NESTED: State = 2;
/// Waiting ahead of the queue, because its owner holds something for which another waits.
pub const PASSING: State = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Status {
    pub state: State,
    pub wants_wake_up: u16,
    /// The request in its way that a waiting group watches.
    pub watched: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Node {
    pub entry: Entry,
    /// Its group's place in the order of arrival.
    pub ticket: u64,
    pub group: Id,
    pub next_in_group: Id,
    /// It means something in the first node of a group.
    pub status: Status,
    pub peers: Links,
}

/// A node, with the links that only a [`List`] reads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub node: Node,
    of_rank: Links,
    /// Among the watchers of a request, or the groups to be woken.
    watching: Links,
    watchers: Links,
}
