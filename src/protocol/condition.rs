//! Waiting until the value of a [cohort lock](super::cohort) suits, with no polling.
//!
//! A *version* travels with the value. A holder that finds the value unsuitable makes the version odd,
//! releases the lock, and *joins* the waiters in a window of their own. A holder that changes a value of
//! odd version makes it even, releases, and *announces* that version, which wakes all waiters. One that
//! joins after the announcement finds it there, so no wake-up is lost. While nobody waits, no turn sends
//! anything for this.
//!
//! A rank has one wake-up at a time, so one of its threads listens for all.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Atomic;
use sharedfp_rma::sync::{Memory, Word};

use super::cohort::{CohortLock, Held};
use super::fabric::{Epoch, Fabric, Layout, Payload, Registry, Transaction};
use super::range_table::Mode;
use super::waiting::{Attempt, Timeout};
use super::words::WORD;
use crate::Result;

/// One rank's side. Any of its threads may use it at once.
#[derive(Debug)]
pub struct Condition<F, M = Atomic<u64>> {
    /// The last version that was announced, and a bit for each rank that waits.
    pub fabric: F,
    /// One word of this process: twice the latest version that it has heard of, plus 1 while a thread listens.
    pub news: M,
}

/// Names the transactions to a server.
pub fn register(registry: &mut impl Registry) {
    registry.add::<Attend>();
    registry.add::<Announce>();
}

impl<F: Fabric, M: Memory> Condition<F, M> {
    /// The window for this many `ranks`.
    pub fn layout(ranks: usize) -> Layout {
        Layout { words: 0, bytes: WORD + ranks.div_ceil(8) }
    }

    /// Takes the `lock` at a time when its value `suits`. Gives `None` if it had not by the `timeout`.
    pub fn acquire_when<'l, T: Pod>(
        &self,
        lock: &'l CohortLock<F, M>,
        timeout: Timeout,
        mut suits: impl FnMut(&T) -> bool,
    ) -> Result<Attempt<Option<Held<'l, T, F, M>>>> {
        loop {
            let mut held = match lock.acquire::<T>(Mode::Write, timeout)? {
                Ok(held) if suits(&held) => return Ok(Ok(Some(held))),
                Ok(held) => held,
                Err(blocked) => return Ok(Err(blocked)),
            };
            let version = held.version() | 1;
            held.set_version(version);
            held.release()?;
            if !self.await_change(version, timeout)? || timeout.has_passed() {
                return Ok(Ok(None));
            }
        }
    }

    /// Ends a turn, and wakes the waiters if it has changed the value.
    #[inline]
    pub fn release<T: Pod>(&self, held: &mut Held<'_, T, F, M>) -> Result<()> {
        if !held.is_changed() || held.version().is_multiple_of(2) {
            return held.release();
        }
        let version = held.version() + 1;
        held.set_version(version);
        held.release().and(self.announce(version))
    }

    #[cold]
    fn announce(&self, version: u64) -> Result<()> {
        let mut waiters = vec![0; self.fabric.size().div_ceil(8)];
        let payload = Payload { input: &[], output: &mut waiters };
        let version = self.fabric.transact_with(Announce { version }, payload)?;
        let waiters =
            (0..self.fabric.size()).filter(|rank| waiters[rank / 8] >> (rank % 8) & 1 == 1);
        waiters.map(|rank| self.fabric.wake(rank, version)).fold(Ok(()), Result::and)
    }

    /// Tells whether a version after this one was announced in time.
    fn await_change(&self, version: u64, timeout: Timeout) -> Result<bool> {
        let news = &self.news.words()[0];
        loop {
            let state = self.news.wait_for(|| {
                let state = news.load(Relaxed);
                (state / 2 > version || state.is_multiple_of(2) || timeout.has_passed())
                    .then_some(state)
            });
            let mut heard = state / 2;
            if heard > version || state % 2 == 1 {
                return Ok(heard > version);
            } else if news.compare_exchange(state, state + 1, Acquire).is_err() {
                continue;
            }
            let listened = self.listen(version, timeout, |latest| {
                heard = heard.max(latest);
                news.store(2 * heard + 1, Relaxed);
            });
            news.store(2 * heard, Release);
            if !listened? {
                return Ok(false);
            }
        }
    }

    /// Waits to `hear` news of the version, and gives `false` at the `timeout`.
    fn listen(&self, version: u64, timeout: Timeout, mut hear: impl FnMut(u64)) -> Result<bool> {
        let attend =
            |version| self.fabric.transact(Attend { rank: self.fabric.rank() as u64, version });
        // Other threads of this rank may wait for what is old news to this one.
        let [latest, _] = attend(version)?;
        hear(latest);
        if latest > version {
            return Ok(true);
        }
        let waited = match timeout {
            Timeout::Never => self.fabric.wait_behind(|| Ok(None)),
            _ => self.fabric.wait(timeout.deadline()),
        };
        let woken = match waited {
            // If the rank was no longer among the waiters, its wake-up is on the way.
            Ok(None) | Err(_) if attend(LEAVES)?[1] == 0 => self.fabric.wait(None),
            waited => waited,
        };
        Ok(woken?.map(hear).is_some())
    }
}

/// No waiter has this version, which is even.
const LEAVES: u64 = 0;

/// Joins the waiters unless a later version has been announced, or leaves them. Replies with the last that
/// has, and whether the rank was waiting.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Attend {
    rank: u64,
    version: u64,
}

impl Transaction for Attend {
    type Reply = [u64; 2];

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<[u64; 2]> {
        let (at, bit) = (WORD + self.rank as usize / 8, 1 << (self.rank % 8));
        let (latest, bits) = (epoch.load::<u64>(0)?, epoch.load::<u8>(at)?);
        epoch.store(at, if latest < self.version { bits | bit } else { bits & !bit })?;
        Ok([latest, (bits & bit).into()])
    }
}

/// Takes all waiters, and replies with the latest version. Announcements may overtake each other.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Announce {
    version: u64,
}

impl Transaction for Announce {
    type Reply = u64;

    fn run(self, epoch: &mut impl Epoch, waiters: Payload<'_>) -> Result<u64> {
        let latest = self.version.max(epoch.load(0)?);
        epoch.read(WORD, waiters.output)?;
        epoch.write(WORD, &vec![0; waiters.output.len()])?;
        epoch.store(0, latest).map(|()| latest)
    }
}
