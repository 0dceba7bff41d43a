use std::time::Duration;

use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::{Algorithm, Guard, LockOptions, Mode, cohort};
use crate::Result;
use crate::context::Call;
use crate::context::Home;
use crate::protocol::cohort::CohortLock;
use crate::protocol::range_table::{LockRequest, RangeTable, Shape};
use crate::protocol::waiting::{Attempt, Timeout};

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
    handle: LockHandle<Kind>,
}

#[derive(Debug)]
enum Kind {
    AtHome(RangeTable<Home>),
    Cohort(Box<CohortLock<Home>>),
}

impl RwLock {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let handle = LockHandle::connect(options, comm, Call::NewRwLock, |connector, team| {
            if options.algorithm == Some(Algorithm::Cohort) {
                let (lock, route) = cohort::connect(options, connector, team, 0)?;
                return Ok((Kind::Cohort(lock.into()), route));
            }
            let shape = Shape::for_ranges(team.size(), options.table_capacity(team.size())?);
            let (home, route) = connector.connect(team, RangeTable::<Home>::layout(shape))?;
            Ok((Kind::AtHome(RangeTable::new(home, shape)), route))
        })?;
        Ok(Self { handle })
    }

    /// Waits for a shared lock. Not collective.
    pub fn read(&self) -> Result<Guard<'_>> {
        self.wait("RwLock::read", Mode::Read, Timeout::Never)
    }

    /// Takes a shared lock if it does not have to be waited for. Not collective.
    pub fn try_read(&self) -> Result<Option<Guard<'_>>> {
        self.handle.poll("RwLock::try_read", |_| Ok(self.acquire(Mode::Read, Timeout::Zero)?.ok()))
    }

    /// Waits for a shared lock, for `timeout` at most. Not collective.
    pub fn read_timeout(&self, timeout: Duration) -> Result<Guard<'_>> {
        self.wait("RwLock::read_timeout", Mode::Read, Timeout::after(timeout))
    }

    /// Waits for the exclusive lock. Not collective.
    pub fn write(&self) -> Result<Guard<'_>> {
        self.wait("RwLock::write", Mode::Write, Timeout::Never)
    }

    /// Takes the exclusive lock if it does not have to be waited for. Not collective.
    pub fn try_write(&self) -> Result<Option<Guard<'_>>> {
        self.handle
            .poll("RwLock::try_write", |_| Ok(self.acquire(Mode::Write, Timeout::Zero)?.ok()))
    }

    /// Waits for the exclusive lock, for `timeout` at most. Not collective.
    pub fn write_timeout(&self, timeout: Duration) -> Result<Guard<'_>> {
        self.wait("RwLock::write_timeout", Mode::Write, Timeout::after(timeout))
    }

    #[inline(always)]
    fn wait(&self, call: &'static str, mode: Mode, timeout: Timeout) -> Result<Guard<'_>> {
        let Kind::AtHome(table) = &self.handle.state else {
            return self.handle.call(call, |_| Ok(self.acquire(mode, timeout)??));
        };
        // Copying a whole guard from result to result would cost as much as locking does.
        let request = [LockRequest::new(0, 0, mode)];
        self.handle.call(call, |_| Ok(table.acquire(&request, timeout)??)).map(Guard::of_table)
    }

    fn acquire(&self, mode: Mode, timeout: Timeout) -> Result<Attempt<Guard<'_>>> {
        match &self.handle.state {
            Kind::AtHome(table) => Guard::acquire(table, &[LockRequest::new(0, 0, mode)], timeout),
            Kind::Cohort(lock) => Ok(lock.acquire(mode, timeout)?.map(Guard::of_cohort)),
        }
    }
}
