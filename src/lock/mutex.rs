use std::time::Duration;

use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::{Algorithm, LockOptions};
use crate::Result;
use crate::context::Call;
use crate::context::Home;
use crate::protocol::fifo_lock::FifoLock;
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::turnstile::{Pass, Turnstile};
use crate::protocol::waiting::{Attempt, Blocked, Timeout, stand_back};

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
    handle: LockHandle<Home>,
    algorithm: Algorithm,
    turnstile: Turnstile,
}

impl Mutex {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let algorithm = options.algorithm.unwrap_or_default();
        let layout = match algorithm {
            Algorithm::Fifo | Algorithm::Cohort => FifoLock::<Home>::layout,
            Algorithm::Waitlist => QueueLock::<Home>::layout,
        };
        let handle = LockHandle::open(options, comm, Call::NewMutex, |ranks| {
            Ok((layout(ranks), |home| home))
        })?;
        Ok(Self { handle, algorithm, turnstile: Turnstile::default() })
    }

    /// Waits for the lock. Not collective. On the thread that holds it, this is an error.
    #[inline]
    pub fn lock(&self) -> Result<MutexGuard<'_>> {
        self.handle.call("Mutex::lock", |_| Ok(self.acquire(Timeout::Never)??))
    }

    /// Takes the lock if it is free. Not collective.
    pub fn try_lock(&self) -> Result<Option<MutexGuard<'_>>> {
        self.handle.poll("Mutex::try_lock", |_| Ok(self.acquire(Timeout::Zero)?.ok()))
    }

    /// Waits for the lock, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<MutexGuard<'_>> {
        self.handle.call("Mutex::lock_timeout", |_| Ok(self.acquire(Timeout::after(timeout))??))
    }

    #[inline]
    fn acquire(&self, timeout: Timeout) -> Result<Attempt<MutexGuard<'_>>> {
        let Some(pass) = self.turnstile.enter(timeout)? else {
            return Ok(Err(Blocked(self.handle.team.rank())));
        };
        let mut attempt = self.attempt(Timeout::Zero)?;
        if attempt.is_err() && timeout != Timeout::Zero {
            stand_back();
            attempt = self.attempt(timeout)?;
        }
        Ok(attempt.map(|()| MutexGuard { mutex: self, pass: Some(pass) }))
    }

    #[inline]
    fn attempt(&self, timeout: Timeout) -> Result<Attempt<()>> {
        let home = &self.handle.state;
        match self.algorithm {
            Algorithm::Fifo | Algorithm::Cohort => FifoLock(home).attempt(timeout),
            Algorithm::Waitlist => Ok(QueueLock(home).attempt(timeout)?.map(drop)),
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
        self.mutex.handle.call("release", |home| match self.mutex.algorithm {
            Algorithm::Fifo | Algorithm::Cohort => FifoLock(home).release(),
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
