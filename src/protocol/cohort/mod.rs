//! A reader-writer lock that stays on a node until another one asks for it, with a value that moves
//! along. It is cohort locking, with a directory of the kind that keeps caches coherent.
//!
//! A thread first takes its node's *local lock*, which orders the node's threads. It then enters the
//! node's *station*. If that has the *rights* that it needs, no message is sent.
//! If not, it fetches them from the *directory* at the home, where nodes queue.
//!
//! The node whose turn it is *recalls* the rights that are in its way, through their node's server.
//! Idle ones it carries home itself. Those in use come home with the last of their node's waiters, or
//! after [`Policy::turns`] more turns. A node with no server acts as if it were always recalled.
//!
//! | Choice | Reason |
//! |---|---|
//! | Idle rights stay on the node | With work between turns a node often has no waiter, and the lock would cross the network on most turns. |
//! | The waiter carries the rights home | A server never waits, and the directory works over plain RMA. |
//! | Rights are counted | Some can be on their way home while their node is granted more, and they arrive in any order. |
//! | Readers wake each other in a chain | No step grows with the nodes. |
//! | The pause before a recall grows with the node's last shift | Busy nodes take long shifts, and one that takes single turns hardly waits. |

mod directory;
mod fetch;
mod shape;
mod station;

use std::io::ErrorKind;
use std::ops::Deref;

use bytemuck::Pod;
use sharedfp_rma::Atomic;
use sharedfp_rma::sync::Memory;

use self::directory::{Deposit, DirectoryRequest};
pub use self::fetch::Network;
use self::fetch::{Fetch, Grant};
pub use self::shape::{CohortShape, Policy, RankLocation};
use self::station::{
    ADMITTED, ARRIVING, Abandon, Caller, Enter, Entry, FETCHING, FindUser, Install, Leave, MISSED,
    Queue, Recall, Stage, WAITING,
};
use super::fabric::{Fabric, Layout, Payload, Registry};
use super::range_table::{Granted, LockRequest, Mode, RangeTable};
use super::waiting::{Attempt, Blocked, Timeout};
use crate::{Error, Result};

/// The local lock's key in its table.
const LOCK: u64 = 0;
/// The key that a reader holds while it has its node's one place in the directory's queue.
const PLACE: u64 = 1;

impl CohortShape {
    /// The window at the home.
    pub fn directory(self) -> Layout {
        directory::layout(self)
    }

    /// The window on each node.
    pub fn station(self) -> Layout {
        station::layout(self)
    }
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Deposit>();
    registry.add::<DirectoryRequest>();
    registry.add::<Recall>();
    registry.add::<FindUser>();
}

/// One rank's side of the lock. Any of its threads may use it at once.
#[derive(Debug)]
pub struct CohortLock<F, M = Atomic<u64>> {
    /// In this node's memory.
    pub local: RangeTable<F, M>,
    /// The other windows.
    pub network: Network<F>,
}

impl<F: Fabric, M: Memory> CohortLock<F, M> {
    /// Sets the value, which is otherwise zeroed. It must come before any rank's first turn.
    pub fn deposit(&self, value: &[u8]) -> Result<()> {
        let Network { directory, shape, .. } = &self.network;
        directory.transact_with(Deposit(*shape), Payload { input: value, output: &mut [] })
    }

    /// Takes the lock, if that is possible within `timeout`. The shape's length is that of a `T`, or has room for a
    /// [version](Held::version) after it.
    #[inline]
    pub fn acquire<T: Pod>(
        &self,
        mode: Mode,
        timeout: Timeout,
    ) -> Result<Attempt<Held<'_, T, F, M>>> {
        let len = self.network.shape.value_len;
        let mut value = bytemuck::zeroed_slice_box(len.div_ceil(size_of::<T>().max(1)).max(1));
        let local = self.begin(mode, timeout, &mut bytemuck::cast_slice_mut(&mut value)[..len])?;
        Ok(match local {
            Ok(it) => Ok(Held { lock: self, local: Some(it), mode, value, is_changed: false }),
            // What it waited behind may only be a waiter.
            Err(blocked) if timeout != Timeout::Zero => {
                Err(self.network.holder()?.map_or(blocked, Blocked))
            }
            Err(blocked) => Err(blocked),
        })
    }

    fn begin(
        &self,
        mode: Mode,
        timeout: Timeout,
        value: &mut [u8],
    ) -> Result<Attempt<Granted<'_, F, M>>> {
        let is_nested = self.local.is_held_by_this_thread();
        if is_nested && mode == Mode::Write {
            return Err(already_held());
        }
        let request = [LockRequest::new(LOCK, LOCK, mode)];
        let (mut local, mut stage) = (self.local.acquire(&request, Timeout::Zero)?, ARRIVING);
        if local.is_err() && timeout != Timeout::Zero {
            self.network.station.transact(Queue)?;
            stage = WAITING;
            local = self.or_abandon(self.local.acquire(&request, timeout), stage, value)?;
        }
        if local.is_err() {
            return Ok(local);
        }
        let enter = Enter { caller: self.caller(mode), stage, is_nested: is_nested.into() };
        let admitted = match self.enter(enter, value)? {
            None => Ok(()),
            Some(miss) => self.fetch(enter.caller, miss, timeout, value)?,
        };
        Ok(admitted.and(local))
    }

    /// Has the thread admitted, or else returns its miss.
    #[inline]
    fn enter(&self, enter: Enter, value: &mut [u8]) -> Result<Option<Entry>> {
        let payload = Payload { input: &[], output: value };
        let entry = self.network.station.transact_with(enter, payload)?;
        match entry.outcome {
            ADMITTED => match self.network.give_back(entry.surrendered, value) {
                Ok(()) => Ok(None),
                Err(error) => self.leave(enter.caller, value, false).and(Err(error)),
            },
            MISSED => Ok(Some(entry)),
            _ => Err(already_held()),
        }
    }

    /// Has a [`FETCHING`] thread admitted, or else takes it out of the count.
    #[cold]
    fn fetch(
        &self,
        caller: Caller,
        mut miss: Entry,
        mut timeout: Timeout,
        value: &mut [u8],
    ) -> Result<Attempt<()>> {
        // A writer has the node to itself. A reader that misses has nothing to bring home.
        let mut _place = None;
        if caller.writes == 0 && timeout != Timeout::Zero {
            let request = [LockRequest::new(PLACE, PLACE, Mode::Write).internal()];
            let waited = self.local.acquire(&request, timeout).map(Ok);
            _place = self.or_abandon(waited, FETCHING, value)?.and_then(|place| place).ok();
            timeout = if _place.is_some() { timeout } else { Timeout::Zero };
            // The reader before this one may have fetched for both.
            match self.enter(Enter { caller, stage: FETCHING, is_nested: 0 }, value)? {
                None => return Ok(Ok(())),
                Some(again) => miss = again,
            }
        }
        let Network { station, policy, is_reached, .. } = &self.network;
        let fetch = Fetch::new(&self.network, caller.writes, miss.surrendered, value);
        let fetched = match timeout {
            Timeout::Zero => fetch.try_now(),
            _ => fetch.wait(timeout, policy.patience * miss.shift.min(policy.turns)),
        };
        let is_awaited = match self.or_abandon(fetched, FETCHING, value)? {
            Ok(Grant { is_awaited }) => is_awaited,
            Err(blocked) => return Ok(Err(blocked)),
        };
        let install = Install { caller, is_awaited, is_recalled: (!is_reached).into() };
        station.transact_with(install, Payload { input: value, output: &mut [] }).map(Ok)
    }

    /// Takes a thread that has not had what it waited for out of the station's count.
    fn or_abandon<T>(
        &self,
        waited: Result<Attempt<T>>,
        stage: Stage,
        value: &mut [u8],
    ) -> Result<Attempt<T>> {
        if !matches!(waited, Ok(Ok(_))) {
            let abandon = Abandon { stage, turns: self.network.policy.turns };
            let payload = Payload { input: &[], output: value };
            let surrendered = self.network.station.transact_with(abandon, payload)?;
            self.network.give_back(surrendered, value)?;
        }
        waited
    }

    #[inline]
    fn leave(&self, caller: Caller, value: &[u8], is_changed: bool) -> Result<()> {
        let payload = Payload { input: if is_changed { value } else { &[] }, output: &mut [] };
        let surrendered = self.network.station.transact_with(Leave(caller), payload)?;
        self.network.give_back(surrendered, value)
    }

    #[inline]
    fn caller(&self, mode: Mode) -> Caller {
        let Network { shape, location, policy, .. } = self.network;
        Caller { shape, location, writes: (mode == Mode::Write).into(), turns: policy.turns }
    }
}

#[cold]
fn already_held() -> Error {
    Error::new(ErrorKind::Deadlock, "this thread already holds the lock")
        .hint("use its guard, or drop that first")
}

/// A turn, with its own copy of the value, until this is released or dropped.
#[derive(Debug)]
pub struct Held<'l, T: Pod, F: Fabric, M: Memory = Atomic<u64>> {
    lock: &'l CohortLock<F, M>,
    local: Option<Granted<'l, F, M>>,
    mode: Mode,
    /// The first is the value. The others only make room for the version, since there is no `Pod` pair.
    value: Box<[T]>,
    is_changed: bool,
}

impl<T: Pod, F: Fabric, M: Memory> Held<'_, T, F, M> {
    /// The value, as the next holder will find it. Only a writer may call this.
    #[inline]
    pub fn change(&mut self) -> &mut T {
        debug_assert_eq!(self.mode, Mode::Write);
        self.is_changed = true;
        &mut self.value[0]
    }

    /// Whether the turn goes on, and may have changed the value.
    #[inline]
    pub fn is_changed(&self) -> bool {
        self.is_changed && self.local.is_some()
    }

    /// That of a [condition](super::condition). It is 0 where the shape has no room for one.
    #[inline]
    pub fn version(&self) -> u64 {
        self.bytes()[size_of::<T>()..].try_into().map_or(0, u64::from_ne_bytes)
    }

    /// Only a writer may call this, and only where there is room.
    pub fn set_version(&mut self, version: u64) {
        self.is_changed |= version != self.version();
        let after: &mut [u8] = bytemuck::cast_slice_mut(&mut self.value[1..]);
        after[..size_of::<u64>()].copy_from_slice(&version.to_ne_bytes());
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.value)[..self.lock.network.shape.value_len]
    }

    /// Ends the turn, if that is still to do.
    #[inline]
    pub fn release(&mut self) -> Result<()> {
        let Some(mut local) = self.local.take() else { return Ok(()) };
        let (caller, value) = (self.lock.caller(self.mode), self.bytes());
        self.lock.leave(caller, value, self.is_changed).and(local.release())
    }
}

impl<T: Pod, F: Fabric, M: Memory> Deref for Held<'_, T, F, M> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value[0]
    }
}

impl<T: Pod, F: Fabric, M: Memory> Drop for Held<'_, T, F, M> {
    #[inline]
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            error.during("release", None).report_from_drop();
        }
    }
}
