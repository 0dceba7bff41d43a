//! What closing a file involves.

use std::io::ErrorKind;
use std::thread;

use sharedfp_rma::sync::lock;

use super::{Contents, Gather, Occasion};
use crate::context::closing::Closing;
use crate::context::{Call, Contribution, Team};
use crate::storage::{Storage, Witness, refresh_name};
use crate::{Error, Result};

impl Contents {
    /// Whether this host's cache may lack what the others wrote.
    fn refreshes(&self) -> bool {
        let keeps_its_name = self.delete_on_close.is_none() && self.replacement.is_none();
        self.has_client_caches && self.access.write && keeps_its_name
    }

    /// Whether results of the sequence are unwritten, once the timer has done what it began.
    fn has_late_results(&self) -> bool {
        let _paused = self.timer.pause();
        self.has_results()
    }

    fn must_be_kept(&self) -> bool {
        self.appends && self.delete_on_close.is_none()
    }

    /// Fails if another program has removed or emptied the file. All ranks have published. Collective.
    fn check_kept(&self, team: &mut Team) -> Result<()> {
        let lost = |how| {
            let cause =
                format!("the file was {how} while it was open to append, and lacks records");
            Err(Error::new(ErrorKind::NotFound, cause))
        };
        let witness = self.storage.witness();
        let (own, lowest_write) = witness.map_or((u64::MAX, u64::MAX), Witness::state);
        // The least of some numbers has the largest complement.
        let first = !team.max(Call::Close, &[!own])?[0];
        let may_have_erased = lowest_write < first && own != first;
        // A host that has removed the file may be the only one to know.
        let kept = if self.storage.was_removed() { lost("removed or replaced") } else { Ok(0) };
        let check = |erasers| match witness {
            Some(witness) if erasers == 0 && witness.is_erased(first) => lost("emptied"),
            _ => Ok(0),
        };
        let contribution = kept.map(|_| Contribution::amount(may_have_erased.into()));
        team.round(Call::Close, contribution, check).map(drop)
    }

    /// Runs a step on the gathered writes, if ranks write them for each other.
    fn with_owners(&self, step: fn(&Gather, &Storage) -> Result<()>) -> Result<()> {
        let gather = self.gather.as_ref().filter(|gather| gather.has_owners());
        gather.map_or(Ok(()), |gather| step(gather, &self.storage))
    }
}

impl Closing for Contents {
    fn rescue(&self, may_wait: bool) -> Result<()> {
        let flushed = match &self.buffer {
            _ if may_wait => {
                self.rescue_log().and(self.write_batches()).and(self.write_due()).and(self.flush())
            }
            Some(buffer) if buffer.is_elsewhere() => Ok(()),
            _ if self.gather.as_ref().is_some_and(Gather::has_owners) => self.drain_buffer(),
            _ => self.flush_buffer(),
        };
        flushed.and(self.with_owners(Gather::write_out)).and(self.storage.publish())
    }

    fn save(&self) -> Result<()> {
        let written = self.write_batches().and(self.close_log()).and(self.write_due());
        if let Some(replacement) = self.replacement.as_ref().filter(|it| it.is_undecided())
            && self.len().is_ok_and(|len| len > 0)
        {
            replacement.note_data();
        }
        // The owners write once all ranks have come, which a rank in a panic does not wait for.
        let gathered = match thread::panicking() {
            true => self.with_owners(Gather::close),
            false if self.cache.is_none() => self.with_owners(Gather::hand_over),
            false => Ok(()),
        };
        let flushed = written.and(gathered).and(self.flush());
        let writes_later = self.has_collective_writes() || self.has_late_writes();
        let removes = self.delete_on_close.is_some() && self.rank == 0;
        let stays_open = self.refreshes()
            || (writes_later || removes || self.must_be_kept()) && !thread::panicking();
        if !stays_open || thread::panicking() {
            self.leave_rosters();
        }
        let closed = if stays_open { self.publish() } else { self.storage.close() };
        flushed.and(closed).and(self.replacement.as_deref().map_or(Ok(()), Closing::save))?;
        if let (true, count @ 1..) = (thread::panicking(), self.steps.pending()) {
            let cause = format!("an `OrderedWriter`'s last {count} steps were lost in a panic");
            return Err(Error::new(ErrorKind::Other, cause).on_rank(self.rank));
        }
        // In a panic no step follows this one.
        if thread::panicking() {
            self.sequence.check()?;
        }
        if self.delete_on_close.is_some() && thread::panicking() {
            let cause = "the file was not deleted: in a panic, a rank cannot wait for the others";
            return Err(Error::new(ErrorKind::Other, cause).on_rank(self.rank));
        }
        Ok(())
    }

    fn has_overdue_writes(&self) -> bool {
        !lock(&self.overdue).is_empty()
    }

    fn has_collective_writes(&self) -> bool {
        self.steps.is_unfinished()
    }

    fn save_together(&self, team: &mut Team) -> Result<()> {
        let count = self.steps.pending();
        let written = match self.write_steps(team, Occasion::Finish, None) {
            // The others are closing something else.
            Err(error) if error.kind() == ErrorKind::Deadlock && count == 0 => Ok(()),
            Err(error) if error.kind() == ErrorKind::Deadlock => Err(error.hint(format_args!(
                "the last {count} steps of a dropped `OrderedWriter` were lost, so call its `finish`"
            ))),
            written => written,
        };
        written.and(self.save())
    }

    fn has_late_writes(&self) -> bool {
        self.has_late_results() || self.gather.as_ref().is_some_and(Gather::has_owners)
    }

    fn save_late(&self, team: &mut Team) -> Result<()> {
        // The other ranks have closed their storage.
        let has_results = self.has_late_results();
        let gathered = self.with_owners(Gather::close);
        let settled = gathered.and(self.settle_sequence(team, Call::Close));
        team.agree(Call::Close, settled.and(if has_results { self.save() } else { Ok(()) }))
    }

    fn conclude(&self, team: &mut Team, saved: Result<()>) -> Result<()> {
        let Some(replacement) = &self.replacement else {
            return saved.and(if self.must_be_kept() { self.check_kept(team) } else { Ok(()) });
        };
        let covered = if let Storage::Set(set) = &self.storage { set.cover_mark() } else { Ok(()) };
        let saved = saved.and(self.check());
        let whole = saved.clone().and(covered).and(self.storage.check_complete());
        // After a failed write the program cannot commit, and knows it.
        let could_commit = team.count(Call::Close, whole.is_err()).map(|failed| failed == 0);
        let meant =
            could_commit.and_then(|could| if could { replacement.check_decided() } else { Ok(()) });
        replacement.conclude(team, if replacement.is_approved() { whole } else { saved }.and(meant))
    }

    fn abandon(&self) {
        self.replacement.iter().for_each(|replacement| replacement.abandon());
    }

    fn tidy(&self, is_broken: bool) -> Result<()> {
        // With no rounds, this is the last chance of the results that waited.
        let saved = if is_broken && self.has_late_results() { self.save() } else { Ok(()) };
        self.leave_rosters();
        let saved = saved.and(self.with_owners(Gather::close));
        let (storage, removes) = (&self.storage, self.delete_on_close.is_some());
        if self.refreshes() {
            // This is for other programs that read the file next. An opening of ours refreshes by
            // itself, so a failure here, as when the file is gone, is none of the close.
            storage.invalidate(true);
            let _ = storage.refresh();
        }
        // Others may still use the file, and NFS 3 frees one unless its remover has it open.
        let closed = if removes && is_broken { Ok(()) } else { storage.close() };
        let tidied = closed.and(match storage {
            _ if removes => storage.remove(self.rank),
            Storage::Set(set) if !is_broken => set.cover_mark(),
            _ => Ok(()),
        });
        // A rank that closed later may have lost more than `save` knew of.
        self.check().and(saved).and(self.sequence.check()).and(tidied)
    }

    fn release(&self) -> Result<()> {
        if self.delete_on_close.is_some() {
            // The file is gone, so a failure loses nothing.
            let _ = self.storage.close();
        }
        self.storage.release().and(self.pointer.fabric.release())
    }

    /// This too is for the program's own look-ups.
    fn finish(&self) {
        self.replacement.iter().for_each(|replacement| replacement.finish());
        match (&self.delete_on_close, &self.storage) {
            (Some(path), _) if self.has_client_caches => _ = refresh_name(path, self.access.trust),
            (_, Storage::Set(set)) if self.access.write => set.refresh_served(self.access.trust),
            _ => {}
        }
    }
}
