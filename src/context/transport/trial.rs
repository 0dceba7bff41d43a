//! Choosing between a served word and the library's atomics, by timing both.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sharedfp_rma::sync::lock;

use super::home::AnyWindow;
use super::rma::{RmaWindow, Windows};
use super::served::ServedWindow;
use super::{Route, Transport};
use crate::Result;
use crate::context::server::Client;
use crate::context::{Call, Contribution, Team};
use crate::protocol::words::AtomicOp;

/// How the library's atomics compared with the served ones, when this process was last a rank 0.
static TRIAL: AtomicU64 = AtomicU64::new(NOT_RUN);
const NOT_RUN: u64 = 0;
const NO_WINDOW: u64 = 1;
const SERVED_WON: u64 = 2;
const RMA_WON: u64 = 3;

/// A network that does atomics in hardware beats any server, and only a trial tells.
pub(super) fn faster_of(
    team: &mut Team,
    call: Call,
    served: ServedWindow,
    route: &mut Route,
) -> Result<AnyWindow> {
    let has_many = Contribution::amount(Windows::are_many().into());
    let known = team.round(call, Ok(has_many), |_| Ok(TRIAL.load(Relaxed)))?;
    if known.total > 0 {
        route.reason = "this job has many RMA windows already";
        return Ok(AnyWindow::Served(served));
    }
    let mut result = known.value;
    let (home, mut rma) = (route.home(), None);
    if matches!(result, NOT_RUN | RMA_WON) {
        let windows = Windows::allocate(team.comm(), served.layout, &[home]);
        rma = team
            .agree(call, windows)
            .ok()
            .map(|it| RmaWindow::new(it, home, Some(served.client.clone())));
        result = if rma.is_some() { result } else { NO_WINDOW };
    }
    if let (NOT_RUN, Some(rma)) = (result, &rma) {
        let other_node = usize::from(team.topology().node_of(home) == 0);
        let is_remote = team.rank() == team.topology().nodes()[other_node][0];
        let own = if is_remote { race(rma, &served.client) } else { Ok(0) };
        result = team.round(call, own.map(Contribution::amount), |_| Ok(0))?.total;
    }
    if team.rank() == 0 {
        TRIAL.store(result, Relaxed);
    }
    route.reason = match result {
        RMA_WON => "it measured faster than serving",
        NO_WINDOW => "the library can make no window across these nodes",
        _ => "the library's RMA measured no faster",
    };
    let Some(rma) = rma.filter(|_| result == RMA_WON) else { return Ok(AnyWindow::Served(served)) };
    route.transport = Transport::Rma;
    lock(&team.handle.windows).push(rma.windows.clone());
    Ok(AnyWindow::Rma(rma))
}

fn race(rma: &RmaWindow, server: &Client) -> Result<u64> {
    let served = ServedWindow::spare(server.clone());
    fn time(add: impl FnOnce() -> Result<u64>) -> Result<Duration> {
        let start = Instant::now();
        add().map(|_| start.elapsed())
    }
    // The best time of each is the one that the scheduler disturbed least.
    let (mut by_rma, mut by_server) = (Duration::MAX, Duration::MAX);
    for _ in 0..16 {
        by_server = by_server.min(time(|| served.atomic(0, AtomicOp::Add(0)))?);
        by_rma = by_rma.min(time(|| rma.atomic(0, AtomicOp::Add(0)))?);
    }
    // Software RMA is about level, and a near tie must not come out differently in each run.
    Ok(if by_rma * 3 < by_server * 2 { RMA_WON } else { SERVED_WON })
}
