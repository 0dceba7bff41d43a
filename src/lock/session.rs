//! The life of a lock, from making to closing, which is the same for all kinds.

use mpi::traits::Communicator;
use sharedfp_rma::Backoff;

use super::LockOptions;
use crate::fabric::{self, Home, Layout, Route, Surroundings};
use crate::hash::fingerprint;
use crate::team::{Ballot, Call, Closing, Team};
use crate::{Error, Result};

/// `S` is what a kind of lock keeps around its fabric.
#[derive(Debug)]
pub struct Session<S: Closing> {
    pub team: Team,
    pub state: S,
    pub route: Route,
}

impl<S: Closing> Session<S> {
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
            let surroundings = Surroundings::survey(&mut team, call)?;
            let (home, route) =
                fabric::connect(&mut team, call, layout, options.routing, &surroundings)?;
            tracing::debug!(%call, %route, "opened");
            Ok(Self { team, state: wrap(home), route })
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
        self.team.independent(call, None, || Backoff::report_waits_of(call, || body(&self.state)))
    }

    /// Collective, except during a panic.
    pub fn close(&mut self) -> Result<()> {
        self.team.close(&mut self.state).map_err(|error| error.during(Call::Close, None))
    }
}

impl<S: Closing> Drop for Session<S> {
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
