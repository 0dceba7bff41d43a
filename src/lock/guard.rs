use crate::Result;
use crate::context::Home;
use crate::io::Fence;
use crate::protocol::cohort::Held;
use crate::protocol::range_table::{Granted, LockRequest, RangeTable, Spread};
use crate::protocol::waiting::{Attempt, Timeout};

/// Holds an [`RwLock`](super::RwLock), keys of a [`LockTable`](super::LockTable) or a file's bytes until it is
/// dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Guard<'l>(Holding<'l>);

#[derive(Debug)]
struct Holding<'l> {
    lock: Lock<'l>,
    fence: Fence,
}

#[derive(Debug)]
enum Lock<'l> {
    Table(Granted<'l, Home>),
    /// Boxed, since copying a larger guard slows the other kinds down.
    Spread(Box<Spread<'l, Home>>),
    Cohort(Held<'l, (), Home>),
}

impl<'l> Guard<'l> {
    #[inline]
    fn of(lock: Lock<'l>) -> Self {
        Self(Holding { lock, fence: Fence::acquire() })
    }

    #[inline]
    pub(super) fn of_cohort(held: Held<'l, (), Home>) -> Self {
        Self::of(Lock::Cohort(held))
    }

    pub(super) fn of_spread(spread: Spread<'l, Home>) -> Self {
        Self::of(Lock::Spread(spread.into()))
    }

    #[inline]
    pub(crate) fn of_table(granted: Granted<'l, Home>) -> Self {
        Self::of(Lock::Table(granted))
    }

    #[inline(always)]
    pub(super) fn acquire(
        from: &'l RangeTable<Home>,
        requests: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Self>> {
        Ok(from.acquire(requests, timeout)?.map(Self::of_table))
    }

    /// Releases the lock, and reports what dropping the guard would hide. Not collective.
    #[inline]
    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    #[inline]
    fn release_once(&mut self) -> Result<()> {
        let published = self.0.fence.release();
        let released = match &mut self.0.lock {
            Lock::Table(granted) => granted.release(),
            Lock::Spread(spread) => spread.release(),
            Lock::Cohort(held) => held.release(),
        };
        published.and(released).map_err(|error| error.during("release", None))
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.release_once() {
            error.report_from_drop();
        }
    }
}
