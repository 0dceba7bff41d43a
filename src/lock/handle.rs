//! The life of a lock, from making to closing, which is the same for all kinds.

use mpi::traits::Communicator;
use sharedfp_rma::Backoff;

use super::LockOptions;
use crate::context::transport::{Connector, Route};
use crate::context::{Call, Environment, Home, Team};
use crate::hash::fingerprint;
use crate::protocol::fabric::Layout;
use crate::{Error, Result, procedures};

/// `S` is what a kind of lock keeps around its fabric.
#[derive(Debug)]
pub struct LockHandle<S> {
    pub team: Team,
    pub state: S,
    pub route: Route,
}

impl<S> LockHandle<S> {
    /// Collective. `plan` gets the number of ranks, and gives the window's layout and what to make
    /// of its fabric.
    pub fn open<C: Communicator + ?Sized, Wrap: FnOnce(Home) -> S>(
        options: &LockOptions,
        comm: &C,
        call: Call,
        plan: impl FnOnce(usize) -> Result<(Layout, Wrap)>,
    ) -> Result<Self> {
        Self::connect(options, comm, call, |connector, team| {
            let (layout, wrap) = plan(team.size())?;
            connector.connect(team, layout).map(|(home, route)| (wrap(home), route))
        })
    }

    /// The same, with such a window on each node that can answer for one.
    pub fn open_spread<C: Communicator + ?Sized, Wrap: FnOnce(Vec<Home>) -> S>(
        options: &LockOptions,
        comm: &C,
        call: Call,
        plan: impl FnOnce(usize) -> Result<(Layout, Wrap)>,
    ) -> Result<Self> {
        Self::connect(options, comm, call, |connector, team| {
            if options.routing.home.is_some() {
                let error = Error::invalid("keys that are spread over the nodes have no one home");
                return Err(error.hint("leave out `home` or `Algorithm::Cohort`"));
            }
            let (layout, wrap) = plan(team.size())?;
            connector.connect_spread(team, layout).map(|(homes, route)| (wrap(homes), route))
        })
    }

    /// Collective. `connect` opens the windows, and must fail on all ranks or on none.
    pub fn connect<C: Communicator + ?Sized>(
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

/// The calls that every kind of lock has.
macro_rules! common_calls {
    () => {
        /// Makes one with the default [`LockOptions`]. Collective.
        pub fn new<C: Communicator + ?Sized>(comm: &C) -> Result<Self> {
            Self::with(&LockOptions::new(), comm)
        }

        common_calls!(without new);
    };
    (without new) => {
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
