use std::time::Duration;

use mpi::traits::Communicator;

use super::LockOptions;
use super::protocol::fifo::FifoLock;
use super::protocol::queue::QueueLock;
use super::protocol::{Attempt, Blocked, Pass, Patience, Turnstile, stand_back};
use super::session::{Session, common_calls};
use crate::Result;
use crate::fabric::Home;
use crate::team::Call;

/// How a [`Mutex`] queues its waiters. Neither lets one starve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// First come, first served. Its cost does not grow with the number of ranks.
    #[default]
    Fifo,
    /// The shared pointer's queue lock: a byte for each rank, served in cyclic rank order.
    Waitlist,
}

/// A lock that one thread of one rank holds at a time.
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let mutex = sharedfp::lock::Mutex::new(&world)?;
/// let guard = mutex.lock()?;
/// // No other rank is here.
/// drop(guard);
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct Mutex {
    session: Session<Home>,
    algorithm: Algorithm,
    turnstile: Turnstile,
}

impl Mutex {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let layout = match options.algorithm {
            Algorithm::Fifo => FifoLock::<Home>::layout,
            Algorithm::Waitlist => QueueLock::<Home>::layout,
        };
        let session =
            Session::open(options, comm, Call::NewMutex, |ranks| Ok((layout(ranks), |home| home)))?;
        Ok(Self { session, algorithm: options.algorithm, turnstile: Turnstile::default() })
    }

    /// Waits for the lock. Not collective. On the thread that holds it, this is an error.
    #[inline]
    pub fn lock(&self) -> Result<MutexGuard<'_>> {
        self.session.call("Mutex::lock", |_| Ok(self.acquire(Patience::Forever)??))
    }

    /// Takes the lock if it is free. Not collective.
    pub fn try_lock(&self) -> Result<Option<MutexGuard<'_>>> {
        self.session.call("Mutex::try_lock", |_| Ok(self.acquire(Patience::None)?.ok()))
    }

    /// Waits for the lock, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<MutexGuard<'_>> {
        self.session.call("Mutex::lock_timeout", |_| Ok(self.acquire(Patience::of(timeout))??))
    }

    #[inline]
    fn acquire(&self, patience: Patience) -> Result<Attempt<MutexGuard<'_>>> {
        let Some(pass) = self.turnstile.enter(patience)? else {
            return Ok(Err(Blocked(self.session.team.rank())));
        };
        let mut attempt = self.attempt(Patience::None)?;
        if attempt.is_err() && patience != Patience::None {
            stand_back();
            attempt = self.attempt(patience)?;
        }
        Ok(attempt.map(|()| MutexGuard { mutex: self, pass: Some(pass) }))
    }

    #[inline]
    fn attempt(&self, patience: Patience) -> Result<Attempt<()>> {
        let home = &self.session.state;
        match self.algorithm {
            Algorithm::Fifo => FifoLock(home).attempt(patience),
            Algorithm::Waitlist => Ok(QueueLock(home).attempt(patience)?.map(drop)),
        }
    }
}

/// Holds a [`Mutex`] until it is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct MutexGuard<'m> {
    mutex: &'m Mutex,
    pass: Option<Pass<'m>>,
}

impl MutexGuard<'_> {
    /// Releases the lock, and reports what dropping the guard would hide. Not collective.
    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    #[inline]
    fn release_once(&mut self) -> Result<()> {
        let Some(_pass) = self.pass.take() else { return Ok(()) };
        self.mutex.session.call("release", |home| match self.mutex.algorithm {
            Algorithm::Fifo => FifoLock(home).release(),
            Algorithm::Waitlist => QueueLock(home).release(0),
        })
    }
}

impl Drop for MutexGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.release_once() {
            error.report_from_drop();
        }
    }
}
