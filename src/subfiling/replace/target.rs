//! The file that is to be replaced, which need not exist.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use rustix::fs::{self as sys, AtFlags, CWD, accessat};

use super::journal::Journal;
use crate::storage::{Access, Creation, FileSystem, MOST_LINKS, Permissions, PlainFile, Trust};
use crate::subfiling::lookup;
use crate::subfiling::stub::Stub;
use crate::{Error, Result};

/// The ending of a [spare name](rename_over).
pub const SPARE: &str = "old";
/// How long a missing name is awaited. The journal may be that of a first file, or of a killed job.
const LONGEST_COMMIT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// Gives `draft` the name of `target`.
///
/// If this host has the old file open, its NFS or FUSE client first renames that away, and does not
/// undo it if the rest fails. So meanwhile the old file has a *spare* name, from which to get it back.
pub fn rename_over(draft: &Path, target: &Stub) -> Result<()> {
    let (path, spare) = (target.path(), spare_name(target));
    if !FileSystem::holding(&path).hides_open_files() {
        return fs::rename(draft, path).map_err(Error::os);
    }
    let has_name = || lookup::searching(Trust::Known, || lookup::exists(&path));
    let has_old_file = has_name();
    if has_old_file {
        remove_spare(target);
        // Where there are no links, replacing must work all the same.
        if let Err(error) = fs::hard_link(&path, &spare)
            && matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        {
            return Err(Error::os(error));
        }
    }
    let renamed = fs::rename(draft, &path).map_err(Error::os);
    match &renamed {
        Err(_) if !has_old_file => return renamed,
        Err(error) if fs::hard_link(&spare, &path).is_err() && !has_name() => {
            let cause = format!("the old file has lost its name in a rename that failed: {error}");
            return Err(Error::new(ErrorKind::Other, cause).hint(format!("it may be at {spare:?}")));
        }
        _ => _ = fs::remove_file(spare),
    }
    renamed
}

fn spare_name(target: &Stub) -> PathBuf {
    Journal::path(target).with_extension(SPARE)
}

/// Removes the [spare name](rename_over) that a kill may have left.
pub fn remove_spare(target: &Stub) {
    let _ = super::remove_file(&spare_name(target));
}

/// Opens a file that another host may be [replacing](rename_over), so that for a moment nothing has
/// the name.
pub fn open_past_commit(path: &Path, access: Access, creation: Creation) -> Result<PlainFile> {
    let open = || PlainFile::open(path, access, creation);
    let is_missing = |it: &Result<_>| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
    let beside = |name: fn(&Stub) -> PathBuf| {
        resolve(path).ok().map(|it| name(&it)).filter(|it| lookup::exists(it))
    };
    let deadline = Instant::now() + LONGEST_COMMIT;
    loop {
        let opened = open();
        if !is_missing(&opened) || !FileSystem::holding(path).needs_care(access.trust) {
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

/// Where `path` leads. A symbolic link is followed even if it dangles, and so stays a link.
pub fn resolve(path: &Path) -> Result<Stub> {
    let mut path = path.to_owned();
    for _ in 0..=MOST_LINKS {
        let absolute = path::absolute(&path).map_err(Error::os)?;
        // `file_name` overlooks a final `/` or `/.`, which only a folder can have.
        let name =
            path.file_name().filter(|it| path.as_os_str().as_bytes().ends_with(it.as_bytes()));
        let (Some(folder), Some(name)) = (absolute.parent(), name) else {
            return Err(Error::os(Errno::EISDIR));
        };
        if !(lookup::exists(&absolute) && absolute.is_symlink()) {
            return Ok(Stub { folder: folder.into(), name: name.into() });
        }
        path = folder.join(fs::read_link(&absolute).map_err(Error::os)?);
    }
    Err(Error::os(Errno::ELOOP))
}

/// Those of the file at `path`, if there is one. Fails unless it is a regular file.
pub fn permissions(path: &Path) -> Result<Option<Permissions>> {
    match lookup::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::os(error)),
        Ok(file) if file.is_file() => Ok(Some(Permissions::of(path, &file))),
        Ok(file) if file.is_dir() => Err(Error::os(Errno::EISDIR)),
        Ok(_) => Err(Error::invalid("only a regular file can be replaced")
            .hint("open a device without `replace`")),
    }
}

/// A rename asks only for the right to change the folder, and would override a write protection.
pub fn check_writable(path: &Path) -> Result<()> {
    match accessat(CWD, path, sys::Access::WRITE_OK, AtFlags::EACCESS) {
        Err(error @ (rustix::io::Errno::ACCESS | rustix::io::Errno::PERM)) => Err(Error::os(error)),
        _ => Ok(()),
    }
}
