use std::time::Instant;

use sharedfp_rma::{AtomicOp, Backoff};

use super::rma::RmaFabric;
use super::{Fabric, Layout, MemoryFabric, Route, Transaction, Transport};
use crate::Result;
use crate::node::NodeMemory;
use crate::team::{Call, Team};

/// Whichever fabric the ranks chose at opening.
#[derive(Debug)]
pub enum Home {
    Memory(MemoryFabric<NodeMemory>),
    Rma(Box<RmaFabric>),
}

macro_rules! dispatch {
    ($home:expr, $fabric:ident => $call:expr) => {
        match $home {
            Home::Memory($fabric) => $call,
            Home::Rma($fabric) => $call,
        }
    };
}

impl Home {
    /// Collective, as a step of `call`.
    pub fn open(
        team: &mut Team,
        call: Call,
        layout: Layout,
        asked: Transport,
    ) -> Result<(Self, Route)> {
        let (rank, size) = (team.rank(), team.size());
        let route = Route::choose(asked, layout, size, team.nodes())?;
        let home = if route.transport() == Transport::SharedMemory {
            let words = MemoryFabric::<NodeMemory>::words_for(layout, size);
            Self::Memory(MemoryFabric::new(team.share_memory(call, words)?, layout, rank, size))
        } else {
            let mut backoff = Backoff::new();
            if route.depends_on_home() && rank == 0 {
                team.stay_awake();
                backoff = Backoff::sleepless();
            }
            let fabric = RmaFabric::new(team, layout, backoff);
            Self::Rma(Box::new(team.agree(call, fabric)?))
        };
        Ok((home, route))
    }

    /// Collective, once no rank uses the window any more.
    pub fn close(&mut self) -> Result<()> {
        match self {
            Self::Memory(_) => Ok(()),
            Self::Rma(fabric) => fabric.close(),
        }
    }
}

impl Fabric for Home {
    fn rank(&self) -> usize {
        dispatch!(self, fabric => fabric.rank())
    }

    fn size(&self) -> usize {
        dispatch!(self, fabric => fabric.size())
    }

    #[inline]
    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        dispatch!(self, fabric => fabric.atomic(word, op))
    }

    #[inline]
    fn transact<T: Transaction>(&self, transaction: T) -> Result<T::Reply> {
        dispatch!(self, fabric => fabric.transact(transaction))
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        dispatch!(self, fabric => fabric.wake(rank, value))
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        dispatch!(self, fabric => fabric.wait(deadline))
    }

    fn pause(&self, backoff: &mut Backoff) {
        dispatch!(self, fabric => fabric.pause(backoff));
    }
}
