use std::time::Duration;

use mpi::traits::Communicator;

use super::any::{AnyLock, READ, WRITE};
use super::connect;
use super::guard::Guard;
use super::handle::{LockHandle, common_calls};
use super::options::{Algorithm, LockOptions};
use crate::Result;
use crate::context::Call;
use crate::protocol::waiting::Timeout;

/// A lock for many readers or one writer.
///
/// Requests are served in the order in which they [queued](Algorithm), so neither kind starves. It behaves as one
/// key of a [`LockTable`](super::LockTable), also for a thread that locks it again.
///
/// With [`Algorithm::Cohort`] it behaves as an [`RwGuarded`](super::RwGuarded) instead, whose readers
/// are counted on their own node.
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let lock = sharedfp::lock::RwLock::new(&world)?;
/// let reading = lock.read()?;
/// drop(reading);
/// let writing = lock.write()?;
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct RwLock {
    handle: LockHandle<AnyLock>,
}

impl RwLock {
    common_calls!(rw_lock);

    /// Waits for a shared lock. Not collective.
    pub fn read(&self) -> Result<Guard<'_>> {
        self.handle.wait("RwLock::read", READ, Timeout::Never)
    }

    /// Takes a shared lock if it does not have to be waited for. Not collective.
    pub fn try_read(&self) -> Result<Option<Guard<'_>>> {
        self.handle.try_once("RwLock::try_read", READ)
    }

    /// Waits for a shared lock, for `timeout` at most. Not collective.
    pub fn read_timeout(&self, timeout: Duration) -> Result<Guard<'_>> {
        self.handle.wait("RwLock::read_timeout", READ, Timeout::after(timeout))
    }

    /// Waits for the exclusive lock. Not collective.
    pub fn write(&self) -> Result<Guard<'_>> {
        self.handle.wait("RwLock::write", WRITE, Timeout::Never)
    }

    /// Takes the exclusive lock if it does not have to be waited for. Not collective.
    pub fn try_write(&self) -> Result<Option<Guard<'_>>> {
        self.handle.try_once("RwLock::try_write", WRITE)
    }

    /// Waits for the exclusive lock, for `timeout` at most. Not collective.
    pub fn write_timeout(&self, timeout: Duration) -> Result<Guard<'_>> {
        self.handle.wait("RwLock::write_timeout", WRITE, Timeout::after(timeout))
    }
}

impl LockOptions {
    /// Makes an [`RwLock`]. Collective.
    pub fn rw_lock<C: Communicator + ?Sized>(&self, comm: &C) -> Result<RwLock> {
        let handle = LockHandle::open(self, comm, Call::NewRwLock, |connector, team| {
            let shape = self.table_shape(team.size())?;
            if self.algorithm == Some(Algorithm::Cohort) {
                let (lock, route) = connect::cohort(connector, team, shape, 0)?;
                return Ok((AnyLock::Cohort(lock.into()), route));
            }
            connect::table(connector, team, shape)
                .map(|(table, route)| (AnyLock::Table(table), route))
        });
        Ok(RwLock { handle: handle? })
    }
}
