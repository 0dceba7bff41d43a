//! A file's part in the [closing](crate::context::closing) of its handle.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sharedfp_rma::sync::lock;

use super::Engine;
use super::fence::acquire_host;
use crate::context::closing::{Need, Resource, Saving};
use crate::context::{Call, Contribution, Team};
use crate::protocol::pointer::Strategy;
use crate::replace::{Decision, Replacement};
use crate::stage::{Downstream, Occasion, Stage};
use crate::store::{OpenSet, Severity, Witness, refresh_name};
use crate::{Error, Result};

impl Resource for Engine {
    fn save(&self, why: Saving) -> Result<()> {
        let Some(file) = Self::of(&self.shared) else { return Ok(()) };
        match why {
            Saving::Abort => return file.release(Occasion::Abort),
            Saving::Rescue => return file.release(Occasion::Rescue),
            Saving::Abandon => self.replacement.iter().for_each(|it| it.abandon()),
            Saving::Vacate => _ = lock(&self.store.claim).take(),
            Saving::Depart => file.buffer().map_or(Ok(()), |it| it.drain_given(file.viewed()))?,
            Saving::Close | Saving::Drop => return file.save_for_good(why == Saving::Drop),
        }
        Ok(())
    }

    fn need(&self) -> Need {
        let Some(file) = Self::of(&self.shared) else { return Need::Nothing };
        let takes_locks = file.mode.is_atomic || self.pointer.strategy() == Strategy::QueueLock;
        let mut need = if takes_locks && file.has_pending() { Need::Lock } else { Need::Nothing };
        self.stages.for_each(|stage| need = need.max(stage.need()));
        need
    }

    fn progress(&self) -> u64 {
        self.stages.results.sequence.next()
    }

    fn save_together(&self, team: &mut Team) -> Result<()> {
        let file = Self::of(&self.shared);
        file.map_or(Ok(()), |file| self.stages.steps.drain_together(&file, team, Call::Close))
    }

    fn close(&self, team: Option<&mut Team>, is_late: bool, saved: Result<()>) -> Result<()> {
        let Some(file) = Self::of(&self.shared) else { return saved };
        let closed = match team {
            Some(team) => file.close_together(team, is_late, saved),
            None => saved.and(file.close_alone()),
        };
        // A rank that closed later may have lost more than this one knew when it saved.
        self.check().and(closed).and(self.stages.results.sequence.check())
    }

    fn retire(&self) -> Result<()> {
        self.leave_rosters();
        // Whatever this finds has been reported, or is of a file that is gone.
        let _ = self.store.close();
        let released = self.store.release().and(self.pointer.fabric.release());
        // These are for the program's own look-ups. An opening of ours refreshes by itself.
        match (&self.delete_on_close, self.store.set()) {
            (Some(path), _) if self.has_client_caches => {
                _ = refresh_name(path, self.access.coherence)
            }
            (None, Some(set)) if self.access.write => set.refresh_remote(self.access.coherence),
            _ => {}
        }
        released
    }
}

impl Engine {
    /// Nobody waits for the close after a drop, so that leaves nothing for it that this rank can do.
    fn save_for_good(&self, is_drop: bool) -> Result<()> {
        let flushes = is_drop || self.stages.cache.is_some();
        let flushed = if flushes { self.release(Occasion::Flush) } else { Ok(()) };
        let saved = flushed.and(self.release(Occasion::Close));
        let saved = saved.and(self.store.loss.check(Severity::Unreported));
        if !thread::panicking() {
            self.state.was_dropped.fetch_or(is_drop, Relaxed);
            // NFS would free the file under the ranks of other hosts.
            if !is_drop || self.has_client_caches {
                return saved;
            }
            self.replacement.iter().filter(|_| self.rank == 0).for_each(|it| it.abandon());
            return saved.and(self.remove());
        }
        // No step follows this one.
        self.replacement.iter().for_each(|replacement| replacement.abandon());
        let cause = "the file was not deleted: in a panic, a rank cannot wait for the others";
        let stays = self.delete_on_close.as_ref().map(|_| Error::new(ErrorKind::Other, cause));
        saved
            .and(self.stages.results.sequence.check())
            .and(stays.map_or(Ok(()), |it| Err(it.on_rank(self.rank))))
    }

    /// Collective.
    fn close_together(&self, team: &mut Team, is_late: bool, mut saved: Result<()>) -> Result<()> {
        if is_late {
            // Results go through the later stages, and an owner's last write is the last of all.
            let drained = self.stages.try_all(|it| it.drain_together(self, team, Call::Close));
            let released = [Occasion::Sync, Occasion::Close].map(|it| self.release(it));
            saved =
                saved.and(team.agree(Call::Close, released.into_iter().fold(drained, Result::and)));
        }
        if let Some(replacement) = &self.replacement {
            return self.conclude(replacement, team, saved);
        } else if self.appends && self.delete_on_close.is_none() {
            saved = saved.and(self.check_kept(team));
        }
        let closed = saved.and(self.close_store());
        if self.delete_on_close.is_none() && self.store.set().is_none() {
            return closed;
        }
        // A client would hide a file that is removed while open, and concentrators serve to the last.
        let closed = team.agree(Call::Close, closed);
        let tidied = team.agree(Call::Close, self.remove().and(self.prepare_stub()));
        closed.and(tidied).and(team.agree(Call::Close, self.store.release()))
    }

    /// The other ranks may be gone, with their servers.
    fn close_alone(&self) -> Result<()> {
        let kept = self.store.close_gather().and(self.check_not_removed());
        self.replacement.iter().for_each(|replacement| replacement.abandon());
        // Others may still use the file, and NFS 3 frees one unless its remover has it open.
        let closed =
            if self.delete_on_close.is_some() { self.remove() } else { self.close_store() };
        kept.and(closed)
    }

    fn close_store(&self) -> Result<()> {
        self.leave_rosters();
        if self.has_client_caches
            && self.access.write
            && self.delete_on_close.is_none()
            && self.replacement.is_none()
        {
            // This is for other programs that read the file next, so a failure is none of the close.
            let _ = acquire_host(&self.store, true);
        }
        self.store.close()
    }

    /// Does so only once, since the inode may pass to another file.
    fn remove(&self) -> Result<()> {
        let is_due = self.delete_on_close.is_some() && !self.state.is_removed.swap(true, Relaxed);
        if is_due { self.store.remove(self.rank) } else { Ok(()) }
    }

    fn prepare_stub(&self) -> Result<()> {
        self.store.set().map_or(Ok(()), OpenSet::prepare_stub_for_h5fuse)
    }

    /// Commits or discards. Collective.
    fn conclude(
        &self,
        replacement: &Replacement,
        team: &mut Team,
        saved: Result<()>,
    ) -> Result<()> {
        let has_data = replacement.is(Decision::Undecided) && self.len().is_ok_and(|len| len > 0);
        let saved = saved.and(self.close_store()).and(self.check()).and(self.prepare_stub());
        let incomplete = |it: Error| {
            it.leaving_only(0..0).hint("that was an earlier write, so the file is incomplete")
        };
        let whole =
            saved.clone().and(self.store.loss.check(Severity::Reported).map_err(incomplete));
        if replacement.is(Decision::Approved) {
            return replacement.commit(team, whole);
        }
        // After a failed write the program cannot commit, and knows it.
        let could_commit = team.agree(Call::Close, whole).is_ok();
        let cause = "the new file was never committed, so its data is discarded";
        let unmeant =
            Error::invalid(cause).hint("call `commit` to keep it, or `discard` to give it up");
        let meant = if could_commit && has_data { Err(unmeant) } else { Ok(()) };
        saved.and(meant).and(replacement.discard(team, Call::Close))
    }

    /// After a drop the program has gone on, and may have changed the file itself. A log goes on at the new end.
    fn must_be_kept(&self) -> bool {
        !self.state.was_dropped.load(Relaxed)
            && !self.is_among_logs
            && !self.stages.log.get().is_some_and(|log| log.follows_name)
    }

    /// A host that has removed the file may be the only one to know.
    fn check_not_removed(&self) -> Result<()> {
        let is_due = self.appends && self.delete_on_close.is_none() && self.must_be_kept();
        if is_due && self.store.was_removed() { Err(lost("removed or replaced")) } else { Ok(()) }
    }

    /// Fails if another program has removed or emptied the file. All ranks have published. Collective.
    fn check_kept(&self, team: &mut Team) -> Result<()> {
        let witness = self.store.witness.get();
        let (own, lowest_write) = witness.map_or((u64::MAX, u64::MAX), Witness::state);
        // The least of some numbers has the largest complement.
        let all = team.max(Call::Close, &[!own, self.must_be_kept().into()])?;
        let (first, any_closes) = (!all[0], all[1] > 0);
        let may_have_erased = lowest_write < first && own != first;
        let check = |erasers| match witness {
            Some(it) if any_closes && erasers == 0 && it.is_erased(first) => Err(lost("emptied")),
            _ => Ok(0),
        };
        let own = self.check_not_removed().map(|()| Contribution::amount(may_have_erased.into()));
        team.round(Call::Close, own, check).map(drop)
    }
}

fn lost(how: &str) -> Error {
    let cause = format!("the file was {how} while it was open to append, and lacks records");
    Error::new(ErrorKind::NotFound, cause)
}
