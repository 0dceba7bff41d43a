//! Setting the chosen fabric up. Everything here is collective.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sharedfp_rma::{AtomicOp, Backoff};

use super::rma::RmaFabric;
use super::route::{CURES, Facts};
use super::served::ServedFabric;
use super::{Fabric, Home, Layout, MemoryFabric, Progress, Route, Surroundings, Transport};
use crate::node::NodeMemory;
use crate::service::Port;
use crate::team::{Ballot, Call, Team};
use crate::variables::Variables;
use crate::{Error, Result};

/// What a program's options say about the route. Variables fill in the rest.
#[derive(Debug, Clone, Copy, Default, Hash)]
pub struct Routing {
    pub transport: Option<Transport>,
    pub progress_thread: Option<bool>,
    /// Whether MPI's own epochs are to be used on one node too.
    pub wants_epochs: bool,
    /// Whether to fail rather than depend on rank 0 entering MPI.
    pub shuns_busy_home: bool,
}

impl Routing {
    pub fn allows_thread(self, variables: &Variables) -> bool {
        self.progress_thread.or(variables.progress_thread).unwrap_or(true)
    }
}

/// Opens a window of `layout` for `team`, as a step of `call`.
pub fn connect(
    team: &mut Team,
    call: Call,
    layout: Layout,
    routing: Routing,
    surroundings: &Surroundings,
) -> Result<(Home, Route)> {
    let Surroundings { variables, set_aside, home_has_threads, .. } = surroundings;
    let asked = routing.transport.or(variables.transport).unwrap_or_default();
    let mut route = Route::choose(Facts {
        asked,
        layout,
        wants_epochs: routing.wants_epochs,
        ranks: team.size(),
        nodes: team.nodes(),
        has_set_aside_rank: !set_aside.is_empty(),
        may_use_thread: routing.allows_thread(variables) && *home_has_threads,
    })?;
    if routing.shuns_busy_home && route.progress == Progress::DependsOnHome {
        return Err(Error::unsupported("other ranks would wait while rank 0 computes")
            .cure("a progress thread needs MPI_THREAD_MULTIPLE; set SHAREDFP_THREAD_MULTIPLE=1"));
    }
    let port = match route.progress {
        Progress::Thread => Some(Port::to_progress_threads(team, call, &[0])?),
        Progress::SetAsideRank => set_aside.first().cloned(),
        Progress::Unneeded | Progress::DependsOnHome => None,
    };

    let home = match (route.transport, port) {
        (Transport::SharedMemory, _) => {
            let (rank, size) = (team.rank(), team.size());
            let memory =
                team.share_memory(call, MemoryFabric::<NodeMemory>::words_for(layout, size))?;
            Home::Memory(MemoryFabric::new(memory, layout, rank, size))
        }
        (Transport::Served, Some(port)) => {
            let served = ServedFabric::new(team, call, layout, Arc::clone(&port))?;
            if asked == Transport::Auto && route.progress == Progress::Thread && layout.bytes == 0 {
                faster_of(team, call, layout, served, port, &mut route)?
            } else {
                Home::Served(served)
            }
        }
        (_, port) => {
            let mut backoff = Backoff::new();
            if route.progress == Progress::DependsOnHome && team.rank() == 0 {
                team.stay_awake();
                backoff = Backoff::sleepless();
            }
            let fabric = RmaFabric::new(team, layout, port, backoff).map_err(|error| {
                let error = error.cure("so no RMA window can be made here");
                error.cure(if asked == Transport::Rma {
                    "leave the transport on auto"
                } else {
                    CURES
                })
            });
            Home::Rma(Box::new(team.agree(call, fabric)?))
        }
    };
    Ok((home, route))
}

/// How the library's atomics compared with the served ones, when this process was last a home.
static RACE: AtomicU64 = AtomicU64::new(NOT_RUN);
const NOT_RUN: u64 = 0;
const NO_WINDOW: u64 = 1;
const SERVED_WON: u64 = 2;
const RMA_WON: u64 = 3;

/// A network that does atomics in hardware beats any server, and only a trial tells.
fn faster_of(
    team: &mut Team,
    call: Call,
    layout: Layout,
    served: ServedFabric,
    port: Arc<Port>,
    route: &mut Route,
) -> Result<Home> {
    let mut outcome = team.round(call, Ok(Ballot::default()), |_| Ok(RACE.load(Relaxed)))?.value;
    let mut rma = None;
    if matches!(outcome, NOT_RUN | RMA_WON) {
        rma = RmaFabric::new(team, layout, Some(port), Backoff::new()).ok();
        if team.agree(call, rma.as_ref().ok_or_else(super::outside_layout)).is_err() {
            outcome = NO_WINDOW;
        }
    }
    if let (NOT_RUN, Some(rma)) = (outcome, &rma) {
        let own = if team.is_first_off_home_node() { race(rma, &served) } else { Ok(0) };
        outcome = team.round(call, own.map(Ballot::amount), |_| Ok(0))?.total;
    }
    if team.rank() == 0 {
        RACE.store(outcome, Relaxed);
    }
    Ok(match rma {
        Some(rma) if outcome == RMA_WON => {
            (route.transport, route.reason) = (Transport::Rma, "it measured faster than serving");
            Home::Rma(Box::new(rma))
        }
        _ => {
            route.reason = match outcome {
                NO_WINDOW => "the library can make no window across these nodes",
                _ => "the library's RMA measured no faster",
            };
            Home::Served(served)
        }
    })
}

fn race(rma: &impl Fabric, served: &impl Fabric) -> Result<u64> {
    fn time(fabric: &impl Fabric) -> Result<Duration> {
        let start = Instant::now();
        fabric.atomic(0, AtomicOp::Add(0)).map(|_| start.elapsed())
    }
    // The best time of each is the one that the scheduler disturbed least.
    let (mut by_rma, mut by_server) = (Duration::MAX, Duration::MAX);
    for _ in 0..16 {
        by_server = by_server.min(time(served)?);
        by_rma = by_rma.min(time(rma)?);
    }
    // Software RMA is about level, and a near tie must not come out differently in each run.
    Ok(if by_rma * 3 < by_server * 2 { RMA_WON } else { SERVED_WON })
}
