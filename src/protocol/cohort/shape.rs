//! What all parts of the lock agree on.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::tunables::{COHORT_PAUSE, COHORT_TURNS};

/// The sizes from which a lock's windows are laid out.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CohortShape {
    /// The number of nodes.
    pub nodes: u32,
    /// The most ranks on one of them.
    pub lanes: u32,
    /// Bytes of the value that travels with the lock.
    pub value_len: usize,
}

/// Where a rank is.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RankLocation {
    /// Its rank.
    pub rank: u32,
    /// Its node.
    pub node: u32,
    /// Its place among that node's ranks.
    pub lane: u32,
    /// How many those are.
    pub neighbours: u32,
}

/// What is traded for fewer hand-overs between nodes.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// The most turns that a node begins once it knows that another waits. At least 1.
    pub turns: u32,
    /// A node that wants the lock back first leaves it to the holder for this long, for each turn
    /// that it had last time, up to `turns` of them. So busy nodes take long shifts, and one that
    /// locks now and then hardly waits.
    pub patience: Duration,
}

impl Policy {
    /// That of every lock outside the models.
    pub fn shipped() -> Self {
        Self { turns: COHORT_TURNS.get() as u32, patience: COHORT_PAUSE.get() }
    }
}

/// What the directory has lent to a node.
///
/// Any rank may carry rights back, so some can be on their way home while the node is given more.
/// They are counted, and then the order of arrival does not matter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rights {
    pub(super) reads: u32,
    /// 1 or 0. The value goes home with it.
    pub(super) writes: u32,
}

impl Rights {
    pub(super) const NONE: Self = Self { reads: 0, writes: 0 };

    /// A writer may read too, and its node still can after it has given up the rest.
    pub(super) fn granted(writes: u32) -> Self {
        Self { reads: 1, writes }
    }

    pub(super) fn plus(self, more: Self) -> Self {
        Self { reads: self.reads + more.reads, writes: self.writes + more.writes }
    }

    pub(super) fn minus(self, less: Self) -> Self {
        Self { reads: self.reads - less.reads, writes: self.writes - less.writes }
    }
}
