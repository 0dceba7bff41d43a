//! The pointer as one word, moved by fetch-and-add.
//!
//! An add cannot be refused, so one that passes the last offset must be taken back. Exactly one
//! caller sees the word go from valid to invalid. It swaps the old value back in, which also wipes
//! the adds that came meanwhile. Their callers saw an invalid word, so they wait for a valid one
//! and try again. Each of them has added at most [`MAX_RESERVATION`](super::MAX_RESERVATION), so
//! the word cannot wrap round to a valid offset with fewer than 2²³ callers.
//!
//! MPI does not promise that a swap is atomic beside an add, so a test checks that on each library.

use sharedfp_rma::Backoff;

use crate::Result;
use crate::layout::end_within;
use crate::protocol::fabric::Fabric;
use crate::protocol::words::AtomicOp;

const OFFSET: usize = 0;

#[inline]
pub fn reserve(fabric: &impl Fabric, limit: u64, len: u64) -> Result<u64> {
    let start = fabric.atomic(OFFSET, AtomicOp::Add(len))?;
    if start.saturating_add(len) <= limit { Ok(start) } else { recover(fabric, limit, start, len) }
}

#[cold]
fn recover(fabric: &impl Fabric, limit: u64, mut start: u64, len: u64) -> Result<u64> {
    while start > limit {
        position(fabric, limit)?;
        start = fabric.atomic(OFFSET, AtomicOp::Add(len))?;
    }
    end_within(limit, start, len).map(|_| start).or_else(|error| set(fabric, start).and(Err(error)))
}

pub fn position(fabric: &impl Fabric, limit: u64) -> Result<u64> {
    let load = |_: &Backoff| match fabric.atomic(OFFSET, AtomicOp::Load) {
        Ok(offset) if offset > limit => None,
        loaded => Some(loaded),
    };
    Backoff::new().repeat(load, |backoff| fabric.pause(backoff))
}

pub fn set(fabric: &impl Fabric, offset: u64) -> Result<()> {
    fabric.atomic(OFFSET, AtomicOp::Swap(offset)).map(drop)
}
