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
use crate::storage::{Access, Creation, FileSystem, MOST_LINKS, Permissions, PlainFile};
use crate::subfiling::lookup;
use crate::subfiling::stub::Stub;
use crate::{Error, Result};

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
    // A kill may have left one.
    if lookup::exists(&spare) && lookup::exists(&path) {
        let _ = fs::remove_file(&spare);
    }
    // There may be no old file, or no links.
    let has_spare = fs::hard_link(&path, &spare).is_ok();
    let renamed = fs::rename(draft, &path).map_err(Error::os);
    match (has_spare && renamed.is_err()).then(|| fs::hard_link(&spare, &path)) {
        Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => {
            let hint = format!("if the old file has lost its name, it is now {spare:?}");
            return renamed.map_err(|error| error.hint(hint));
        }
        None if renamed.is_err() => {}
        _ => _ = fs::remove_file(&spare),
    }
    renamed
}

fn spare_name(target: &Stub) -> PathBuf {
    Journal::path(target).with_extension("old")
}

/// Opens a file that another host may be [replacing](rename_over), so that for a moment nothing has
/// the name.
pub fn open_past_commit(path: &Path, access: Access, creation: Creation) -> Result<PlainFile> {
    let open = || PlainFile::open(path, access, creation);
    // A rival's opening removes the journal.
    let signs = |target| [Journal::path(&target), spare_name(&target)];
    let is_under_way =
        || resolve(path).is_ok_and(|it| signs(it).iter().any(|it| lookup::exists(it)));
    let deadline = Instant::now() + LONGEST_COMMIT;
    loop {
        let opened = open();
        let is_missing = opened.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        if !is_missing || !FileSystem::holding(path).needs_care(access.trust) {
            return opened;
        } else if !is_under_way() || Instant::now() > deadline {
            // The commit may have ended since.
            return open();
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
