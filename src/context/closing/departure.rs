//! How a broken handle ends. Each rank tells all others of its *departure*, and waits for theirs
//! unless that is a deadlock. What they may still need of it is *parked* until all have departed.

use std::io::ErrorKind;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;

use super::{OPEN, Open};
use crate::context::deadlock::Kind;
use crate::context::handle::DEPARTED_EARLY;
use crate::context::inbox::{Break, Notice};
use crate::context::transport::Windows;
use crate::context::{Call, Handle, Team};
use crate::{Error, Result};

static PARKED: Mutex<Vec<Open>> = Mutex::new(Vec::new());
/// Freeing one blocks until all its ranks do, so they stay until the end, with their handles' keys.
static WINDOWS: Mutex<Vec<(u64, Arc<Windows>)>> = Mutex::new(Vec::new());

impl Handle {
    /// Breaks the handle if it is whole, tells all ranks that this one is gone, and parks it.
    pub(super) fn depart(&self, open: &Open) -> Result<()> {
        let rank = self.context.comm.rank();
        let broken = self.channel.broken.get_or_init(|| Break {
            round: self.channel.completed_rounds.load(Relaxed) + 1,
            error: Error::new(ErrorKind::Other, "it has dropped this in a panic")
                .on_rank(rank)
                .parts(),
            cycle: Vec::new(),
        });
        let windows = mem::take(&mut *lock(&self.windows));
        lock(&WINDOWS).extend(windows.into_iter().map(|it| (self.key, it)));
        lock(&PARKED).push(open.clone());
        DEPARTED_EARLY.fetch_add(1, Relaxed);
        self.context.announce(self.key, Notice::Departed(broken.clone()))
    }

    /// A rank that has not departed.
    fn straggler(&self) -> Option<usize> {
        let (comm, state) = (&self.context.comm, self.context.inbox.state());
        let departed = &state.queues.get(&self.key)?.departed;
        (0..comm.size()).find(|rank| *rank != comm.rank() && !departed.contains(rank))
    }

    /// Returns early where that ends a deadlock.
    pub(super) fn await_departures(&self) -> Result<()> {
        let poll = |_: &Backoff| {
            self.context.inbox.drain().map(|_| self.straggler().is_none().then_some(()))
        };
        match self.wait((Kind::Departure, Some(Call::Close)), || Ok(self.straggler()), poll) {
            Err(error) if error.kind() == ErrorKind::Deadlock => Ok(()),
            waited => waited,
        }
    }
}

/// How many handles are parked.
pub fn count() -> usize {
    DEPARTED_EARLY.load(Relaxed)
}

/// Retires the handles that all of `team` have left, since their files may be opened next. Collective.
pub fn catch_up(team: &mut Team, call: Call) -> Result<()> {
    team.handle.context.inbox.settle();
    team.agree(call, Ok(()))?;
    let _ = retire_parked(false).map_err(|error| error.report_from_drop());
    Ok(())
}

/// Retires the parked handles that all ranks have left. With no handle open, it `may_wait` for that,
/// so that all is complete after a program's last close.
pub(super) fn retire_parked(may_wait: bool) -> Result<()> {
    if count() == 0 {
        return Ok(());
    }
    let (mut parked, is_last) = (mem::take(&mut *lock(&PARKED)), lock(&OPEN).is_empty());
    let mut waited = parked.iter().try_for_each(|Open(handle, _)| match is_last && may_wait {
        true => handle.await_departures(),
        false => handle.context.inbox.drain().map(drop),
    });
    for Open(handle, closing) in parked.extract_if(.., |open| open.0.straggler().is_none()) {
        waited = waited.and(closing.release());
        closing.finish();
        handle.retire();
        DEPARTED_EARLY.fetch_sub(1, Relaxed);
    }
    lock(&PARKED).append(&mut parked);
    waited
}

/// MPICH aborts in `MPI_Finalize` if a window is left. Collective.
pub(super) fn free_windows() -> Result<()> {
    let mut windows = mem::take(&mut *lock(&WINDOWS));
    windows.sort_by_key(|&(key, _)| key);
    windows.iter().map(|(_, it)| it.free()).fold(Ok(()), Result::and)
}
