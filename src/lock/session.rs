//! The life of a lock, from making to closing, which is the same for all kinds.

use std::{mem, thread};

use mpi::traits::Communicator;

use super::LockOptions;
use crate::fabric::{self, Home, Layout, Route};
use crate::hash::fingerprint;
use crate::team::{Ballot, Call, Team};
use crate::variables::Variables;
use crate::{Error, Result};

/// What a kind of lock keeps around its fabric.
pub trait State {
    fn home(&mut self) -> &mut Home;

    /// Runs once all ranks are closing.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }
}

impl State for Home {
    fn home(&mut self) -> &mut Home {
        self
    }
}

#[derive(Debug)]
pub struct Session<S: State> {
    pub team: Team,
    pub state: S,
    pub route: Route,
    closed: bool,
}

impl<S: State> Session<S> {
    /// Collective. `plan` gets the number of ranks, and gives the window's layout and what to make
    /// of its fabric.
    pub fn open<C: Communicator + ?Sized, Wrap: FnOnce(Home) -> S>(
        options: &LockOptions,
        comm: &C,
        call: Call,
        plan: impl FnOnce(usize) -> Result<(Layout, Wrap)>,
    ) -> Result<Self> {
        let open = || {
            let mut team = Team::new(comm, call)?;
            team.round(call, Ok(Ballot::argument([fingerprint(options), 0])), |_| Ok(0))?;
            let (layout, wrap) = plan(team.size())?;
            let variables = Variables::agree(&mut team, call)?;
            let (home, route) =
                fabric::connect(&mut team, call, layout, options.routing, &variables)?;
            Ok(Self { team, state: wrap(home), route, closed: false })
        };
        open().map_err(|error: Error| error.during(call, None))
    }

    /// Runs an independent call, and names it in its error.
    #[inline]
    pub fn call<'s, T>(
        &'s self,
        call: &'static str,
        body: impl FnOnce(&'s S) -> Result<T>,
    ) -> Result<T> {
        self.team.independent(call, None, || body(&self.state))
    }

    /// Collective, except during a panic.
    pub fn close(&mut self) -> Result<()> {
        if mem::replace(&mut self.closed, true) {
            return Ok(());
        } else if thread::panicking() {
            self.team.abandon();
            return Ok(());
        }
        let closed = self.team.await_closing().and_then(|()| {
            // Tidying may use the window, so nobody frees that before all are done.
            let tidied = self.team.agree(Call::Close, self.state.tidy());
            self.team.agree(Call::Close, tidied.and(self.state.home().close()))
        });
        closed.map_err(|error| error.during(Call::Close, None))
    }
}

impl<S: State> Drop for Session<S> {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            error.report_from_drop();
        }
    }
}

/// The calls that every kind of lock has.
macro_rules! common_calls {
    () => {
        /// Makes one with the default [`LockOptions`]. Collective.
        pub fn new<C: Communicator + ?Sized>(comm: &C) -> Result<Self> {
            Self::with(&LockOptions::new(), comm)
        }

        /// How ranks reach it, and why. Not collective.
        pub fn route(&self) -> &crate::Route {
            &self.session.route
        }

        /// Frees it, and reports what dropping it would hide. Collective.
        pub fn close(mut self) -> Result<()> {
            self.session.close()
        }
    };
}

pub(super) use common_calls;
