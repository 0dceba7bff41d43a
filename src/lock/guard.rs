//! One guard for all locks: what a protocol has granted, and the fence around it.

use crate::Result;
use crate::context::Home;
use crate::engine::Fence;
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::range_table::{Granted, Spread};
use crate::protocol::relay::Relay;
use crate::protocol::turnstile::Pass;
use crate::protocol::{cohort, pointer};

/// What a protocol has granted.
pub trait Grant {
    /// Gives it up, if that is still to do.
    fn release(&mut self) -> Result<()>;
}

/// A grant whose next holder sees what this process has written to its files.
#[derive(Debug)]
pub struct Fenced<G: Grant> {
    pub grant: G,
    fence: Fence,
}

impl<G: Grant> Fenced<G> {
    #[inline]
    pub fn new(grant: G) -> Self {
        Self { grant, fence: Fence::acquire() }
    }

    /// For a lock that guards no writes.
    pub fn without_fence(grant: G) -> Self {
        Self { grant, fence: Fence::default() }
    }

    #[inline]
    pub fn release(&mut self) -> Result<()> {
        self.fence.release().and(self.grant.release()).map_err(|it| it.during("release", None))
    }
}

impl<G: Grant> Drop for Fenced<G> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            error.report_from_drop();
        }
    }
}

/// Holds a lock, a turn or a file's bytes until it is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Guard<'l>(Fenced<AnyGrant<'l>>);

impl<'l> Guard<'l> {
    #[inline]
    pub(crate) fn new(grant: AnyGrant<'l>) -> Self {
        Self(Fenced::new(grant))
    }

    /// Releases the lock, and reports what dropping the guard would hide. Not collective.
    #[inline]
    pub fn release(mut self) -> Result<()> {
        self.0.release()
    }
}

#[derive(Debug)]
pub enum AnyGrant<'l> {
    Table(Granted<'l, Home>),
    /// Boxed, since copying a larger guard slows the other kinds down.
    Spread(Box<Spread<'l, Home>>),
    Cohort(cohort::Held<'l, (), Home>),
    /// These two protocols know only ranks, so the thread has a pass until the release.
    Waitlist(&'l Home, Option<Pass<'l>>),
    Turn(&'l Relay<Home>, Option<Pass<'l>>),
}

impl Grant for AnyGrant<'_> {
    #[inline]
    fn release(&mut self) -> Result<()> {
        match self {
            Self::Table(granted) => granted.release(),
            Self::Spread(spread) => spread.release(),
            Self::Cohort(held) => held.release(),
            Self::Waitlist(home, pass) => {
                pass.take().map_or(Ok(()), |_pass| QueueLock(*home).release(0))
            }
            Self::Turn(relay, pass) => pass.take().map_or(Ok(()), |_pass| relay.release()),
        }
    }
}

impl Grant for pointer::Held<'_, Home> {
    fn release(&mut self) -> Result<()> {
        Self::release(self)
    }
}
