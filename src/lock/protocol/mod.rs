//! The lock protocols, generic over the fabric, and the way of waiting that they share.
//!
//! A rank *joins* in one transaction, which grants the lock or queues the rank. A releasing rank
//! makes a waiter the holder inside its own transaction, and wakes it afterwards. A waiter whose
//! time is up *leaves* in a third. If that finds the lock already granted, the wake-up is on its
//! way, so the waiter takes it and has the lock after all. No wake-up is ever left over.

pub mod claims;
pub mod fifo;
pub mod queue;
pub mod relay;
mod turnstile;

use std::hint;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Backoff;

pub use self::turnstile::{Pass, Turnstile, this_thread};
use crate::fabric::Fabric;
use crate::{Error, Result};

/// How long a caller waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Not at all.
    None,
    /// Until then.
    Until(Instant),
    /// As long as it takes.
    Forever,
}

impl Patience {
    pub(crate) fn of(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Forever, Self::Until)
    }

    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::None => Some(Instant::now()),
            Self::Until(deadline) => Some(deadline),
            Self::Forever => None,
        }
    }

    pub(crate) fn is_spent(self) -> bool {
        crate::fabric::is_past(self.deadline())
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

/// What joining or leaving found.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Standing {
    /// A rank that is in the way, or `NOBODY` if the caller has the lock.
    blocker: u64,
    /// The protocol's own.
    value: u64,
}

/// The caller of a transaction.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Caller {
    rank: u32,
    size: u32,
}

impl Caller {
    fn of(fabric: &impl Fabric) -> Self {
        // MPI counts ranks in an `int`.
        Self { rank: fabric.rank() as u32, size: fabric.size() as u32 }
    }
}

/// Waits after joining, and returns the value that came with the lock.
#[inline]
fn settle(
    fabric: &impl Fabric,
    joined: Standing,
    patience: Patience,
    leave: impl FnOnce() -> Result<Standing>,
) -> Result<Attempt<u64>> {
    if joined.blocker == NOBODY {
        return Ok(Ok(joined.value));
    } else if patience == Patience::None {
        return Ok(Err(Blocked(joined.blocker as usize)));
    } else if let Some(value) = fabric.wait(patience.deadline())? {
        return Ok(Ok(value));
    }
    let Standing { blocker, .. } = leave()?;
    let woken = if blocker == NOBODY { fabric.wait(None)? } else { None };
    Ok(woken.ok_or(Blocked(blocker as usize)))
}

/// Like [`settle`] with no wake-up. `check` is told whether to leave if the lock is not granted.
fn poll(
    fabric: &impl Fabric,
    mut standing: Standing,
    patience: Patience,
    check: impl Fn(bool) -> Result<Standing>,
) -> Result<Attempt<u64>> {
    let mut backoff = Backoff::new();
    while standing.blocker != NOBODY {
        fabric.pause(&mut backoff);
        let leaves = patience.is_spent();
        standing = check(leaves)?;
        if leaves && standing.blocker != NOBODY {
            return Ok(Err(Blocked(standing.blocker as usize)));
        }
    }
    Ok(Ok(standing.value))
}

/// Lets a moment pass between finding a lock taken and queueing for it.
///
/// A hand-over moves several cache lines between cores, and takes far longer than a short critical
/// section. Meanwhile the holder can go round again at the cost of none. The moment is fixed, so
/// it bounds how far later callers can get ahead.
pub(crate) fn stand_back() {
    const MOMENT: Duration = Duration::from_micros(2);
    let start = Instant::now();
    while start.elapsed() < MOMENT {
        hint::spin_loop();
    }
}
