use std::time::Instant;

use sharedfp_rma::{AtomicOp, Backoff};

use super::rma::RmaFabric;
use super::served::ServedFabric;
use super::{Fabric, MemoryFabric, Payload, Transaction};
use crate::Result;
use crate::node::NodeMemory;
use crate::team::Closing;

/// Whichever fabric the ranks chose at opening.
#[derive(Debug)]
pub enum Home {
    Memory(MemoryFabric<NodeMemory>),
    Rma(Box<RmaFabric>),
    Served(ServedFabric),
}

macro_rules! dispatch {
    ($home:expr, $fabric:ident => $call:expr) => {
        match $home {
            Home::Memory($fabric) => $call,
            Home::Rma($fabric) => $call,
            Home::Served($fabric) => $call,
        }
    };
}

impl Closing for Home {
    fn free(&mut self) -> Result<()> {
        match self {
            Self::Memory(_) => Ok(()),
            Self::Rma(fabric) => fabric.close(),
            Self::Served(fabric) => fabric.close(),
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
    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        dispatch!(self, fabric => fabric.transact_with(transaction, payload))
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
