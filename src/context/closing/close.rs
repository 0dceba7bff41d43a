//! Closing a handle: in rounds, or by departure if it is broken.

use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, thread};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;

use super::life::{IS_IN_RUN, Life, State, has_deferred};
use super::{LONGEST_DROP, Need, Saving};
use crate::context::channel::{Break, Kind, Notice};
use crate::context::handle::{DEPARTED_EARLY, Window};
use crate::context::{Call, Contribution, Handle, Team, may_use_threads, threads};
use crate::{Error, Result};

/// How often a thread looks whether all ranks have left a handle. A claim's rival waits ten times as long.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Freeing one blocks until all its ranks do, so a broken handle's stay until the end, with its key.
static WINDOWS: Mutex<Vec<(u64, Arc<dyn Window>)>> = Mutex::new(Vec::new());
/// Held while departed handles are retired, so that a call which needs that done waits for it.
static RETIRING: Mutex<()> = Mutex::new(());
/// Whether a panic has dropped a handle that other ranks share.
pub(super) static HAS_ABANDONED: AtomicBool = AtomicBool::new(false);

impl Life {
    /// Completes the requests, saves and closes. Collective.
    pub fn close(mut self) -> Result<()> {
        if !self.advance(State::Closing) {
            return Ok(());
        }
        self.handle.requests().wait_for_all();
        let saved = self.save(Saving::Close);
        self.clone().close_saved(saved).and(retire_departed(true)).map_err(|it| self.name(it))
    }

    /// Collective if that needs all ranks.
    pub fn save(&self, why: Saving) -> Result<()> {
        let mut saved = self.saved.clone().and(self.handle.requests().check());
        if self.resource.need() == Need::AllRanks && !thread::panicking() {
            self.handle.is_saving.store(true, Relaxed);
            saved = saved.and(self.resource.save_together(&mut Team::of(Arc::clone(&self.handle))));
        }
        saved.and(self.resource.save(why))
    }

    /// Collective.
    pub fn close_saved(mut self, saved: Result<()>) -> Result<()> {
        let closed = match self.close_in_rounds(saved.clone()) {
            Ok(closed) => closed.and(self.free_windows()),
            Err(_) if self.handle.channel.broken.get().is_some() => {
                let saved = saved.and(self.save_in_turns()).and(self.resource.save(Saving::Depart));
                let departed =
                    self.announce(Notice::Departed).and_then(|()| self.await_departures());
                let closed = self.resource.close(None, true, saved.and(departed));
                self.park();
                return closed;
            }
            Err(error) => saved.and(Err(error)),
        };
        self.finish();
        closed
    }

    /// The outer error is that of MPI or of a broken handle.
    fn close_in_rounds(&self, saved: Result<()>) -> Result<Result<()>> {
        let Self { handle, resource, .. } = self;
        let mut team = Team::of(Arc::clone(handle));
        let round = |team: &mut Team, is_watched, own| {
            team.try_round((Call::Close, is_watched), own, |_, _| (), |_, _| Ok(0))
        };
        let is_late = resource.need() > Need::Nothing;
        handle.is_saving.fetch_or(is_late, Relaxed);
        // Collective calls that the others make until they too are closing fail.
        let late_ranks = loop {
            if let Ok(outcome) = round(&mut team, true, Ok(Contribution::amount(is_late.into())))? {
                break outcome.total;
            }
        };
        let closed = resource.close(Some(&mut team), late_ranks > 0, saved).and(resource.retire());
        // No notice may be on its way when the communicator is freed.
        handle.context.inbox.settle();
        Ok(round(&mut team, false, closed.map(|()| Contribution::default()))?.map(drop))
    }

    /// Tells all other ranks that this one has left, unless it has told them.
    pub fn announce(&self, notice: fn(Break) -> Notice) -> Result<()> {
        let handle = &self.handle;
        if handle.has_left.swap(true, Relaxed) {
            return Ok(());
        }
        let dropped = || {
            handle.channel.break_now(Error::invalid("it has dropped this").on_rank(handle.rank()))
        };
        handle.context.announce(
            handle.key,
            notice(handle.channel.broken.get().cloned().unwrap_or_else(dropped)),
        )
    }

    /// Keeps what other ranks may need of a broken handle, until all have departed.
    pub fn park(&mut self) {
        let windows = mem::take(&mut *lock(&self.handle.windows));
        lock(&WINDOWS).extend(windows.into_iter().map(|it| (self.handle.key, it)));
        self.handle.count_out();
        self.advance(State::Departed);
        if may_use_threads() {
            watch();
        }
    }

    /// Saves bytes that wait for other ranks', with no rounds. It gives up only once all ranks are stuck
    /// at the same place, since a rank that is merely slow may have what they wait for.
    fn save_in_turns(&self) -> Result<()> {
        let Self { handle, resource, .. } = self;
        let waits = |_: &_| resource.need() == Need::Progress;
        let Some(broken) = handle.channel.broken.get().filter(waits) else { return Ok(()) };
        let mut told: Option<(u64, Instant)> = None;
        self.await_ranks(Handle::active_rank, || {
            // The others' state is read first, so that this rank's try comes after all of theirs.
            let before = resource.progress();
            let are_stuck = handle.others_are_stuck_at(before);
            resource.save(Saving::Close)?;
            let progress = resource.progress();
            if told.is_none_or(|(old, when)| old != progress && when.elapsed() > LOOK_EVERY) {
                handle.context.announce(handle.key, Notice::Leaving(broken.clone(), progress))?;
                told = Some((progress, Instant::now()));
            }
            Ok(resource.need() != Need::Progress || are_stuck && progress == before)
        })
    }

    fn await_departures(&self) -> Result<()> {
        self.await_ranks(Handle::straggler, || Ok(self.handle.straggler().is_none()))
    }

    /// Polls until it `is_over`. Returns early where that ends a deadlock with the `awaited` rank.
    fn await_ranks(
        &self,
        awaited: fn(&Handle) -> Option<usize>,
        mut is_over: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let handle = &self.handle;
        let poll =
            |_: &Backoff| handle.context.inbox.drain().and_then(|_| Ok(is_over()?.then_some(())));
        match handle.wait((Kind::Departure, Some(Call::Close)), || Ok(awaited(handle)), poll) {
            Err(error) if error.kind() == ErrorKind::Deadlock => Ok(()),
            waited => waited,
        }
    }

    fn free_windows(&self) -> Result<()> {
        let windows = mem::take(&mut *lock(&self.handle.windows));
        windows.into_iter().map(|it| it.free()).fold(Ok(()), Result::and)
    }

    fn finish(&mut self) {
        self.handle.retire();
        self.advance(State::Closed);
    }

    /// Closes a handle that the program may not have let go of. Collective.
    fn end(self) -> Result<()> {
        // From then on they would be refused.
        self.handle.requests().wait_for_all();
        self.handle.is_ending.store(true, SeqCst);
        if matches!(self.state, State::Open | State::Dropped) { self.close() } else { Ok(()) }
    }

    pub fn name(&self, error: Error) -> Error {
        error.during(self.handle.describe(Some(Call::Close)), None)
    }
}

impl Team {
    /// Collective, except during a panic.
    pub fn close(&mut self) -> Result<()> {
        let Some(mut life) = Life::take_from(self) else {
            return Ok(sharedfp_rma::check_thread()?);
        };
        let (handle, can_call) = (&self.handle, sharedfp_rma::check_thread().map_err(Error::from));
        if can_call.is_ok() && !thread::panicking() {
            return life.close();
        }
        // The others may never come, and the handle cannot be broken in the middle of a call.
        let is_idle = handle.requests().is_idle_within(LONGEST_DROP);
        let saved = life.resource.save(if is_idle { Saving::Close } else { Saving::Abort });
        // In the first three cases it stays open, for `MPI_Finalize` to close or for the rescue.
        let left = if can_call.is_err() || IS_IN_RUN.load(Relaxed) {
            can_call
        } else if !is_idle {
            let error =
                Error::new(ErrorKind::Other, "in a panic, a rank cannot wait for its requests");
            Err(error.on_rank(handle.rank()).hint("it stays open until `MPI_Finalize`"))
        } else {
            let error = Error::new(ErrorKind::Other, "it has dropped this in a panic");
            handle
                .channel
                .broken
                .get_or_init(|| handle.channel.break_now(error.on_rank(handle.rank())));
            HAS_ABANDONED.fetch_or(self.size() > 1, Relaxed);
            let departed = handle.requests().check().and(life.announce(Notice::Departed));
            life.park();
            departed
        };
        saved.and(left).map_err(|error| life.name(error))
    }
}

/// For an opening that has failed on all ranks. What the program drops has [left](Team::leave) by now.
impl Drop for Team {
    fn drop(&mut self) {
        if self.serial.is_some() {
            self.close().unwrap_or_else(|error| error.report_from_drop());
        }
    }
}

/// Closes what is not closed yet, the newest first as drops would. Collective.
pub fn close_all() -> Result<()> {
    Life::all(|_| true).into_iter().rev().map(Life::end).fold(Ok(()), Result::and)
}

/// Completes the closes that all their ranks have left for later, if those are all in `team`. Else one
/// could keep or change a file that is opened next. Collective.
pub fn catch_up(team: &mut Team, call: Call) -> Result<()> {
    let mut own = Life::all(|state| matches!(state, State::Delegated(_) | State::Dropped));
    own.sort_unstable_by_key(|life| life.handle.key);
    team.handle.context.inbox.settle();
    let all = team.tally(call, own.iter().map(|life| life.handle.key))?;
    for life in own {
        if all.binary_search(&[life.handle.key, life.handle.context.comm.size() as u64]).is_ok() {
            life.end().unwrap_or_else(|error| error.report_from_drop());
        }
    }
    retire_departed(false).unwrap_or_else(|error| error.report_from_drop());
    // No rank opens anything before all have done so.
    team.agree(call, Ok(()))
}

/// Closes the dropped handles that keep a set-aside rank serving, since the program may wait for that
/// rank next. The open ones then close in their drops. Collective.
pub fn free_set_aside_ranks() {
    if IS_IN_RUN.load(Relaxed) || thread::panicking() || sharedfp_rma::check_thread().is_err() {
        return;
    }
    let all = Life::all(|_| true).into_iter().rev();
    for life in all.filter(|life| life.handle.has_set_aside_rank.load(Relaxed)) {
        life.handle.outlives_workers.store(true, Relaxed);
        if life.state == State::Dropped {
            life.end().unwrap_or_else(|error| error.report_from_drop());
        }
    }
}

/// Retires the broken handles that all ranks have left. With no handle open, it `may_wait` for that,
/// so that all is complete after a program's last close.
pub(super) fn retire_departed(may_wait: bool) -> Result<()> {
    // The watcher may be in the middle of one.
    if !(lock(&RETIRING), has_deferred()).1 {
        return Ok(());
    }
    let is_last = may_wait
        && DEPARTED_EARLY.load(Relaxed) > 0
        && Life::all(|state| state == State::Open).is_empty();
    let mut retired = Ok(());
    for mut life in Life::all(|state| matches!(state, State::Dropped | State::Departed)) {
        let waits = is_last && life.state == State::Departed;
        retired = retired.and(if waits {
            life.await_departures()
        } else {
            life.handle.context.inbox.drain().map(drop)
        });

        let _retiring = lock(&RETIRING);
        let is_over =
            life.handle.channel.broken.get().is_some() && life.handle.straggler().is_none();
        if is_over && life.state == State::Dropped && life.advance(State::Closing) {
            retired = retired
                .and(life.clone().close_saved(life.saved.clone()).map_err(|it| life.name(it)));
            life.state = State::Departed;
        }
        if is_over && life.state == State::Departed && life.advance(State::Closing) {
            retired = retired.and(life.resource.retire());
            life.finish();
        }
    }
    retired
}

/// MPICH aborts in `MPI_Finalize` if a window is left. Collective.
pub(super) fn free_windows() -> Result<()> {
    let mut windows = mem::take(&mut *lock(&WINDOWS));
    windows.sort_by_key(|&(key, _)| key);
    windows.into_iter().map(|(_, it)| it.free()).fold(Ok(()), Result::and)
}

/// Has a thread let go of the handles that all ranks have left, as far as it can tell. Otherwise a
/// file's claim would keep out other openings until this rank's next call.
pub(super) fn watch() {
    static IS_WATCHING: Mutex<bool> = Mutex::new(false);
    let look = || {
        // What `MPI_Finalize` has cut short, it has done itself.
        if may_use_threads()
            && let Err(error) = retire_departed(false)
            && sharedfp_rma::check_thread().is_ok()
        {
            error.report_from_drop();
        }
        let mut is_watching = lock(&IS_WATCHING);
        let left = Life::all(|state| matches!(state, State::Dropped | State::Departed));
        let vacant = left.iter().filter(|life| life.handle.all_are_counted_out());
        vacant.for_each(|life| _ = life.resource.save(Saving::Vacate));
        *is_watching = !left.is_empty();
        *is_watching
    };
    let watch = move || {
        if !may_use_threads() {
            sharedfp_rma::stay_out_of_mpi();
        }
        while (thread::sleep(LOOK_EVERY), look()).1 {}
    };
    let mut is_watching = lock(&IS_WATCHING);
    *is_watching = *is_watching || threads::spawn("watch", watch).is_ok();
}
