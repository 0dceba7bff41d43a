//! Keys that are spread over several [`RangeTable`]s, the *shards*, so that no node has all the work.
//!
//! A group takes its *part* of each shard in ascending order, so groups never wait for each other in
//! a circle. But a thread that holds guards already may want what a half-taken group has. So a group
//! waits only for a limited time while it has a part. It then gives all back, waits its turn for the
//! part that held it up, lets that go too, and starts again with twice the limit. So only guards
//! hold anyone up for good, and a wait that never ends is one that the fabric can watch.
//!
//! For threads that hold guards, two rules of a single table are kept across the shards:
//!
//! - One for whose guards another waits passes the queues. No shard can tell it that this has
//!   begun, so all its waits in a queue are limited, and it asks again after each.
//! - One that would close a cycle of holders is refused, by the [ledger](super::ledger).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use sharedfp_rma::sync::lock;

use super::ledger::{Enter, Leave};
use super::steps::IsAwaited;
use super::{Granted, LockRequest, RangeTable, TableShape};
use crate::Result;
use crate::hash::spread;
use crate::protocol::fabric::{Fabric, Layout, Payload};
use crate::protocol::waiting::{Attempt, Blocked, Timeout};
use crate::tunables::GROUP_TRY;

/// A thread, and a number that it has for no other guard.
type GuardId = (u32, u64);
/// The parts of a group, or which one was not had.
type Round<'t, F> = std::result::Result<Vec<Granted<'t, F>>, (usize, Blocked)>;

/// One rank's side of the shards. Any of its threads may use it at once.
#[derive(Debug)]
pub struct SpreadTable<F> {
    shards: Vec<RangeTable<F>>,
    guards: Mutex<BTreeMap<GuardId, Vec<LockRequest>>>,
}

impl<F: Fabric> SpreadTable<F> {
    /// The window that each shard needs. Only the first one's second half is ever touched.
    pub fn layout(shape: TableShape) -> Layout {
        Layout { words: 0, bytes: 2 * shape.bytes() }
    }

    /// There is at least one of `fabrics`, each has that [layout](Self::layout), and all ranks give
    /// them in the same order.
    pub fn new(fabrics: Vec<F>, shape: TableShape) -> Self {
        let shards = fabrics.into_iter().map(|fabric| RangeTable::new(fabric, shape)).collect();
        Self { shards, guards: Mutex::default() }
    }

    /// The shard that has `key`.
    pub fn shard_of(&self, key: u64) -> usize {
        // Unmixed, a shard's keys would all fall into a few of its buckets.
        spread(key.wrapping_mul(0xbf58_476d_1ce4_e5b9), self.shards.len() as u32) as usize
    }

    /// Takes all of `wanted`, which are of one key each, if that is possible within `timeout`.
    pub fn acquire(
        &self,
        mut wanted: Vec<LockRequest>,
        timeout: Timeout,
    ) -> Result<Attempt<Spread<'_, F>>> {
        wanted.sort_unstable_by_key(|request| self.shard_of(request.first));
        let parts: Vec<_> =
            wanted.chunk_by(|a, b| self.shard_of(a.first) == self.shard_of(b.first)).collect();
        let thread = self.shards[0].owner().thread;
        let own = (thread, 0)..=(thread, u64::MAX);
        let newest = lock(&self.guards).range(own.clone()).next_back().map(|(id, _)| id.1);
        let taken = if newest.is_none() {
            self.persist(&parts, &[], timeout)?
        } else if let Ok(taken) = self.round(&parts, false, |_| Timeout::Zero)? {
            Ok(taken)
        } else {
            let held: Vec<_> = lock(&self.guards).range(own).flat_map(|it| it.1).copied().collect();
            self.in_ledger(&held, &wanted, timeout, || self.persist(&parts, &held, timeout))?
        };
        Ok(taken.map(|parts| {
            let id = (thread, newest.map_or(0, |newest| newest + 1));
            if !parts.is_empty() {
                lock(&self.guards).insert(id, wanted);
            }
            Spread { table: self, id, parts }
        }))
    }

    /// Makes rounds until one has all `parts`, for a thread whose guards have `held`.
    fn persist(
        &self,
        parts: &[&[LockRequest]],
        held: &[LockRequest],
        timeout: Timeout,
    ) -> Result<Attempt<Vec<Granted<'_, F>>>> {
        let (mut limit, mut passes) = (GROUP_TRY.get(), self.is_awaited(held)?);
        loop {
            let is_empty_handed = |index| index == 0 && held.is_empty();
            let limited =
                |index| if is_empty_handed(index) { timeout } else { timeout.at_most(limit) };
            let index = match self.round(parts, passes, limited)? {
                Ok(taken) => return Ok(Ok(taken)),
                Err((_, blocked)) if timeout.has_passed() => return Ok(Err(blocked)),
                Err((index, _)) => index,
            };
            loop {
                // A holder must not wait for good in a queue, whose waiters may come to wait for it.
                if let Err(blocked) = self.await_turn(parts[index], !held.is_empty(), timeout)? {
                    return Ok(Err(blocked));
                }
                (limit, passes) = (limit.saturating_mul(2), self.is_awaited(held)?);
                // Unless it may pass, it has yet to get through the queue. It does so without the
                // earlier parts, since the queue may be waiting for a holder that wants those.
                let needs_turn = index > 0 && !held.is_empty() && !passes && !timeout.has_passed();
                if !needs_turn
                    || self.await_turn(parts[index], false, timeout.at_most(limit))?.is_ok()
                {
                    break;
                }
            }
        }
    }

    /// Takes `part`, and lets it go at once.
    fn await_turn(
        &self,
        part: &[LockRequest],
        passes: bool,
        timeout: Timeout,
    ) -> Result<Attempt<()>> {
        match self.take(part, passes, timeout)? {
            Ok(mut granted) => granted.release().map(Ok),
            Err(blocked) => Ok(Err(blocked)),
        }
    }

    /// Takes all `parts` in order, or none. `timeout` is given the place of each.
    fn round(
        &self,
        parts: &[&[LockRequest]],
        passes: bool,
        timeout: impl Fn(usize) -> Timeout,
    ) -> Result<Round<'_, F>> {
        let mut taken = Vec::with_capacity(parts.len());
        for (index, part) in parts.iter().enumerate() {
            match self.take(part, passes, timeout(index))? {
                Ok(granted) => taken.push(granted),
                Err(blocked) => return release_all(&mut taken).map(|()| Err((index, blocked))),
            }
        }
        Ok(Ok(taken))
    }

    fn take(
        &self,
        part: &[LockRequest],
        passes: bool,
        timeout: Timeout,
    ) -> Result<Attempt<Granted<'_, F>>> {
        let shard = &self.shards[self.shard_of(part[0].first)];
        if passes { shard.pass(part, timeout) } else { shard.acquire(part, timeout) }
    }

    /// Whether anyone waits for what this thread has `held`.
    fn is_awaited(&self, held: &[LockRequest]) -> Result<bool> {
        let shards: BTreeSet<_> = held.iter().map(|request| self.shard_of(request.first)).collect();
        for shard in shards.into_iter().map(|index| &self.shards[index]) {
            if shard.fabric.transact(IsAwaited { shape: shard.shape, owner: shard.owner() })? != 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs `wait`, unless it could never end.
    fn in_ledger<T>(
        &self,
        held: &[LockRequest],
        wanted: &[LockRequest],
        timeout: Timeout,
        wait: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if timeout == Timeout::Zero {
            return wait();
        }
        let (first, all) = (&self.shards[0], [held, wanted].concat());
        let enter = Enter { shape: first.shape, owner: first.owner(), held: held.len() };
        let payload = Payload { input: bytemuck::cast_slice(&all), output: &mut [] };
        let entered = first.fabric.transact_with(enter, payload)?;
        first.check_refusal(entered.wanted)?;
        let waited = wait();
        let left = first.fabric.transact(Leave { shape: first.shape, entered });
        waited.and_then(|value| left.map(|()| value))
    }
}

/// The last goes first, so that whoever gets a part finds the later ones free.
fn release_all<F: Fabric>(parts: &mut Vec<Granted<'_, F>>) -> Result<()> {
    parts.drain(..).rev().map(|mut part| part.release()).fold(Ok(()), Result::and)
}

/// A group of keys of a [`SpreadTable`], held until this is released or dropped.
#[derive(Debug)]
pub struct Spread<'t, F: Fabric> {
    table: &'t SpreadTable<F>,
    id: GuardId,
    parts: Vec<Granted<'t, F>>,
}

impl<F: Fabric> Spread<'_, F> {
    /// Gives the keys up, if that is still to do.
    pub fn release(&mut self) -> Result<()> {
        if !self.parts.is_empty() {
            lock(&self.table.guards).remove(&self.id);
        }
        release_all(&mut self.parts)
    }
}

impl<F: Fabric> Drop for Spread<'_, F> {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            error.during("release", None).report_from_drop();
        }
    }
}
