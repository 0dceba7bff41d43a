//! Setting up a window on the chosen fabric. Everything here is collective.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::lock;

use super::home::{AnyWindow, Home};
use super::rma::{RmaWindow, Windows};
use super::route::{Facts, Progress, Route, SERVER_HINT, Transport};
use super::served::ServedWindow;
use super::side_file::{FileWindow, MakeSideFile};
use super::trial::faster_of;
use crate::context::server::Client;
use crate::context::variables::Variables;
use crate::context::{Block, Call, Environment, Team};
use crate::protocol::combiner::Combiner;
use crate::protocol::fabric::Layout;
use crate::{Error, Result};

/// What a program's options say about the route. Variables fill in the rest.
#[derive(Debug, Clone, Copy, Default, Hash)]
pub struct Routing {
    pub transport: Option<Transport>,
    pub progress_thread: Option<bool>,
    /// The rank that has the window, if the program chose one.
    pub home: Option<usize>,
}

impl Routing {
    pub fn allows_thread(self, variables: &Variables) -> bool {
        self.progress_thread.or(variables.progress_thread).unwrap_or(true)
    }
}

/// Opens the windows of one handle, as steps of its opening.
pub struct Connector<'e> {
    pub(super) call: Call,
    pub(super) routing: Routing,
    pub(super) environment: &'e Environment,
    /// The home's server, which is the same for all of a handle's windows.
    pub(super) client: Option<Client>,
    /// Which of the set-aside ranks that is, if one serves.
    pub(super) set_aside: usize,
    /// `None` for a handle that has no folder for one.
    make_side_file: Option<MakeSideFile<'e>>,
    /// The last window in the side file, if there is one.
    in_side_file: Option<FileWindow>,
}

impl<'e> Connector<'e> {
    pub fn new(call: Call, routing: Routing, environment: &'e Environment) -> Self {
        let (client, make_side_file, in_side_file) = (None, None, None);
        Self { call, routing, environment, client, set_aside: 0, make_side_file, in_side_file }
    }

    /// Allows windows in a file that `make` gives.
    pub fn with_side_file(self, make: MakeSideFile<'e>) -> Self {
        Self { make_side_file: Some(make), ..self }
    }

    pub(super) fn home(&self) -> usize {
        self.routing.home.unwrap_or(0)
    }

    pub(super) fn route(&self, team: &Team, layout: Layout) -> Result<Route> {
        let Environment { variables, set_aside } = self.environment;
        let home = self.home();
        let Some(&has_threads) = team.topology().has_threads.get(home) else {
            let cause = format!("rank {home} cannot be the home of {} ranks", team.size());
            return Err(Error::invalid(cause).hint("ranks count from 0"));
        };
        Route::choose(Facts {
            asked: self.asked(),
            home,
            has_epochs: layout.bytes > 0,
            ranks: team.size(),
            nodes: team.nodes(),
            has_set_aside_rank: !set_aside.is_empty(),
            may_use_thread: self.routing.allows_thread(variables) && has_threads,
        })
    }

    fn asked(&self) -> Transport {
        self.routing.transport.or(self.environment.variables.transport).unwrap_or_default()
    }

    /// Chooses the route, and has its server serve.
    pub(super) fn prepare(&mut self, team: &mut Team, layout: Layout) -> Result<Route> {
        let (route, home) = (self.route(team, layout)?, self.home());
        match (route.progress, &self.client) {
            _ if route.transport == Transport::SideFile => _ = self.side_file_maker()?,
            (Progress::DependsOnHome, _) => {
                team.handle.stays_awake.store(team.rank() == home, Relaxed)
            }
            (Progress::Thread, None) => {
                team.start_threads(self.call, &[home])?;
                self.client = Some(team.client(home));
            }
            (Progress::SetAsideRank, None) => {
                let set_aside = &self.environment.set_aside;
                if self.routing.home.is_some() {
                    let beside = set_aside.iter().position(|it| it.is_on_this_node());
                    let beside = beside.filter(|_| team.rank() == home);
                    self.set_aside = team.broadcast(self.call, beside)?.unwrap_or(0);
                }
                self.client = Some(team.client_of(&set_aside[self.set_aside]));
            }
            _ => {}
        }
        Ok(route)
    }

    /// Gives each of `homes` an MPI window.
    pub(super) fn allocate(
        &self,
        team: &mut Team,
        layout: Layout,
        homes: &[usize],
    ) -> Result<Arc<Windows>> {
        let is_asked = self.asked() == Transport::Rma;
        let hint = if is_asked { "leave the transport on auto" } else { SERVER_HINT };
        let explain = |error: Error| error.hint("so no RMA window can be made here").hint(hint);
        let windows = Windows::allocate(team.comm(), layout, homes).map_err(explain);
        let windows = team.agree(self.call, windows)?;
        lock(&team.handle.windows).push(windows.clone());
        Ok(windows)
    }

    pub fn connect(&mut self, team: &mut Team, layout: Layout) -> Result<(Home, Route)> {
        let mut route = self.prepare(team, layout)?;
        let (call, asked) = (self.call, self.asked());
        if route.transport == Transport::SharedMemory {
            return Ok((self.connect_within_node(team, layout)?, route));
        }
        let stream = team.next_stream();
        let window = match (route.transport, self.client.clone()) {
            (Transport::Served, Some(client)) => {
                let served = ServedWindow { client, number: stream, layout };
                let may_race = asked == Transport::Auto && route.progress == Progress::Thread;
                if may_race && layout.bytes == 0 {
                    faster_of(team, call, served, &mut route)?
                } else {
                    AnyWindow::Served(served)
                }
            }
            (Transport::SideFile, _) => self.place_in_side_file(team, layout)?,
            (_, thread) => self.rma_or_side_file(team, layout, thread, &mut route)?,
        };
        let is_far_word = layout == Layout::ONE_WORD && team.nodes() > 1;
        let window = if is_far_word { add_node_combiner(team, call, window)? } else { window };
        Ok((Home::new(team, window, stream), route))
    }

    fn rma_or_side_file(
        &mut self,
        team: &mut Team,
        layout: Layout,
        thread: Option<Client>,
        route: &mut Route,
    ) -> Result<AnyWindow> {
        let may_fall_back = self.asked() == Transport::Auto && self.make_side_file.is_some();
        if self.in_side_file.is_none() {
            match self.allocate(team, layout, &[self.home()]) {
                Err(_) if may_fall_back => {}
                made => return Ok(AnyWindow::Rma(RmaWindow::new(made?, self.home(), thread))),
            }
        }
        (route.transport, route.progress) = (Transport::SideFile, Progress::Unneeded);
        route.reason = "nobody can serve these nodes, and the library makes no window across them";
        self.place_in_side_file(team, layout).map_err(|error| {
            error.hint(format_args!("with no server and no RMA window it needs one; {SERVER_HINT}"))
        })
    }

    fn side_file_maker(&self) -> Result<MakeSideFile<'e>> {
        self.make_side_file.ok_or_else(|| {
            Error::unsupported("only a file can have a side file")
                .hint("leave the transport on auto")
        })
    }

    fn place_in_side_file(&mut self, team: &mut Team, layout: Layout) -> Result<AnyWindow> {
        let window = match &self.in_side_file {
            Some(last) => last.next(layout),
            None => FileWindow::first(team, self.call, self.side_file_maker()?, layout)?,
        };
        Ok(AnyWindow::File(self.in_side_file.insert(window).clone()))
    }
}

/// Spares the network what it can of the calls on a word. The node of its server uses CPU atomics,
/// and each other node has one request on its way at a time.
fn add_node_combiner(team: &mut Team, call: Call, window: AnyWindow) -> Result<AnyWindow> {
    let (slot, ranks) = (team.topology().lane_of(team.rank()), team.topology().neighbours().len());
    let memory = team.share_memory_with_server(call, Combiner::<Block>::words_for(ranks, 0))?;
    match window {
        AnyWindow::Served(served) if served.client.is_on_this_node() => {
            team.agree(
                call,
                if slot == 0 { served.share_words(memory.address()) } else { Ok(()) },
            )?;
            Ok(AnyWindow::LocalWord(memory))
        }
        window => {
            team.agree(call, Ok(()))?;
            Ok(AnyWindow::Combined(Combiner::new(memory, 0, [slot, ranks], 0), window.into()))
        }
    }
}
