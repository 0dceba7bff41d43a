//! One job's replacement, from its empty draft to its commit.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sharedfp_rma::sync::lock;

use super::clear::Site;
use super::journal::Journal;
use super::{spare, target};
use crate::context::{Call, Team};
use crate::hash::unique_number;
use crate::store::lookup::{remove_file, searching};
use crate::store::{Coherence, Folder, Permissions, refresh_content};
use crate::subfiling::{Folders, Parts};
use crate::{Error, Result};

/// How often an opening clears a journal that others keep making.
const ATTEMPTS: usize = 8;

/// What the program has said of a replacement, and what has come of that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// Closing discards it, with an error if it has data.
    Undecided,
    GivenUp,
    /// Closing commits it. All ranks have synced the draft.
    Approved,
    Committed,
}

#[derive(Debug)]
pub struct Replacement {
    /// As this rank reaches it. Only rank 0 is sure to.
    pub target: PathBuf,
    /// For the parts of a new set, if there was an old file.
    pub permissions: Option<Permissions>,
    pub decision: Mutex<Decision>,
    coherence: Coherence,
    folders: Folders,
    /// Only rank 0's has the sets.
    journal: Mutex<Journal>,
}

impl Replacement {
    /// Clears what an earlier one has left, and makes an empty draft. `folder` is that of the
    /// subfiles, if the options name one. Collective.
    pub fn begin(
        team: &mut Team,
        path: &Path,
        folder: Option<PathBuf>,
        coherence: Coherence,
    ) -> Result<Self> {
        let call = Call::Open;
        let folders = Folders::agree(team, call, folder)?;
        // Ranks may spell the path differently, and all report the spelling that failed.
        let named = |error: Error| error.during(call, Some(path));
        let target = searching(coherence, || target::resolve(path)).map_err(named);
        let inspect = || {
            let permissions = target::permissions(path)?;
            permissions.iter().try_for_each(|_| target::check_writable(path))?;
            Ok((unique_number(), permissions.map(Permissions::open_to_owner)))
        };
        let inspect = || searching(coherence, inspect).map_err(named);
        let (token, permissions) = team.announce(call, target.clone().map(drop), inspect)?;
        let (target, decision) = (target?, Decision::Undecided.into());
        let journal = Journal::new(&target, token).into();
        let this = Self { target, permissions, decision, coherence, folders, journal };
        for _ in 0..ATTEMPTS {
            if team.announce(call, Ok(()), || this.make_draft().map_err(named))? {
                return Ok(this);
            }
            let hint = "that was clearing what an earlier replacement left";
            this.site().clear_earlier(team).map_err(|error| named(error.hint(hint)))?;
        }
        Err(Error::new(ErrorKind::AlreadyExists, "other jobs keep replacing it"))
    }

    /// Returns `false` if there is a journal already.
    fn make_draft(&self) -> Result<bool> {
        let journal = self.journal();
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

    /// The file that the ranks write.
    pub fn draft(&self) -> PathBuf {
        self.site().draft(lock(&self.journal).token)
    }

    /// On rank 0, before any of them is made.
    pub fn note_new_set(&self, parts: Parts) -> Result<()> {
        self.note(|journal| journal.new = Some(parts))
    }

    pub fn is(&self, decision: Decision) -> bool {
        *lock(&self.decision) == decision
    }

    /// Discards it instead, unless all ranks have `saved` their bytes. Collective.
    pub fn commit(&self, team: &mut Team, saved: Result<()>) -> Result<()> {
        let (call, mut folder) = (Call::Commit, None);
        let rename = || searching(self.coherence, || self.rename()).map(|it| folder = Some(it));
        if let Err(error) = team.announce(call, saved, rename) {
            // The next replacement meets again whatever makes this fail too.
            let _ = self.discard(team, call);
            return Err(error);
        }
        *lock(&self.decision) = Decision::Committed;
        let own = folder.is_some().then(|| (self.journal(), false));
        team.agree(call, folder.map_or(Ok(()), Folder::sync))
            .map_err(|error| error.hint("a power cut may bring the old file back"))?;
        let cleared = self.site().clear(team, call, Ok(own));
        // This is for the program's own look-ups, so a failure is none of the commit.
        let _ = refresh_content(&self.target, self.coherence);
        cleared.map_err(|error| error.hint("the old file is not all gone"))
    }

    /// Gives the draft the target's name, and returns the folder to sync.
    fn rename(&self) -> Result<Folder> {
        let explain = |error: Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => superseded(),
            _ => error,
        };
        if let Some(permissions) = target::permissions(&self.target)? {
            let opened = File::open(self.draft()).map_err(Error::os);
            opened.and_then(|draft| permissions.apply(&draft)).map_err(explain)?;
            if let Some(old) = Parts::of(&self.target, &self.folders) {
                self.note(|journal| journal.old = Some(old))?;
            }
        }
        let folder = Folder::of(&self.target)?;
        spare::rename_over(&self.draft(), &self.target).map(|()| folder).map_err(explain)
    }

    /// Collective.
    pub fn discard(&self, team: &mut Team, call: Call) -> Result<()> {
        let journal = self.journal();
        let own = (team.rank() == 0).then(|| self.site().revoke(journal.token)).transpose();
        self.site().clear(team, call, own.map(|own| own.map(|_| (journal, true))))
    }

    /// Discards it without the other ranks. What fails here is left to the next replacement.
    pub fn abandon(&self) {
        let _ = searching(self.coherence, || self.site().discard_alone(self.journal()));
    }

    fn note(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let journal = &mut *lock(&self.journal);
        change(journal);
        let noted = searching(self.coherence, || journal.update(&self.target))?;
        if noted { Ok(()) } else { Err(superseded()) }
    }

    fn journal(&self) -> Journal {
        lock(&self.journal).clone()
    }

    fn site(&self) -> Site<'_> {
        Site { target: &self.target, coherence: self.coherence }
    }
}

fn superseded() -> Error {
    Error::new(ErrorKind::NotFound, "the new file is gone")
        .hint("a later replacement of the same name discards it, so make only one at a time")
}
