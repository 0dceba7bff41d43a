use std::time::Duration;

use mpi::traits::Communicator;

use super::any::{AnyLock, WRITE};
use super::connect;
use super::guard::Guard;
use super::handle::{LockHandle, common_calls};
use super::options::{Algorithm, LockOptions};
use crate::Result;
use crate::context::transport::Connector;
use crate::context::{Call, Home, Team};
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::range_table::TableShape;
use crate::protocol::turnstile::Turnstile;
use crate::protocol::waiting::Timeout;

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
    handle: LockHandle<AnyLock>,
}

impl Mutex {
    common_calls!(mutex);

    /// Waits for the lock. Not collective. On the thread that holds it, this is an error.
    #[inline]
    pub fn lock(&self) -> Result<MutexGuard<'_>> {
        self.handle.wait("Mutex::lock", WRITE, Timeout::Never)
    }

    /// Takes the lock if it is free. Not collective.
    pub fn try_lock(&self) -> Result<Option<MutexGuard<'_>>> {
        self.handle.try_once("Mutex::try_lock", WRITE)
    }

    /// Waits for the lock, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<MutexGuard<'_>> {
        self.handle.wait("Mutex::lock_timeout", WRITE, Timeout::after(timeout))
    }
}

/// Holds a [`Mutex`] until it is dropped.
pub type MutexGuard<'m> = Guard<'m>;

impl LockOptions {
    /// Makes a [`Mutex`]. Collective.
    pub fn mutex<C: Communicator + ?Sized>(&self, comm: &C) -> Result<Mutex> {
        let connect = |connector: &mut Connector<'_>, team: &mut Team| match (
            self.algorithm.unwrap_or_default(),
            team.size(),
        ) {
            // There is room for a holder, and for a waiter from each rank.
            (Algorithm::Fifo, ranks) => {
                connect::table(connector, team, TableShape::for_ranges(ranks, ranks + 1))
                    .map(|(table, route)| (AnyLock::Key(table, Turnstile::default()), route))
            }
            (Algorithm::Waitlist, ranks) => connector
                .connect(team, QueueLock::<Home>::layout(ranks))
                .map(|(home, route)| (AnyLock::Waitlist(home, Turnstile::default()), route)),
            (Algorithm::Cohort, ranks) => {
                connect::cohort(connector, team, Self::new().table_shape(ranks)?, 0)
                    .map(|(lock, route)| (AnyLock::Cohort(lock.into()), route))
            }
        };
        Ok(Mutex { handle: LockHandle::open(self, comm, Call::NewMutex, connect)? })
    }
}
