//! A node's share of the lock: its rights, its copy of the value, and who is using them.
//!
//! It is in the node's memory. Other nodes reach it through the node's server, only to [`Recall`]
//! and to [`FindUser`]. A step that takes rights out returns them, and its caller carries them home.

use std::mem;

use bytemuck::{Pod, Zeroable};

use super::shape::{CohortShape, RankLocation, Rights};
use crate::Result;
use crate::protocol::fabric::{Epoch, Layout, Payload, Transaction};
use crate::protocol::words::WORD;

/// The start of the window. The value follows, and then a [`User`] for each lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct State {
    rights: Rights,
    /// Guards that are held.
    users: u32,
    /// The rank that holds one for writing, plus 1.
    writer: u32,
    /// Threads at each [`Stage`] before that.
    waiting: u32,
    fetching: u32,
    /// Turns since the node last came by rights.
    shift: u32,
    /// Those of them that began while it knew of a waiting node.
    overtime: u32,
    /// Another node was waiting when the rights were granted.
    is_awaited: u32,
    /// Another node has asked for them, so they must not lie idle.
    is_recalled: u32,
}

const VALUE: usize = size_of::<State>();

/// The read guards of one rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct User {
    rank: u32,
    guards: u32,
}

pub fn layout(shape: CohortShape) -> Layout {
    Layout { words: 0, bytes: user_at(shape, shape.lanes) }
}

fn user_at(shape: CohortShape, lane: u32) -> usize {
    VALUE + shape.value_len.next_multiple_of(WORD) + lane as usize * size_of::<User>()
}

/// How the station has counted a thread so far.
pub type Stage = u32;
pub const ARRIVING: Stage = 0;
/// It queues for the node's local lock.
pub const WAITING: Stage = 1;
/// It has that, and needs rights from the directory.
pub const FETCHING: Stage = 2;

/// A thread that comes or goes.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Caller {
    pub shape: CohortShape,
    pub location: RankLocation,
    pub writes: u32,
    /// [`Policy::turns`](super::Policy::turns).
    pub turns: u32,
}

impl State {
    fn uncount(&mut self, stage: Stage) {
        self.waiting -= u32::from(stage == WAITING);
        self.fetching -= u32::from(stage == FETCHING);
    }

    /// Takes out the rights if nobody uses them and another node is due. The node's waiters go
    /// first, unless they are behind a fetching thread, which may be behind that other node.
    #[inline]
    fn settle(&mut self, turns: u32) -> Rights {
        let is_idle = self.waiting == 0 || self.fetching > 0;
        let is_due = self.overtime >= turns || self.is_recalled != 0 && is_idle;
        if self.users == 0 && is_due { self.surrender() } else { Rights::NONE }
    }

    fn surrender(&mut self) -> Rights {
        (self.overtime, self.is_awaited) = (0, 0);
        // A recall can overtake the rights that it is for, and must still be here when they come.
        self.is_recalled &= u32::from(self.fetching > 0);
        mem::take(&mut self.rights)
    }

    fn surrender_writing(&mut self) -> Rights {
        self.is_awaited = 0;
        Rights { reads: 0, writes: mem::take(&mut self.rights.writes) }
    }

    #[inline]
    fn admit(&mut self, epoch: &mut impl Epoch, caller: Caller) -> Result<()> {
        self.users += 1;
        self.shift = self.shift.saturating_add(1);
        self.overtime = self.overtime.saturating_add(self.is_awaited | self.is_recalled);
        self.note_guard(epoch, caller, true)
    }

    #[inline]
    fn note_guard(&mut self, epoch: &mut impl Epoch, caller: Caller, is_held: bool) -> Result<()> {
        let Caller { shape, location: RankLocation { rank, lane, .. }, writes, .. } = caller;
        if writes != 0 {
            self.writer = if is_held { rank + 1 } else { 0 };
            return Ok(());
        }
        let User { guards, .. } = epoch.load(user_at(shape, lane))?;
        let guards = if is_held { guards + 1 } else { guards - 1 };
        epoch.store(user_at(shape, lane), User { rank, guards })
    }
}

/// Runs `change` on the state.
#[inline]
fn update<E: Epoch, T>(
    epoch: &mut E,
    change: impl FnOnce(&mut State, &mut E) -> Result<T>,
) -> Result<T> {
    let mut state = epoch.load(0)?;
    let reply = change(&mut state, epoch)?;
    epoch.store(0, state).map(|()| reply)
}

/// Counts a thread as [`WAITING`].
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Queue;

impl Transaction for Queue {
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<()> {
        update(epoch, |state, _| {
            state.waiting += 1;
            Ok(())
        })
    }
}

/// Admits a holder of the local lock, or else counts it as [`FETCHING`]. The output is the value.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Enter {
    pub caller: Caller,
    pub stage: Stage,
    /// Whether the thread has a guard already. It then cannot wait for a node that waits for it.
    pub is_nested: u32,
}

/// What [`Enter`] did.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub outcome: u32,
    /// The turns that the node had with its last rights.
    pub shift: u32,
    pub surrendered: Rights,
}

pub const ADMITTED: u32 = 0;
pub const MISSED: u32 = 1;
/// The thread itself is writing.
pub const REFUSED: u32 = 2;

impl Transaction for Enter {
    type Reply = Entry;

    #[inline]
    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Entry> {
        let Self { caller, stage, is_nested } = self;
        epoch.read(VALUE, payload.output)?;
        update(epoch, |state, epoch| {
            state.uncount(stage);
            let right = if caller.writes != 0 { state.rights.writes } else { state.rights.reads };
            let (mut outcome, mut surrendered) = (ADMITTED, Rights::NONE);
            if state.writer != 0 {
                outcome = REFUSED;
            } else if right == 0 || state.overtime >= caller.turns && is_nested == 0 {
                outcome = MISSED;
                if state.users == 0 {
                    surrendered = state.surrender();
                }
                state.fetching += 1;
            } else {
                state.admit(epoch, caller)?;
                // The node that asked may only want to read too.
                if caller.writes == 0 && state.is_recalled & state.rights.writes != 0 {
                    surrendered = state.surrender_writing();
                }
            }
            Ok(Entry { outcome, shift: state.shift, surrendered })
        })
    }
}

/// Brings in the rights that a [`FETCHING`] thread was granted, and admits it. The input is the value.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Install {
    pub caller: Caller,
    pub is_awaited: u32,
    /// For a node that no recall can reach.
    pub is_recalled: u32,
}

impl Transaction for Install {
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<()> {
        epoch.write(VALUE, payload.input)?;
        update(epoch, |state, epoch| {
            state.uncount(FETCHING);
            if state.rights == Rights::NONE {
                state.shift = 0;
            }
            state.rights = state.rights.plus(Rights::granted(self.caller.writes));
            state.is_awaited |= self.is_awaited;
            state.is_recalled |= self.is_recalled;
            state.admit(epoch, self.caller)
        })
    }
}

/// Ends a turn. The input is the value, if that has changed.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Leave(pub Caller);

impl Transaction for Leave {
    type Reply = Rights;

    #[inline]
    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Rights> {
        epoch.write(VALUE, payload.input)?;
        update(epoch, |state, epoch| {
            state.users -= 1;
            state.note_guard(epoch, self.0, false)?;
            Ok(state.settle(self.0.turns))
        })
    }
}

/// Takes a thread that has given up out of the count. The output is the value.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Abandon {
    pub stage: Stage,
    pub turns: u32,
}

impl Transaction for Abandon {
    type Reply = Rights;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Rights> {
        epoch.read(VALUE, payload.output)?;
        update(epoch, |state, _| {
            state.uncount(self.stage);
            Ok(state.settle(self.turns))
        })
    }
}

/// Takes out the rights that are in the way of another node, or else has the node's own ranks bring
/// them home. The output is the value.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Recall {
    pub writes: u32,
    pub turns: u32,
}

/// What [`Recall`] found. If it is neither, the rights are on their way here or home.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Answer {
    pub surrendered: Rights,
    pub is_in_use: u32,
}

impl Transaction for Recall {
    type Reply = Answer;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Answer> {
        epoch.read(VALUE, payload.output)?;
        update(epoch, |state, _| {
            let in_the_way =
                if self.writes != 0 { state.rights.reads } else { state.rights.writes };
            let surrendered = if in_the_way == 0 {
                state.is_recalled |= u32::from(state.fetching > 0);
                Rights::NONE
            } else if self.writes == 0 && state.writer == 0 {
                state.surrender_writing()
            } else {
                state.is_recalled = 1;
                state.settle(self.turns)
            };
            let is_in_use = in_the_way != 0 && surrendered == Rights::NONE;
            Ok(Answer { surrendered, is_in_use: is_in_use.into() })
        })
    }
}

/// Replies with a rank whose guard is in the way of a reader or a writer, plus 1.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FindUser {
    pub shape: CohortShape,
    pub writes: u64,
}

impl Transaction for FindUser {
    type Reply = u32;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<u32> {
        let State { writer, .. } = epoch.load(0)?;
        for lane in (0..self.shape.lanes).filter(|_| writer == 0 && self.writes != 0) {
            let User { rank, guards } = epoch.load(user_at(self.shape, lane))?;
            if guards > 0 {
                return Ok(rank + 1);
            }
        }
        Ok(writer)
    }
}
