use std::time::Duration;

use mpi::traits::Communicator;

use super::LockOptions;
use super::protocol::relay::Relay;
use super::protocol::{Attempt, Blocked, Pass, Patience, Turnstile};
use super::session::{Session, common_calls};
use crate::Result;
use crate::fabric::{Home, Layout};
use crate::team::{Call, Closing};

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
    session: Session<Relay<Home>>,
    turnstile: Turnstile,
}

impl Turns {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let session =
            Session::open(options, comm, Call::NewTurns, |_| Ok((Layout::ONE_WORD, Relay::new)))?;
        Ok(Self { session, turnstile: Turnstile::default() })
    }

    /// Waits for this rank's turn. Not collective.
    pub fn wait(&self) -> Result<Turn<'_>> {
        self.session.call("Turns::wait", |_| Ok(self.acquire(Patience::Forever)??))
    }

    /// Takes this rank's turn if it has come. Not collective.
    pub fn try_wait(&self) -> Result<Option<Turn<'_>>> {
        self.session.call("Turns::try_wait", |_| Ok(self.acquire(Patience::None)?.ok()))
    }

    /// Waits for this rank's turn, for `timeout` at most. Not collective.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Turn<'_>> {
        self.session.call("Turns::wait_timeout", |_| Ok(self.acquire(Patience::of(timeout))??))
    }

    fn acquire(&self, patience: Patience) -> Result<Attempt<Turn<'_>>> {
        let Some(pass) = self.turnstile.enter(patience)? else {
            return Ok(Err(Blocked(self.session.team.rank())));
        };
        Ok(self.session.state.attempt(patience)?.map(|()| Turn { turns: self, pass: Some(pass) }))
    }
}

impl Closing for Relay<Home> {
    /// Receives the last signal, which must not outlive its communicator.
    fn tidy(&mut self) -> Result<()> {
        self.attempt(Patience::None).map(drop)
    }

    fn free(&mut self) -> Result<()> {
        self.fabric.free()
    }
}

/// A rank's turn, until it is dropped.
#[derive(Debug)]
#[must_use = "the turn passes on when this is dropped"]
pub struct Turn<'t> {
    turns: &'t Turns,
    pass: Option<Pass<'t>>,
}

impl Turn<'_> {
    /// Passes the turn on, and reports what dropping it would hide. Not collective.
    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    fn release_once(&mut self) -> Result<()> {
        self.pass.take().map_or(Ok(()), |_pass| self.turns.session.call("release", Relay::release))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.release_once() {
            error.report_from_drop();
        }
    }
}
