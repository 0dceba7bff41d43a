//! The end of a handle, which is the same for files and locks.
//!
//! Closing takes three rounds: all have saved their data, all have tidied, and all are done. A
//! [broken](super::inbox::Break) handle has no more rounds, and ends by [`departure`] instead.

pub mod background;
pub mod departure;
pub mod registry;

use std::fmt::Debug;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{mem, thread};

use sharedfp_rma::sync::lock;

use self::background::{IS_IN_RUN, LONGEST_DROP};
use self::registry::{HAS_ABANDONED, OPEN};
use super::{Call, Contribution, Handle, Team};
use crate::{Error, Result};

/// The steps of closing what a handle has open. Each runs even if an earlier one failed.
pub trait Closing: Debug + Send + Sync {
    /// Writes out what is buffered, for a job that is being aborted. Only with `may_wait` does that
    /// include what needs another rank or a lock.
    fn rescue(&self, _may_wait: bool) -> Result<()> {
        Ok(())
    }

    /// Puts this rank's data in safety, without the others. It runs in a panic too.
    fn save(&self) -> Result<()> {
        Ok(())
    }

    /// Whether [`save`](Self::save) would wait for a write that a drop has left to a thread.
    fn has_overdue_writes(&self) -> bool {
        false
    }

    /// Whether some data can only be saved by all ranks together.
    fn has_collective_writes(&self) -> bool {
        false
    }

    /// Saves that data. Collective.
    fn save_together(&self, _team: &mut Team) -> Result<()> {
        Ok(())
    }

    /// Whether some data can only be saved once the other ranks have saved theirs.
    fn has_late_writes(&self) -> bool {
        false
    }

    /// Saves that data, if any rank has some. Collective.
    fn save_late(&self, _team: &mut Team) -> Result<()> {
        Ok(())
    }

    /// Runs once all ranks have saved, with this one's result, which it returns or adds to. Collective.
    fn conclude(&self, _team: &mut Team, saved: Result<()>) -> Result<()> {
        saved
    }

    /// Takes the place of [`conclude`](Self::conclude) on a broken handle, or in a job that is being
    /// aborted.
    fn abandon(&self) {}

    /// Runs once all ranks have saved, unless the handle `is_broken`. It may still use the servers.
    fn tidy(&self, _is_broken: bool) -> Result<()> {
        Ok(())
    }

    /// Gives up what other ranks needed to tidy.
    fn release(&self) -> Result<()> {
        Ok(())
    }

    /// Runs once all ranks have released.
    fn finish(&self) {}
}

impl Closing for () {}

#[derive(Clone)]
struct Open(Arc<Handle>, Arc<dyn Closing>);

impl Team {
    /// Sets what closing involves. Any thread can then close the handle, or rescue its data.
    pub fn on_close(&self, closing: Arc<dyn Closing>) {
        let open = Open(Arc::clone(&self.handle), closing);
        let _old = self.serial.map(|serial| lock(&OPEN).insert(serial, open));
    }

    /// Collective, except during a panic.
    pub fn close(&mut self) -> Result<()> {
        self.close_by(Open::close).unwrap_or_else(|| Ok(sharedfp_rma::check_thread()?))
    }

    /// Closes, and prints what fails.
    pub fn close_in_drop(&mut self) {
        self.handle.is_dropping.fetch_or(self.serial.is_some(), Relaxed);
        let how = if IS_IN_RUN.load(Relaxed) { background::close } else { Open::close };
        if let Some(Err(error)) = self.close_by(how) {
            error.report_from_drop();
        }
    }

    /// Gives `None` if the handle is closed already.
    fn close_by(&mut self, how: fn(Open, Result<()>) -> Result<()>) -> Option<Result<()>> {
        let serial = self.serial.take()?;
        let open = lock(&OPEN).get(&serial)?.clone();
        let requests = self.handle.requests();
        self.handle.is_unsaved.store(requests.is_busy(), Relaxed);
        let saved = if open.is_unsaved() { open.1.rescue(false) } else { open.1.save() };
        let deadline = || Instant::now() + LONGEST_DROP;
        let closed = match sharedfp_rma::check_thread() {
            // It stays open, for `MPI_Finalize` to close.
            Err(error) => saved.and(Err(error.into())),
            // The job is about to end, and the others must not end it first.
            Ok(()) if thread::panicking() && IS_IN_RUN.load(Relaxed) => saved,
            // The others may never come, and the handle cannot be broken in the middle of a call.
            Ok(()) if thread::panicking() && !requests.is_unfenced_by(deadline()) => {
                let cause = "in a panic, a rank cannot wait for a collective request";
                let error = Error::new(ErrorKind::Other, cause).on_rank(self.rank());
                saved.and(Err(error.hint("it stays open until `MPI_Finalize`")))
            }
            Ok(()) => {
                lock(&OPEN).remove(&serial);
                how(open, saved)
            }
        };
        Some(closed.map_err(|error| self.handle.name_close(error)))
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.close_in_drop();
    }
}

impl Open {
    fn close(self, saved: Result<()>) -> Result<()> {
        let Self(handle, closing) = &self;
        handle.requests().wait_for_all();
        let saved = match self.is_unsaved() {
            true if thread::panicking() && closing.has_overdue_writes() => closing.rescue(false),
            true => closing.save(),
            false => saved,
        };
        let saved = handle.requests().check().and(saved);
        if thread::panicking() {
            HAS_ABANDONED.fetch_or(handle.context.comm.size() > 1, Relaxed);
            return saved.and(handle.depart(&self));
        }
        let saved = saved.and(self.save_together());
        let closed = match self.close_together(saved.clone()) {
            Ok(closed) => {
                closing.finish();
                let freed = mem::take(&mut *lock(&handle.windows)).into_iter().map(|it| it.free());
                let freed = freed.fold(Ok(()), Result::and);
                handle.retire();
                closed.and(freed)
            }
            Err(_) if handle.channel.broken.get().is_some() => {
                let departed = handle.depart(&self).and_then(|()| handle.await_departures());
                closing.abandon();
                saved.and(departed).and(closing.tidy(true))
            }
            Err(error) => return saved.and(Err(error)),
        };
        closed.and(departure::retire_parked(true))
    }

    /// Whether saving would have had to wait for another thread when the close began.
    fn is_unsaved(&self) -> bool {
        self.0.is_unsaved.load(Relaxed) || self.1.has_overdue_writes()
    }

    /// An ordinary close has no such data, and so no round for it.
    fn save_together(&self) -> Result<()> {
        let Self(handle, closing) = self;
        if !closing.has_collective_writes() {
            return Ok(());
        }
        handle.is_saving.store(true, Relaxed);
        let saved = closing.save_together(&mut Team::of(Arc::clone(handle)));
        saved.inspect_err(|_| background::release_drop())
    }

    /// The outer error is that of MPI or of a broken handle.
    fn close_together(&self, saved: Result<()>) -> Result<Result<()>> {
        let Self(handle, closing) = self;
        let mut team = Team::of(Arc::clone(handle));
        let round = |team: &mut Team, is_watched, own| {
            team.try_round((Call::Close, is_watched), own, |_, _| (), |_, _| Ok(0))
        };
        let is_late = closing.has_late_writes();
        handle.is_saving.fetch_or(is_late, Relaxed);
        let is_late = Contribution::amount(is_late.into());
        let late_ranks = loop {
            match round(&mut team, true, Ok(is_late))? {
                Ok(outcome) => break outcome.total,
                // Collective calls that the others make until they too are closing fail.
                Err(_) => background::release_drop(),
            }
        };
        let saved = saved.and(if late_ranks > 0 { closing.save_late(&mut team) } else { Ok(()) });
        let saved = closing.conclude(&mut team, saved);
        let mut agree = |own: Result<()>| {
            round(&mut team, false, own.map(|()| Contribution::default())).map(|it| it.map(drop))
        };
        let tidied = agree(closing.tidy(false).and(saved))?;
        let released = closing.release();
        // No notice may be on its way when the communicator is freed.
        handle.context.inbox.settle();
        Ok(tidied.and(agree(released)?))
    }
}

impl Handle {
    fn name_close(&self, error: Error) -> Error {
        error.during(self.describe(Some(Call::Close)), None)
    }

    /// Gives up what other ranks needed, once all have closed.
    fn retire(&self) {
        drop(mem::take(&mut *lock(&self.leases)));
        lock(&self.served_blocks).clear();
        let mut state = self.context.inbox.state();
        state.queues.remove(&self.key);
        state.questions.retain(|&(_, key), _| key != self.key);
        state.answers.retain(|&(_, key), _| key != self.key);
    }
}
