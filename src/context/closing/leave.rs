//! A drop, which waits for no other rank: that one may be waiting for this one, in a call of the
//! program's.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::close::watch;
use super::life::{DEFERRED, IS_IN_RUN, Life, State};
use super::{LONGEST_DROP, Need, Saving};

use crate::context::channel::Notice;
use crate::context::{Team, may_use_threads};

/// Threads that wait for other ranks poll, so only this many close at once.
const MOST_THREADS: usize = 64;

impl Team {
    /// Saves this rank's own bytes, leaves the rest of the close for later, and prints what fails.
    pub fn leave(&mut self) {
        self.leave_as(sharedfp_rma::check_thread().is_ok());
    }

    /// The same, for a thread that may not even save.
    pub fn leave_open(&mut self) {
        Life::take_from(self).map(|mut life| life.advance(State::Dropped));
    }

    /// The same, for a thread that `may_call_mpi` or not.
    pub fn leave_as(&mut self, may_call_mpi: bool) {
        if self.serial.is_some() && may_call_mpi && (self.size() == 1 || thread::panicking()) {
            return self.close().unwrap_or_else(|error| error.report_from_drop());
        }
        let Some(life) = Life::take_from(self) else { return };
        let need = life.resource.need();
        let must = need >= Need::Progress || life.handle.requests().is_busy();
        if !(may_use_threads() && (must || has_room()) && life.clone().delegate(need)) {
            life.defer(may_call_mpi);
        }
    }
}

impl Life {
    /// Has the thread of the requests close it, after them. Tells whether there was one.
    fn delegate(mut self, need: Need) -> bool {
        let requests = Arc::clone(self.handle.requests());
        let may_wait_for_others = need >= Need::Lock || requests.is_busy();
        let resource = Arc::clone(&self.resource);
        let Ok(back) = requests.back() else { return false };
        if self.advance(State::Delegated(Instant::now())) {
            back.push(true, move || {
                let saved = self.save(Saving::Drop);
                self.handle.requests().linger();
                let closed = self.clone().close_saved(saved);
                closed.unwrap_or_else(|error| self.name(error).report_from_drop());
                Ok(())
            });
            let limit = if may_wait_for_others { LONGEST_DROP } else { Duration::MAX };
            if requests.is_idle_within(limit) && resource.need() == Need::Progress {
                requests.is_done_within(LONGEST_DROP);
            }
        }
        true
    }

    /// Saves, and tells the other ranks, so that none waits for this one in a round.
    fn defer(mut self, may_call_mpi: bool) {
        self.handle.requests().wait_for_all();
        let saved = self.resource.save(Saving::Drop);
        let needs_others = self.resource.need() >= Need::Progress;
        // Later, such bytes could be lost or land on newer ones, and a set-aside rank never return.
        let cannot_defer = needs_others || self.handle.outlives_workers.load(Relaxed);
        if cannot_defer && may_call_mpi && !IS_IN_RUN.load(Relaxed) {
            self.saved = saved;
            return self.close().unwrap_or_else(|error| error.report_from_drop());
        }
        let saved = saved.inspect_err(|error| self.name(error.clone()).report_from_drop());
        let tells = may_call_mpi && !needs_others;
        self.saved = saved.and(if tells { self.announce(Notice::Dropped) } else { Ok(()) });
        if self.resource.need() == Need::Nothing {
            self.handle.count_out();
        }
        self.advance(State::Dropped);
        watch();
    }
}

/// Whether another thread may start. A burst of drops waits for the oldest, while that makes headway.
fn has_room() -> bool {
    if DEFERRED.load(Relaxed) < MOST_THREADS {
        return true;
    }
    let closing = Life::all(|state| matches!(state, State::Delegated(_)));
    let since =
        |life: &Life| if let State::Delegated(since) = life.state { Some(since) } else { None };
    let oldest = closing.iter().filter_map(|life| Some((since(life)?, life))).min_by_key(|it| it.0);
    oldest.filter(|_| closing.len() >= MOST_THREADS).is_none_or(|(since, life)| {
        life.handle.requests().is_done_within(LONGEST_DROP.saturating_sub(since.elapsed()))
    })
}
