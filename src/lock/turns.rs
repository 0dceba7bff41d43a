use std::sync::Arc;
use std::time::Duration;

use mpi::traits::Communicator;

use super::any::AnyLock;
use super::guard::Guard;
use super::handle::{LockHandle, common_calls};
use super::options::LockOptions;
use crate::Result;
use crate::context::closing::Resource;
use crate::context::{Call, Home, Team};
use crate::protocol::fabric::Layout;
use crate::protocol::relay::Relay;
use crate::protocol::turnstile::Turnstile;
use crate::protocol::waiting::Timeout;

/// Lets ranks go one after another, in rank order.
///
/// A rank waits for its left neighbour, and signals its right one by dropping its [`Turn`]. Rank 0
/// goes first, and its next turn follows the last rank's. A rank that skips its turn holds up those
/// after it.
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let turns = sharedfp::lock::Turns::new(&world)?;
/// let turn = turns.wait()?;
/// // All lower ranks have been here, and no higher one.
/// drop(turn);
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct Turns {
    handle: LockHandle<AnyLock>,
}

impl Turns {
    common_calls!(turns);

    /// Waits for this rank's turn. Not collective.
    pub fn wait(&self) -> Result<Turn<'_>> {
        self.handle.wait("Turns::wait", &[], Timeout::Never)
    }

    /// Takes this rank's turn if it has come. Not collective.
    pub fn try_wait(&self) -> Result<Option<Turn<'_>>> {
        self.handle.try_once("Turns::try_wait", &[])
    }

    /// Waits for this rank's turn, for `timeout` at most. Not collective.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Turn<'_>> {
        self.handle.wait("Turns::wait_timeout", &[], Timeout::after(timeout))
    }
}

/// A rank's turn, which passes on when this is dropped.
pub type Turn<'t> = Guard<'t>;

impl LockOptions {
    /// Makes [`Turns`]. Collective.
    pub fn turns<C: Communicator + ?Sized>(&self, comm: &C) -> Result<Turns> {
        let handle = LockHandle::open(self, comm, Call::NewTurns, |connector, team| {
            let (home, route) = connector.connect(team, Layout::ONE_WORD)?;
            let relay = Arc::new(Relay::new(home));
            team.own(relay.clone());
            Ok((AnyLock::Relay(relay, Turnstile::default()), route))
        });
        Ok(Turns { handle: handle? })
    }
}

impl Resource for Relay<Home> {
    /// Receives the last signal, which must not outlive its communicator.
    fn close(&self, team: Option<&mut Team>, _: bool, saved: Result<()>) -> Result<()> {
        saved.and(team.map_or(Ok(()), |_| self.attempt(Timeout::Zero).map(drop)))
    }
}
