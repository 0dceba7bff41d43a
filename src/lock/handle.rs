//! The life of a lock, from making to closing, which is the same for all kinds.

use mpi::traits::Communicator;
use sharedfp_rma::Backoff;

use super::options::LockOptions;
use crate::context::transport::{Connector, Route};
use crate::context::{Call, Environment, Team};
use crate::hash::fingerprint;

use crate::{Error, Result, procedures};

/// `S` is what a kind of lock keeps around its fabric.
#[derive(Debug)]
pub struct LockHandle<S> {
    pub team: Team,
    pub state: S,
    pub route: Route,
}

impl<S> LockHandle<S> {
    /// Collective. `connect` opens the windows, and must fail on all ranks or on none.
    pub fn open<C: Communicator + ?Sized>(
        options: &LockOptions,
        comm: &C,
        call: Call,
        connect: impl FnOnce(&mut Connector<'_>, &mut Team) -> Result<(S, Route)>,
    ) -> Result<Self> {
        procedures::register();
        let open = || {
            let name = format!("a `{}`", call.name().trim_end_matches("::new"));
            let mut team = Team::open(comm, call, name, Ok(fingerprint(options)))?;
            let environment = Environment::survey(&mut team, call)?;
            let connector = &mut Connector::new(call, options.routing, &environment);
            let (state, route) = connect(connector, &mut team)?;
            tracing::debug!(%call, %route, "opened");
            Ok(Self { team, state, route })
        };
        open().map_err(|error: Error| error.during(call, None))
    }

    /// Like [`call`](Self::call), for one that programs repeat until it gives what they want.
    #[inline]
    pub fn poll<'s, T>(
        &'s self,
        call: &'static str,
        body: impl FnOnce(&'s S) -> Result<T>,
    ) -> Result<T> {
        self.team.handle.note_poll();
        self.call(call, body)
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
}

impl<S> Drop for LockHandle<S> {
    fn drop(&mut self) {
        self.team.leave();
    }
}

/// The calls that every kind of lock has.
macro_rules! common_calls {
    ($make:ident) => {
        /// Makes one with the default [`LockOptions`]. Collective.
        pub fn new<C: Communicator + ?Sized>(comm: &C) -> Result<Self> {
            LockOptions::new().$make(comm)
        }

        common_calls!();
    };
    () => {
        /// How ranks reach it, and why. Not collective.
        pub fn route(&self) -> &crate::Route {
            &self.handle.route
        }

        /// Frees it, and reports what dropping it would hide. Collective.
        pub fn close(mut self) -> Result<()> {
            self.handle
                .team
                .close()
                .map_err(|error| error.during(crate::context::Call::Close, None))
        }
    };
}

pub(super) use common_calls;
