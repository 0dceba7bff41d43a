//! Replacing a file or a set in one step.
//!
//! The new file is written as a hidden *draft* beside the *target*. With subfiles the draft is the
//! stub, and the other parts have their final names from the start. One rename decides its fate:
//!
//! | The draft is renamed to | By | Then goes |
//! |---|---|---|
//! | The target | A commit | The old set |
//! | A *discarded* name | A close, or the next replacement | The new set, and the draft |
//!
//! Only one of the two can succeed, and no name of a draft or its parts is ever used again. So nobody
//! has to know whether the draft's job is still alive. The [`journal`]
//! names the draft and both sets before they need clearing, and is removed last.

mod journal;
mod parts;
mod spare;
mod target;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sharedfp_rma::sync::lock;

use self::journal::Journal;
pub use self::parts::Parts;
pub use self::spare::{open_past_commit, remove_spare};
use super::locations::Locations;
use super::lookup::{self, searching};
use super::settings::Folders;
use super::staged::{HIDDEN, hidden_name};
use super::stub::Stub;
use super::{Subfiling, config};
use crate::context::closing::Closing;
use crate::context::server::SetAside;
use crate::context::{Call, Team};
use crate::hash::unique_number;
use crate::storage::{Folder, Permissions, Trust, refresh_content};
use crate::{Error, Result};

const DRAFT: &str = "draft";
const DISCARDED: &str = "discarded";
/// How often an opening clears a journal that others keep making.
const ATTEMPTS: usize = 8;

/// A replacement that this job has begun. Closing it commits or discards it.
#[derive(Debug)]
pub struct Replacement {
    /// As this rank reaches it. Only rank 0 is sure to.
    target: Stub,
    trust: Trust,
    folders: Folders,
    /// For the parts of a new set, if there was an old file.
    permissions: Option<Permissions>,
    /// Only rank 0's has the sets.
    journal: Mutex<Journal>,
    is_approved: AtomicBool,
    is_committed: AtomicBool,
    is_given_up: AtomicBool,
    has_data: AtomicBool,
}

impl Replacement {
    /// Clears what an earlier one has left, and makes an empty draft. Collective.
    pub fn begin(
        team: &mut Team,
        path: &Path,
        subfiling: Option<&Subfiling>,
        trust: Trust,
    ) -> Result<Self> {
        let (call, is_first) = (Call::Open, team.rank() == 0);
        let folders = Folders::agree(team, call, subfiling.and_then(|it| it.folder.clone()))?;
        let inspected = searching(trust, || {
            let permissions = if is_first { target::permissions(path)? } else { None };
            permissions.iter().try_for_each(|_| target::check_writable(path))?;
            Ok((target::resolve(path)?, permissions.map(Permissions::open_to_owner)))
        });
        // Ranks may spell the path differently, and all report the spelling that failed.
        let named = |error: Error| error.during(call, Some(path));
        let (target, permissions) = team.agree(call, inspected.map_err(named))?;
        let shared = team.broadcast(call, is_first.then(|| (unique_number(), permissions)))?;
        let (token, permissions) = shared.unwrap_or_default();
        let journal = Journal::new(&target, token).into();
        let (is_approved, is_committed, is_given_up, has_data) = Default::default();
        let this = Self {
            target,
            trust,
            folders,
            permissions,
            journal,
            is_approved,
            is_committed,
            is_given_up,
            has_data,
        };

        for _ in 0..ATTEMPTS {
            let made = if is_first { this.make_draft().map_err(named) } else { Ok(false) };
            let made = team.agree(call, made)?;
            if team.count(call, made)? > 0 {
                return Ok(this);
            }
            let hint = "that was clearing what an earlier replacement left";
            this.clear_earlier(team).map_err(|error| named(error.hint(hint)))?;
        }
        Err(Error::new(ErrorKind::AlreadyExists, "other jobs keep replacing it"))
    }

    /// Returns `false` if there is a journal already.
    fn make_draft(&self) -> Result<bool> {
        let journal = lock(&self.journal).clone();
        if !journal.create(&self.target)? {
            return Ok(false);
        }
        // Nobody may open it before it has the old file's permissions.
        let mode = if self.permissions.is_some() { 0o600 } else { 0o666 };
        let draft = File::options().write(true).create_new(true).mode(mode).open(self.draft());
        let made = draft.map_err(Error::os).and_then(|draft| {
            self.permissions.iter().try_for_each(|permissions| permissions.apply(&draft))
        });
        made.map(|()| true).inspect_err(|_| {
            _ = remove_file(&self.draft())
                .and_then(|()| Journal::remove(&self.target, Some(journal.token)));
        })
    }

    /// Collective.
    fn clear_earlier(&self, team: &mut Team) -> Result<()> {
        // What is removed must not rest on the user's word that no host caches.
        let trust = if self.trust == Trust::All { Trust::Known } else { self.trust };
        let decide = || {
            let Some(journal) = Journal::read(&self.target)? else {
                return Journal::remove(&self.target, None).map(|()| None);
            };
            let is_discarded = self.revoke(journal.token)? || self.is_discarded(journal.token)?;
            if !is_discarded {
                // The old set must outlast the old name.
                Folder::of(&self.target.path())?.sync()?;
            }
            // The draft may have noted more until it was revoked.
            let latest = searching(trust, || Journal::read(&self.target))?;
            let journal = latest.filter(|it| it.token == journal.token).unwrap_or(journal);
            Ok(Some((journal, is_discarded)))
        };
        let earlier = if team.rank() == 0 { searching(trust, decide) } else { Ok(None) };
        self.clear(team, Call::Open, trust, earlier)
    }

    /// The file that the ranks write.
    pub fn draft(&self) -> PathBuf {
        self.hidden(lock(&self.journal).token, DRAFT)
    }

    pub fn target(&self) -> PathBuf {
        self.target.path()
    }

    pub(super) fn permissions(&self) -> Option<&Permissions> {
        self.permissions.as_ref()
    }

    /// On rank 0, before any of them is made.
    pub(super) fn note_new_set(&self, parts: Parts) -> Result<()> {
        self.note(|journal| journal.new = Some(parts))
    }

    /// Makes closing commit it. All ranks have synced the draft.
    pub fn approve(&self) {
        self.is_approved.store(true, Relaxed);
    }

    pub fn is_approved(&self) -> bool {
        self.is_approved.load(Relaxed)
    }

    /// Makes it no error that closing discards it.
    pub fn give_up(&self) {
        self.is_given_up.store(true, Relaxed);
    }

    /// Whether the program has neither approved it nor given it up.
    pub fn is_undecided(&self) -> bool {
        !self.is_approved() && !self.is_given_up.load(Relaxed)
    }

    pub fn note_data(&self) {
        self.has_data.store(true, Relaxed);
    }

    /// Fails if closing would discard data that the program has not given up.
    pub fn check_decided(&self) -> Result<()> {
        if !self.is_undecided() || !self.has_data.load(Relaxed) {
            return Ok(());
        }
        Err(Error::invalid("the new file was never committed, so its data is discarded")
            .hint("call `commit` to keep it, or `discard` to give it up"))
    }

    pub fn is_committed(&self) -> bool {
        self.is_committed.load(Relaxed)
    }

    fn note(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let journal = &mut *lock(&self.journal);
        change(journal);
        let noted = searching(self.trust, || journal.update(&self.target))?;
        if noted { Ok(()) } else { Err(superseded()) }
    }

    /// Collective.
    fn commit(&self, team: &mut Team, saved: Result<()>) -> Result<()> {
        let (call, is_first) = (Call::Commit, team.rank() == 0);
        let renamed = team.agree(call, saved).and_then(|()| {
            let renamed = is_first.then(|| searching(self.trust, || self.rename()));
            team.agree(call, renamed.transpose())
        });
        let folder = match renamed {
            Ok(folder) => folder,
            Err(error) => {
                // The next replacement meets again whatever makes this fail too.
                let _ = self.discard(team, call);
                return Err(error);
            }
        };
        self.is_committed.store(true, Relaxed);
        team.agree(call, folder.map_or(Ok(()), Folder::sync))
            .map_err(|error| error.hint("a power cut may bring the old file back"))?;
        let own = is_first.then(|| (lock(&self.journal).clone(), false));
        self.clear(team, call, self.trust, Ok(own))
            .map_err(|error| error.hint("the old file is not all gone"))
    }

    /// Gives the draft the target's name, and returns the folder to sync.
    fn rename(&self) -> Result<Folder> {
        let (draft, target) = (self.draft(), self.target());
        let explain = |error: Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => superseded(),
            _ => error,
        };
        if let Some(permissions) = target::permissions(&target)? {
            let opened = File::open(&draft).map_err(Error::os);
            opened.and_then(|draft| permissions.apply(&draft)).map_err(explain)?;
            if let Some(old) = Parts::of(&self.target, &self.folders) {
                self.note(|journal| journal.old = Some(old))?;
            }
        }
        let folder = Folder::of(&target)?;
        spare::rename_over(&draft, &self.target).map(|()| folder).map_err(explain)
    }

    /// Collective.
    fn discard(&self, team: &mut Team, call: Call) -> Result<()> {
        let journal = lock(&self.journal).clone();
        let revoke = || searching(self.trust, || self.revoke(journal.token));
        let own = (team.rank() == 0).then(revoke).transpose();
        self.clear(team, call, self.trust, own.map(|own| own.map(|_| (journal, true))))
    }

    /// Sees to it that a draft is never committed. Returns `false` if it was gone.
    fn revoke(&self, token: u64) -> Result<bool> {
        if_present(&self.hidden(token, DRAFT), |it| fs::rename(it, self.hidden(token, DISCARDED)))
    }

    fn is_discarded(&self, token: u64) -> Result<bool> {
        if_present(&self.hidden(token, DISCARDED), |path| fs::symlink_metadata(path))
    }

    /// Removes all that is left of a replacement whose fate is decided. Rank 0 has its journal, and
    /// whether it was discarded. Collective.
    fn clear(
        &self,
        team: &mut Team,
        call: Call,
        trust: Trust,
        decided: Result<Option<(Journal, bool)>>,
    ) -> Result<()> {
        let decided = team.agree(call, decided)?;
        let set = decided.as_ref().map_or(Ok(None), |(journal, is_discarded)| {
            searching(trust, || self.unused_set(journal, *is_discarded))
        });
        match remove_set(team, call, trust, set) {
            // Trying again would not help, and would stand in the way of every later replacement.
            Err(error) if is_lasting(error.kind()) => {}
            removed => removed?,
        }
        let removed = decided.map_or(Ok(()), |(journal, is_discarded)| {
            searching(trust, || self.remove_rest(journal, is_discarded))
        });
        team.agree(call, removed)
    }

    fn unused_set(&self, journal: &Journal, is_discarded: bool) -> Result<Option<Parts>> {
        match if is_discarded { &journal.new } else { &journal.old } {
            Some(set) if set.are_unclaimed(&self.target, is_discarded)? => Ok(Some(set.clone())),
            _ => Ok(None),
        }
    }

    /// Removes what follows the set.
    fn remove_rest(&self, mut journal: Journal, is_discarded: bool) -> Result<()> {
        if is_discarded {
            // Without the draft it would look committed, and the old set unused.
            if journal.old.take().is_some() {
                let _ = journal.update(&self.target);
            }
            remove_file(&self.hidden(journal.token, DISCARDED))?;
        }
        Journal::remove(&self.target, Some(journal.token))
    }

    /// Discards it without the other ranks. If this one cannot see all subfiles, the journal stays.
    fn discard_alone(&self) -> Result<()> {
        let token = lock(&self.journal).token;
        if !self.revoke(token)? {
            return Ok(());
        }
        let journal = Journal::read(&self.target)?.filter(|it| it.token == token);
        let journal = journal.unwrap_or_else(|| lock(&self.journal).clone());
        let set = self.unused_set(&journal, true)?;
        let Locations { count, bases } = set.as_ref().map(Parts::subfiles).unwrap_or_default();
        let mut subfiles: Vec<_> =
            bases.iter().flat_map(|it| config::subfiles(it, count)).collect();
        subfiles.retain(|path| lookup::exists(path));
        subfiles.iter().try_for_each(|path| remove_file(path))?;
        if subfiles.len() < count {
            return Ok(());
        }
        set.iter().try_for_each(Parts::remove_config)?;
        self.remove_rest(journal, true)
    }

    fn hidden(&self, token: u64, ending: &str) -> PathBuf {
        self.target.folder.join(hidden_name(token, ending))
    }
}

impl Closing for Replacement {
    fn save(&self) -> Result<()> {
        // In a panic no step follows this one.
        if thread::panicking() {
            self.abandon();
        }
        Ok(())
    }

    fn conclude(&self, team: &mut Team, saved: Result<()>) -> Result<()> {
        if self.is_approved() {
            self.commit(team, saved)
        } else {
            saved.and(self.discard(team, Call::Close))
        }
    }

    /// What fails here is left to the next replacement.
    fn abandon(&self) {
        let _ = searching(self.trust, || self.discard_alone());
    }

    /// This is for the program's own look-ups, so a failure is none of the commit.
    fn finish(&self) {
        if self.is_committed() {
            let _ = refresh_content(&self.target(), self.trust);
        }
    }
}

/// Whether this is the name of a discarded draft, or a spare one. Neither keeps a set.
pub fn is_left_over(name: &OsStr) -> bool {
    name.as_bytes().starts_with(HIDDEN.as_bytes())
        && [DISCARDED, spare::SPARE].iter().any(|it| name.as_bytes().ends_with(it.as_bytes()))
}

/// Removes rank 0's `set`, if it has one. Collective.
fn remove_set(team: &mut Team, call: Call, trust: Trust, set: Result<Option<Parts>>) -> Result<()> {
    let set = team.agree(call, set)?;
    let subfiles = Locations::share(set.as_ref().map(Parts::subfiles), team, call)?;
    if subfiles.count == 0 {
        return Ok(());
    }
    let set_aside = SetAside::common(team, call)?;
    subfiles.remove(team, call, &set_aside)?;
    team.agree(call, searching(trust, || set.iter().try_for_each(Parts::remove_config)))
}

/// Whether the paths or their permissions are at fault, and not the disk.
fn is_lasting(error: ErrorKind) -> bool {
    lookup::is_out_of_reach(error)
        || matches!(
            error,
            ErrorKind::InvalidFilename | ErrorKind::IsADirectory | ErrorKind::ReadOnlyFilesystem
        )
}

fn superseded() -> Error {
    Error::new(ErrorKind::NotFound, "the new file is gone")
        .hint("a later replacement of the same name discards it, so make only one at a time")
}

/// Runs `call`, and tells whether it found the file. Another replacement may be removing that.
fn if_present<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> Result<bool> {
    match lookup::exists(path).then(|| call(path)).transpose() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        done => done.map(|done| done.is_some()).map_err(|error| Error::os(error).about(path)),
    }
}

fn remove_file(path: &Path) -> Result<()> {
    if_present(path, |path| fs::remove_file(path)).map(drop)
}
