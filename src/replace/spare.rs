//! Keeping the old file through a rename that is not one step.
//!
//! If its host has the old file open, an NFS or FUSE client first renames that away, and does not undo
//! it if the rest fails. So meanwhile the old file has a *spare* name, from which to get it back.
//!
//! The spare name is a hard link, or else a rename. A lock file keeps other commits of that name out meanwhile.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::target::resolve;
use crate::store::lookup;

use crate::store::staged::SPARE;
use crate::store::{Access, Coherence, Creation, FileSystem, LockFile, PlainFile};
use crate::{Error, Result};

/// How long a missing name is awaited. The journal may be that of a first file, or of a killed job.
const LONGEST_COMMIT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// Gives `draft` the name of `target`.
pub fn rename_over(draft: &Path, path: &Path) -> Result<()> {
    let spare = spare_name(path);
    if !FileSystem::holding(path).hides_open_files() {
        return fs::rename(draft, path).map_err(Error::os);
    }
    // The spare name would not cover a file that a rival committed meanwhile.
    let busy = || Error::new(ErrorKind::ResourceBusy, "another commit of this name is under way");
    let _alone = LockFile::new(&spare.with_extension("lock"), busy)?;
    let has_name = || lookup::searching(Coherence::Detect, || lookup::exists(path));
    let has_old_file = has_name();
    if has_old_file {
        remove_spare(path);
        // Without links, the name is missing for a moment even if nobody has the file open.
        fs::hard_link(path, &spare).or_else(|_| fs::rename(path, &spare)).map_err(Error::os)?;
    }
    let renamed = fs::rename(draft, path).map_err(Error::os);
    match &renamed {
        Err(_) if !has_old_file => {}
        Err(error) if !has_name() => fs::rename(&spare, path).map_err(|_| {
            let cause = format!("the old file has lost its name in a rename that failed: {error}");
            Error::new(ErrorKind::Other, cause).hint(format!("it is at {spare:?}"))
        })?,
        _ => _ = fs::remove_file(spare),
    }
    renamed
}

fn spare_name(target: &Path) -> PathBuf {
    Journal::path(target).with_extension(SPARE)
}

/// Removes the spare name that a kill may have left.
fn remove_spare(target: &Path) {
    let _ = lookup::searching(Coherence::Detect, || lookup::remove_file(&spare_name(target)));
}

/// Removes the file at `path`, and a spare name that would pass for it.
pub fn remove_with_spare(path: &Path) -> Result<()> {
    if FileSystem::holding(path).hides_open_files() {
        remove_spare(&lookup::resolve(path)?);
    }
    fs::remove_file(path).map_err(Error::os)
}

/// Opens a file that another host may be [replacing](rename_over), so that for a moment nothing has
/// the name.
pub fn open_past_commit(path: &Path, access: Access, creation: Creation) -> Result<PlainFile> {
    let open = || PlainFile::open(path, access, creation);
    let is_missing = |it: &Result<_>| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
    let beside = |name: fn(&Path) -> PathBuf| {
        resolve(path).ok().map(|it| name(&it)).filter(|it| lookup::exists(it))
    };
    let deadline = Instant::now() + LONGEST_COMMIT;
    loop {
        let opened = open();
        if !is_missing(&opened) || !FileSystem::holding(path).is_incoherent(access.coherence) {
            return opened;
        }
        // A rival's opening removes the journal, but not the spare name.
        let spare = beside(spare_name);
        if spare.is_none() && beside(Journal::path).is_none() || Instant::now() > deadline {
            // The commit may have ended since.
            let opened = open();
            // A program would take `NotFound` for its first run.
            let Some(spare) = spare.filter(|_| is_missing(&opened)) else { return opened };
            return Err(Error::new(
                ErrorKind::Other,
                "it is missing, and a commit of it was cut short",
            )
            .hint(format!("the old file is at {spare:?}, so rename that back, or remove it")));
        }
        thread::sleep(RETRY_AFTER);
    }
}
