//! Requests, their owners, and which of them conflict.

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

/// What a lock allows its holder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    /// Shared with other readers.
    Read,
    /// Exclusive.
    Write,
}

/// A request to lock the numbers `first..=last`: bytes of a file, or one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct LockRequest {
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) writes: u32,
    pub(super) may_use_spare: u32,
}

impl LockRequest {
    /// `first` is at most `last`.
    #[inline]
    pub fn new(first: u64, last: u64, mode: Mode) -> Self {
        Self { first, last, writes: (mode == Mode::Write).into(), may_use_spare: 0 }
    }

    /// Marks a request that the crate makes for itself, which a full list must not refuse.
    pub fn internal(self) -> Self {
        Self { may_use_spare: 1, ..self }
    }

    /// One request for each key, in the stronger mode where a key is named twice.
    pub fn group(keys: &[(u64, Mode)]) -> SmallVec<[Self; 1]> {
        let mut group: SmallVec<[Self; 1]> =
            keys.iter().map(|&(key, mode)| Self::new(key, key, mode)).collect();
        group.sort_unstable_by_key(|request| (request.first, !request.writes));
        group.dedup_by_key(|request| request.first);
        group
    }

    /// The modes that conflict with this one's.
    pub(super) fn rival_modes(self) -> &'static [Mode] {
        if self.writes == 0 { &[Mode::Write] } else { &[Mode::Write, Mode::Read] }
    }

    pub(super) fn mode(self) -> Mode {
        if self.writes == 0 { Mode::Read } else { Mode::Write }
    }

    /// Whether two owners cannot hold both.
    #[inline]
    fn conflicts_with(self, other: Self) -> bool {
        self.overlaps(other) && self.writes | other.writes != 0
    }

    /// Whether this upgrades the read lock `held`. Two owners that both wait to do so deadlock.
    pub(super) fn upgrades(self, held: Self) -> bool {
        self.overlaps(held) && self.writes > held.writes
    }

    #[inline]
    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// A thread of a rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Owner {
    pub(super) rank: u32,
    pub(super) thread: u32,
}

/// A request with its owner.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub request: LockRequest,
    pub owner: Owner,
}

impl Entry {
    /// Whether one of the two must wait for the other.
    #[inline]
    pub fn excludes(&self, other: &Self) -> bool {
        self.owner != other.owner && self.request.conflicts_with(other.request)
    }
}
