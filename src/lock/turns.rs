use std::sync::Arc;
use std::time::Duration;

use mpi::traits::Communicator;

use super::LockOptions;
use super::handle::{LockHandle, common_calls};
use crate::Result;
use crate::context::Call;
use crate::context::Home;
use crate::context::closing::Closing;
use crate::io::Fence;
use crate::protocol::fabric::Layout;
use crate::protocol::relay::Relay;
use crate::protocol::turnstile::{Pass, Turnstile};
use crate::protocol::waiting::{Attempt, Blocked, Timeout};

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
    handle: LockHandle<Arc<Relay<Home>>>,
    turnstile: Turnstile,
}

impl Turns {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let plan = |_| Ok((Layout::ONE_WORD, |home| Arc::new(Relay::new(home))));
        let handle = LockHandle::open(options, comm, Call::NewTurns, plan)?;
        handle.team.on_close(handle.state.clone());
        Ok(Self { handle, turnstile: Turnstile::default() })
    }

    /// Waits for this rank's turn. Not collective.
    pub fn wait(&self) -> Result<Turn<'_>> {
        self.handle.call("Turns::wait", |_| Ok(self.acquire(Timeout::Never)??))
    }

    /// Takes this rank's turn if it has come. Not collective.
    pub fn try_wait(&self) -> Result<Option<Turn<'_>>> {
        self.handle.poll("Turns::try_wait", |_| Ok(self.acquire(Timeout::Zero)?.ok()))
    }

    /// Waits for this rank's turn, for `timeout` at most. Not collective.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Turn<'_>> {
        self.handle.call("Turns::wait_timeout", |_| Ok(self.acquire(Timeout::after(timeout))??))
    }

    fn acquire(&self, timeout: Timeout) -> Result<Attempt<Turn<'_>>> {
        let Some(pass) = self.turnstile.enter(timeout)? else {
            return Ok(Err(Blocked(self.handle.team.rank())));
        };
        Ok(self.handle.state.attempt(timeout)?.map(|()| Turn {
            turns: self,
            pass: Some(pass),
            fence: Fence::acquire(),
        }))
    }
}

impl Closing for Relay<Home> {
    /// Receives the last signal, which must not outlive its communicator.
    fn tidy(&self, is_broken: bool) -> Result<()> {
        if is_broken { Ok(()) } else { self.attempt(Timeout::Zero).map(drop) }
    }
}

/// A rank's turn, until it is dropped.
#[derive(Debug)]
#[must_use = "the turn passes on when this is dropped"]
pub struct Turn<'t> {
    turns: &'t Turns,
    pass: Option<Pass<'t>>,
    fence: Fence,
}

impl Turn<'_> {
    /// Passes the turn on, and reports what dropping it would hide. Not collective.
    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    fn release_once(&mut self) -> Result<()> {
        let Some(_pass) = self.pass.take() else { return Ok(()) };
        self.turns.handle.call("release", |relay| self.fence.release().and(relay.release()))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.release_once() {
            error.report_from_drop();
        }
    }
}
