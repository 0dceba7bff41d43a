use std::time::Duration;

use mpi::traits::Communicator;

use super::protocol::claims::{Claim, Claims, Shape};
use super::protocol::{Attempt, Patience};
use super::session::{Session, common_calls};
use super::table::open_claims;
use super::{Guard, LockOptions, Mode};
use crate::Result;
use crate::fabric::Home;
use crate::team::Call;

/// A lock for many readers or one writer.
///
/// Requests are served in the order in which they came, so neither kind starves. It behaves as one
/// key of a [`LockTable`](super::LockTable), also for a thread that locks it again.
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
    session: Session<Claims<Home>>,
}

impl RwLock {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        Ok(Self { session: open_claims(options, comm, Call::NewRwLock, Shape::for_ranges)? })
    }

    /// Waits for a shared lock. Not collective.
    pub fn read(&self) -> Result<Guard<'_>> {
        self.wait("RwLock::read", Mode::Read, Patience::Forever)
    }

    /// Takes a shared lock if it does not have to be waited for. Not collective.
    pub fn try_read(&self) -> Result<Option<Guard<'_>>> {
        self.session
            .call("RwLock::try_read", |_| Ok(self.acquire(Mode::Read, Patience::None)?.ok()))
    }

    /// Waits for a shared lock, for `timeout` at most. Not collective.
    pub fn read_timeout(&self, timeout: Duration) -> Result<Guard<'_>> {
        self.wait("RwLock::read_timeout", Mode::Read, Patience::of(timeout))
    }

    /// Waits for the exclusive lock. Not collective.
    pub fn write(&self) -> Result<Guard<'_>> {
        self.wait("RwLock::write", Mode::Write, Patience::Forever)
    }

    /// Takes the exclusive lock if it does not have to be waited for. Not collective.
    pub fn try_write(&self) -> Result<Option<Guard<'_>>> {
        self.session
            .call("RwLock::try_write", |_| Ok(self.acquire(Mode::Write, Patience::None)?.ok()))
    }

    /// Waits for the exclusive lock, for `timeout` at most. Not collective.
    pub fn write_timeout(&self, timeout: Duration) -> Result<Guard<'_>> {
        self.wait("RwLock::write_timeout", Mode::Write, Patience::of(timeout))
    }

    fn wait(&self, call: &'static str, mode: Mode, patience: Patience) -> Result<Guard<'_>> {
        self.session.call(call, |_| Ok(self.acquire(mode, patience)??))
    }

    fn acquire(&self, mode: Mode, patience: Patience) -> Result<Attempt<Guard<'_>>> {
        Guard::acquire(&self.session.state, &[Claim::new(0, 0, mode)], patience)
    }
}
