use std::time::Duration;

use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::{Algorithm, LockOptions, Mode, cohort};
use crate::Result;
use crate::context::Call;
use crate::context::Home;
use crate::io::Fence;
use crate::protocol::cohort::{CohortLock, Held};
use crate::protocol::fabric::Fabric;
use crate::protocol::fifo_lock::FifoLock;
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::turnstile::{Pass, Turnstile};
use crate::protocol::waiting::{Attempt, Blocked, Timeout, keep_trying};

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
    handle: LockHandle<Kind>,
}

#[derive(Debug)]
enum Kind {
    AtHome(HomeLock),
    Cohort(Box<CohortLock<Home>>),
}

/// A lock whose every turn goes to the home, which knows only ranks.
#[derive(Debug)]
struct HomeLock {
    home: Home,
    is_waitlist: bool,
    turnstile: Turnstile,
}

impl Mutex {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let handle = LockHandle::connect(options, comm, Call::NewMutex, |connector, team| {
            let (layout, is_waitlist) = match options.algorithm.unwrap_or_default() {
                Algorithm::Fifo => (FifoLock::<Home>::layout(team.size()), false),
                Algorithm::Waitlist => (QueueLock::<Home>::layout(team.size()), true),
                Algorithm::Cohort => {
                    let (lock, route) = cohort::connect(&LockOptions::new(), connector, team, 0)?;
                    return Ok((Kind::Cohort(lock.into()), route));
                }
            };
            let (home, route) = connector.connect(team, layout)?;
            let turnstile = Turnstile::default();
            Ok((Kind::AtHome(HomeLock { home, is_waitlist, turnstile }), route))
        })?;
        Ok(Self { handle })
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
        let turn = match &self.handle.state {
            Kind::AtHome(lock) => lock.acquire(timeout)?.map(|pass| Turn::AtHome(lock, pass)),
            Kind::Cohort(lock) => lock.acquire(Mode::Write, timeout)?.map(Turn::Cohort),
        };
        Ok(turn.map(|turn| MutexGuard { mutex: self, turn: Some(turn), fence: Fence::acquire() }))
    }
}

impl HomeLock {
    #[inline]
    fn acquire(&self, timeout: Timeout) -> Result<Attempt<Pass<'_>>> {
        let Some(pass) = self.turnstile.enter(timeout)? else {
            return Ok(Err(Blocked(self.home.rank())));
        };
        // Across a network a try costs a round trip, and saves none.
        let tries = self.home.is_local() && timeout != Timeout::Zero;
        let try_once = || self.attempt(Timeout::Zero).map(Attempt::ok).transpose();
        match tries.then(|| keep_trying(&self.home, try_once)).flatten() {
            Some(taken) => taken.map(|()| Ok(pass)),
            None => Ok(self.attempt(timeout)?.map(|()| pass)),
        }
    }

    #[inline]
    fn attempt(&self, timeout: Timeout) -> Result<Attempt<()>> {
        match self.is_waitlist {
            false => FifoLock(&self.home).attempt(timeout),
            true => Ok(QueueLock(&self.home).attempt(timeout)?.map(drop)),
        }
    }

    #[inline]
    fn release(&self) -> Result<()> {
        match self.is_waitlist {
            false => FifoLock(&self.home).release(),
            true => QueueLock(&self.home).release(0),
        }
    }
}

/// Holds a [`Mutex`] until it is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct MutexGuard<'m> {
    mutex: &'m Mutex,
    turn: Option<Turn<'m>>,
    fence: Fence,
}

#[derive(Debug)]
enum Turn<'m> {
    AtHome(&'m HomeLock, Pass<'m>),
    Cohort(Held<'m, (), Home>),
}

impl MutexGuard<'_> {
    /// Releases the lock, and reports what dropping the guard would hide. Not collective.
    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    #[inline]
    fn release_once(&mut self) -> Result<()> {
        let Some(turn) = self.turn.take() else { return Ok(()) };
        self.mutex.handle.call("release", |_| {
            self.fence.release().and(match turn {
                Turn::AtHome(lock, _pass) => lock.release(),
                Turn::Cohort(mut held) => held.release(),
            })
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
