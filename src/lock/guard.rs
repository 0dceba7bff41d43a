use crate::Result;
use crate::context::{Home, RequestQueue};
use crate::protocol::cohort::Held;
use crate::protocol::range_table::{Granted, LockRequest, RangeTable, Spread};
use crate::protocol::waiting::{Attempt, Timeout};
use crate::storage::Storage;

/// Holds an [`RwLock`](super::RwLock), keys of a [`LockTable`](super::LockTable) or a file's bytes until it is
/// dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Guard<'l>(Holding<'l>);

#[derive(Debug)]
struct Holding<'l> {
    lock: Lock<'l>,
    requests: Option<&'l RequestQueue>,
    publishes: Option<&'l Storage>,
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
        Self(Holding { lock, requests: None, publishes: None })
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

    /// Makes it wait for `requests` before it lets the next holder in.
    #[inline]
    pub(crate) fn covering(mut self, requests: &'l RequestQueue) -> Self {
        self.0.requests = Some(requests);
        self
    }

    /// Makes it publish the writes to `storage` before it lets the next holder in.
    #[inline]
    pub(crate) fn publishing(mut self, storage: &'l Storage) -> Self {
        self.0.publishes = Some(storage);
        self
    }

    /// Releases the lock, and reports what dropping the guard would hide. Not collective.
    #[inline]
    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    #[inline]
    fn release_once(&mut self) -> Result<()> {
        self.0.requests.take().inspect(|requests| requests.wait_for_all());
        let published = self.0.publishes.take().map_or(Ok(()), Storage::publish);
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
