//! The way of waiting that all lock protocols share.
//!
//! A rank *joins* in one transaction, which grants the lock or queues the rank. A releasing rank
//! makes a waiter the holder inside its own transaction, and wakes it afterwards. A waiter whose
//! time is up *checks* in a third, and leaves. If that finds the lock already granted, the wake-up is on its
//! way, so the waiter takes it and has the lock after all. No wake-up is ever left over.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Backoff;

use super::fabric::{Fabric, is_past};
use crate::tunables::LOCK_TRY;
use crate::{Error, Result};

/// How long a caller waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timeout {
    /// Not at all.
    Zero,
    /// Until then.
    At(Instant),
    /// As long as it takes.
    Never,
}

impl Timeout {
    pub(crate) fn after(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Never, Self::At)
    }

    /// This, or `limit` from now if that comes first.
    pub(crate) fn at_most(self, limit: Duration) -> Self {
        match (self, Self::after(limit)) {
            (Self::At(own), Self::At(limit)) => Self::At(own.min(limit)),
            (Self::Never, limit) => limit,
            _ => self,
        }
    }

    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Zero => Some(Instant::now()),
            Self::At(deadline) => Some(deadline),
            Self::Never => None,
        }
    }

    pub(crate) fn has_passed(self) -> bool {
        is_past(self.deadline())
    }
}

/// A lock was not had, because this rank is in the way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocked(pub usize);

impl From<Blocked> for Error {
    fn from(Blocked(holder): Blocked) -> Self {
        Self::new(
            ErrorKind::TimedOut,
            format!("the time ran out, and rank {holder} holds the lock"),
        )
        .on_rank(holder)
    }
}

/// How an attempt to lock ended, if nothing failed.
pub type Attempt<T> = std::result::Result<T, Blocked>;

pub(crate) const NOBODY: u64 = u64::MAX;

/// What joining or checking found.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LockState {
    /// A rank that is in the way, or `NOBODY` if the caller has the lock.
    pub(super) blocker: u64,
    /// The protocol's own. From a check, it is the rank that is next in the way, which may be a waiter.
    pub(super) value: u64,
}

/// The caller of a transaction.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Caller {
    pub(super) rank: u32,
    pub(super) size: u32,
}

impl Caller {
    pub(super) fn of(fabric: &impl Fabric) -> Self {
        // MPI counts ranks in an `int`.
        Self { rank: fabric.rank() as u32, size: fabric.size() as u32 }
    }
}

/// Waits after joining, and returns the value that came with the lock. `check` is told whether to
/// leave if the lock is not granted.
#[inline]
pub(super) fn await_wake_up(
    fabric: &impl Fabric,
    joined: LockState,
    timeout: Timeout,
    check: impl Fn(bool) -> Result<LockState>,
) -> Result<Attempt<u64>> {
    let holder = || check(false).map(|it| (it.blocker != NOBODY).then_some(it.value as usize));
    let waited = match timeout {
        _ if joined.blocker == NOBODY => return Ok(Ok(joined.value)),
        Timeout::Zero => return Ok(Err(Blocked(joined.blocker as usize))),
        Timeout::At(deadline) => fabric.wait(Some(deadline)),
        Timeout::Never => fabric.wait_behind(holder),
    };
    if let Ok(Some(value)) = waited {
        return Ok(Ok(value));
    }
    match check(true)?.blocker {
        NOBODY => Ok(fabric.wait(None)?.ok_or(Blocked(fabric.rank()))),
        blocker => waited.map(|_| Err(Blocked(blocker as usize))),
    }
}

/// The same with no wake-up, for a thread whose rank has another thread waiting for one.
pub(super) fn poll(
    fabric: &impl Fabric,
    joined: LockState,
    timeout: Timeout,
    check: impl Fn(bool) -> Result<LockState>,
) -> Result<Attempt<u64>> {
    let mut first = Some(joined);
    let look = |_: &Backoff| {
        let leaves = first.is_none() && timeout.has_passed();
        match first.take().map_or_else(|| check(leaves), Ok) {
            Ok(LockState { blocker: NOBODY, value }) => Some(Ok(Ok(value))),
            Ok(LockState { blocker, .. }) => leaves.then_some(Ok(Err(Blocked(blocker as usize)))),
            Err(error) => Some(Err(error)),
        }
    };
    Backoff::new().repeat(look, |backoff| fabric.pause(backoff))
}

/// Tries for a moment before queueing, until a try gives a value.
///
/// A hand-over moves several cache lines between cores, and takes far longer than a short critical
/// section. A lock that comes free in the moment is had with none. The moment is fixed, so it bounds
/// how far later callers can get ahead.
#[inline]
pub(crate) fn keep_trying<T>(
    fabric: &impl Fabric,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    let look = |backoff: &Backoff| match attempt() {
        None if backoff.waited() < LOCK_TRY.get() => None,
        ended => Some(ended),
    };
    Backoff::new().repeat(look, |backoff| fabric.pause(backoff))
}
