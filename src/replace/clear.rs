//! Deciding a draft's fate, and clearing what its replacement has left.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::journal::Journal;
use crate::Result;
use crate::context::{Call, Team};
use crate::store::lookup::{self, if_present, searching};
use crate::store::staged::{DISCARDED, folder, hidden_name};
use crate::store::{Coherence, Folder};
use crate::subfiling::Parts;

/// A target, and how to look up the names beside it.
#[derive(Debug, Clone, Copy)]
pub struct Site<'t> {
    pub target: &'t Path,
    pub coherence: Coherence,
}

impl Site<'_> {
    pub fn draft(self, token: u64) -> PathBuf {
        folder(self.target).join(hidden_name(token, "draft"))
    }

    fn discarded(self, token: u64) -> PathBuf {
        self.draft(token).with_extension(DISCARDED)
    }

    /// Sees to it that a draft is never committed. Returns `false` if it was gone.
    pub fn revoke(self, token: u64) -> Result<bool> {
        let rename = |draft: &Path| fs::rename(draft, self.discarded(token));
        searching(self.coherence, || if_present(&self.draft(token), rename))
    }

    /// Clears the replacement whose journal is there. Collective.
    pub fn clear_earlier(mut self, team: &mut Team) -> Result<()> {
        // What is removed must not rest on the user's word that no host caches.
        if self.coherence == Coherence::AssumeCoherent {
            self.coherence = Coherence::Detect;
        }
        let decide = || {
            let Some(journal) = Journal::read(self.target)? else {
                return Journal::remove(self.target, None).map(|()| None);
            };
            let is_discarded = self.revoke(journal.token)?
                || if_present(&self.discarded(journal.token), |path| fs::symlink_metadata(path))?;
            if !is_discarded {
                // The old set must outlast the old name.
                Folder::of(self.target)?.sync()?;
            }
            // The draft may have noted more until it was revoked.
            let latest = searching(self.coherence, || Journal::read(self.target))?;
            Ok(Some((
                latest.filter(|it| it.token == journal.token).unwrap_or(journal),
                is_discarded,
            )))
        };
        let earlier = if team.rank() == 0 { searching(self.coherence, decide) } else { Ok(None) };
        self.clear(team, Call::Open, earlier)
    }

    /// Removes all that is left of a replacement whose fate is decided. Rank 0 has its journal, and
    /// whether it was discarded. Collective.
    pub fn clear(
        self,
        team: &mut Team,
        call: Call,
        decided: Result<Option<(Journal, bool)>>,
    ) -> Result<()> {
        let decided = team.agree(call, decided)?;
        let set = decided.as_ref().map_or(Ok(None), |(journal, is_discarded)| {
            searching(self.coherence, || self.unused_set(journal, *is_discarded))
        });
        match Parts::remove(team, call, self.coherence, set) {
            // Trying again would not help, and would stand in the way of every later replacement.
            Err(error) if is_lasting(error.kind()) => {}
            removed => removed?,
        }
        let removed = decided.map_or(Ok(()), |(journal, is_discarded)| {
            searching(self.coherence, || self.remove_rest(journal, is_discarded))
        });
        team.agree(call, removed)
    }

    /// Discards a draft without the other ranks. If this one cannot see all subfiles, the journal stays.
    pub fn discard_alone(self, own: Journal) -> Result<()> {
        if !self.revoke(own.token)? {
            return Ok(());
        }
        let journal = Journal::read(self.target)?.filter(|it| it.token == own.token).unwrap_or(own);
        let is_gone =
            self.unused_set(&journal, true)?.map_or(Ok(true), |set| set.remove_alone())?;
        if is_gone { self.remove_rest(journal, true) } else { Ok(()) }
    }

    fn unused_set(self, journal: &Journal, is_discarded: bool) -> Result<Option<Parts>> {
        match if is_discarded { &journal.new } else { &journal.old } {
            Some(set) if set.are_unclaimed(self.target, is_discarded)? => Ok(Some(set.clone())),
            _ => Ok(None),
        }
    }

    /// Removes what follows the set.
    fn remove_rest(self, mut journal: Journal, is_discarded: bool) -> Result<()> {
        if is_discarded {
            // Without the draft it would look committed, and the old set unused.
            if journal.old.take().is_some() {
                let _ = journal.update(self.target);
            }
            lookup::remove_file(&self.discarded(journal.token))?;
        }
        Journal::remove(self.target, Some(journal.token))
    }
}

/// Whether the paths or their permissions are at fault, and not the disk.
fn is_lasting(error: ErrorKind) -> bool {
    use ErrorKind::{InvalidFilename, IsADirectory, ReadOnlyFilesystem};
    lookup::is_out_of_reach(error)
        || matches!(error, InvalidFilename | IsADirectory | ReadOnlyFilesystem)
}
