//! This process's handles, each in its state.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sharedfp_rma::sync::lock;

use super::Resource;
use crate::Result;
use crate::context::handle::{DEPARTED_EARLY, IS_FAILING};
use crate::context::{Handle, Team};

pub static IS_IN_RUN: AtomicBool = AtomicBool::new(false);
/// By serial number, which is the order of opening.
static LIVES: Mutex<BTreeMap<u64, Life>> = Mutex::new(BTreeMap::new());
/// How many of them are [deferred](State::is_deferred), for those who need not look at each.
pub(super) static DEFERRED: AtomicUsize = AtomicUsize::new(0);

/// The [module](super) has the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// One of the program's threads is closing it.
    Closing,
    /// The thread of its requests is, since then.
    Delegated(Instant),
    /// This rank has saved, and nobody is closing it yet.
    Dropped,
    /// It is broken, and other ranks may still need what this one keeps for them.
    Departed,
    Closed,
}

#[derive(Clone)]
pub(super) struct Life {
    serial: u64,
    pub handle: Arc<Handle>,
    pub resource: Arc<dyn Resource>,
    pub state: State,
    /// What saving gave, while it is `Dropped`.
    pub saved: Result<()>,
}

impl State {
    fn is_deferred(self) -> bool {
        matches!(self, Self::Delegated(_) | Self::Dropped | Self::Departed)
    }
}

impl Life {
    /// Those whose state passes the `test`, oldest first.
    pub fn all(test: impl Fn(State) -> bool) -> Vec<Self> {
        lock(&LIVES).values().filter(|life| test(life.state)).cloned().collect()
    }

    /// That of `team`, unless it is closed. The team has no more say in it.
    pub fn take_from(team: &mut Team) -> Option<Self> {
        lock(&LIVES).get(&team.serial.take()?).filter(|it| it.state == State::Open).cloned()
    }

    /// Goes to `next`, unless another thread has changed the state since this copy was made.
    pub fn advance(&mut self, next: State) -> bool {
        let mut lives = lock(&LIVES);
        if lives.get(&self.serial).is_none_or(|it| it.state != self.state) {
            return false;
        }
        for (count, was, is) in [
            (&DEFERRED, self.state.is_deferred(), next.is_deferred()),
            (&DEPARTED_EARLY, self.state == State::Departed, next == State::Departed),
        ] {
            count.store(count.load(Relaxed) + usize::from(is) - usize::from(was), Relaxed);
        }
        self.state = next;
        match next {
            State::Closed => lives.remove(&self.serial),
            _ => lives.insert(self.serial, self.clone()),
        };
        true
    }
}

/// Notes an open handle, and returns its serial number.
pub fn register(handle: &Arc<Handle>) -> u64 {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let (serial, resource) = (SERIAL.fetch_add(1, Relaxed), Arc::new(()));
    let life =
        Life { serial, handle: Arc::clone(handle), resource, state: State::Open, saved: Ok(()) };
    lock(&LIVES).insert(serial, life);
    handle.is_ending.fetch_or(IS_FAILING.load(SeqCst), SeqCst);
    serial
}

/// Whether the close of some handle was left for later.
pub fn has_deferred() -> bool {
    DEFERRED.load(Relaxed) > 0
}

impl Team {
    /// Sets what closing involves. Any thread can then close the handle, or rescue its data.
    pub fn own(&self, resource: Arc<dyn Resource>) {
        if let Some(life) = lock(&LIVES).get_mut(&self.serial.unwrap_or(u64::MAX)) {
            life.resource = resource;
        }
    }
}
