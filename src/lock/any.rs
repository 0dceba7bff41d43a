//! The protocols behind the locks that hold no value, and the one way to take any of them.

use std::sync::Arc;

use super::guard::{AnyGrant, Guard};
use super::handle::LockHandle;
use crate::Result;
use crate::context::Home;
use crate::protocol::cohort::CohortLock;
use crate::protocol::fabric::Fabric;
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::range_table::{Granted, LockRequest, Mode, RangeTable, SpreadTable};
use crate::protocol::relay::Relay;
use crate::protocol::turnstile::{Turnstile, already_held};
use crate::protocol::waiting::{Attempt, Blocked, Timeout, keep_trying};

/// What a lock that has no keys asks for.
pub const READ: &[(u64, Mode)] = &[(0, Mode::Read)];
pub const WRITE: &[(u64, Mode)] = &[(0, Mode::Write)];

#[derive(Debug)]
pub enum AnyLock {
    Table(RangeTable<Home>),
    Spread(SpreadTable<Home>),
    Cohort(Box<CohortLock<Home>>),
    /// One key of a table, for which one thread of a rank waits at a time.
    Key(RangeTable<Home>, Turnstile),
    Waitlist(Home, Turnstile),
    Relay(Arc<Relay<Home>>, Turnstile),
}

impl LockHandle<AnyLock> {
    #[inline(always)]
    pub fn wait(
        &self,
        call: &'static str,
        keys: &[(u64, Mode)],
        timeout: Timeout,
    ) -> Result<Guard<'_>> {
        // Copying a whole guard from result to result would cost as much as locking does.
        let granted = match (&self.state, keys) {
            (AnyLock::Table(table), &[(key, mode)]) => self
                .call(call, |_| Ok(table.acquire(&[LockRequest::new(key, key, mode)], timeout)??)),
            (AnyLock::Key(table, turnstile), _) => {
                self.call(call, |_| Ok(take_key(table, turnstile, timeout)??))
            }
            _ => return self.call(call, |lock| Ok(lock.attempt(keys, timeout)??)).map(Guard::new),
        };
        granted.map(|granted| Guard::new(AnyGrant::Table(granted)))
    }

    pub fn try_once(&self, call: &'static str, keys: &[(u64, Mode)]) -> Result<Option<Guard<'_>>> {
        self.poll(call, |lock| Ok(lock.attempt(keys, Timeout::Zero)?.ok().map(Guard::new)))
    }
}

impl AnyLock {
    fn attempt(&self, keys: &[(u64, Mode)], timeout: Timeout) -> Result<Attempt<AnyGrant<'_>>> {
        Ok(match self {
            Self::Table(table) => {
                table.acquire(&LockRequest::group(keys), timeout)?.map(AnyGrant::Table)
            }
            Self::Spread(table) => {
                let spread = table.acquire(LockRequest::group(keys).into_vec(), timeout)?;
                spread.map(|spread| AnyGrant::Spread(spread.into()))
            }
            Self::Cohort(lock) => lock.acquire(keys[0].1, timeout)?.map(AnyGrant::Cohort),
            Self::Key(table, turnstile) => {
                take_key(table, turnstile, timeout)?.map(AnyGrant::Table)
            }
            Self::Waitlist(home, turnstile) => match turnstile.enter(timeout)? {
                None => Err(Blocked(home.rank())),
                pass => join_waitlist(home, timeout)?.map(|_| AnyGrant::Waitlist(home, pass)),
            },
            Self::Relay(relay, turnstile) => match turnstile.enter(timeout)? {
                None => Err(Blocked(relay.fabric.rank())),
                pass => relay.attempt(timeout)?.map(|()| AnyGrant::Turn(relay, pass)),
            },
        })
    }
}

#[inline(always)]
fn take_key<'l>(
    table: &'l RangeTable<Home>,
    turnstile: &Turnstile,
    timeout: Timeout,
) -> Result<Attempt<Granted<'l, Home>>> {
    if table.is_held_by_this_thread() {
        return Err(already_held());
    }
    let Some(_pass) = turnstile.enter(timeout)? else {
        return Ok(Err(Blocked(table.fabric.rank())));
    };
    table.acquire(&[LockRequest::new(0, 0, Mode::Write)], timeout)
}

fn join_waitlist(home: &Home, timeout: Timeout) -> Result<Attempt<u64>> {
    // Across a network a try costs a round trip, and saves none.
    let tries = home.is_local() && timeout != Timeout::Zero;
    let try_once = || QueueLock(home).attempt(Timeout::Zero).map(Attempt::ok).transpose();
    match tries.then(|| keep_trying(home, try_once)).flatten() {
        Some(taken) => taken.map(Ok),
        None => QueueLock(home).attempt(timeout),
    }
}
