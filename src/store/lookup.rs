//! Every look-up by name of a stub, a config, a journal or a folder.
//!
//! Another host may just have changed any of them, so each is refreshed first where that is needed.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, FileType, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use rustix::io::Errno;

use crate::store::{Access, Coherence, Mark, forget_stale_name, refresh_content, refresh_name};
use crate::{Error, Result};

thread_local! {
    /// Keeps the many functions of a search from each passing this on.
    static SEARCH: RefCell<Option<Search>> = const { RefCell::new(None) };
}

/// The look-ups of one call.
struct Search {
    coherence: Coherence,
    /// Each path that has been refreshed, and whether its content has.
    refreshed: HashSet<(PathBuf, bool)>,
}

/// Runs `call`, whose look-ups then refresh a path only once, and only where `coherence` asks for it.
pub fn searching<T>(coherence: Coherence, call: impl FnOnce() -> T) -> T {
    let outer = SEARCH.replace(Some(Search { coherence, refreshed: HashSet::new() }));
    let result = call();
    SEARCH.set(outer);
    result
}

fn refresh(path: &Path, with_content: bool) -> io::Result<()> {
    let (coherence, is_due) = SEARCH.with_borrow_mut(|search| match search {
        Some(Search { coherence: Coherence::AssumeCoherent, .. }) => (None, false),
        Some(it) => (Some(it.coherence), it.refreshed.insert((path.into(), with_content))),
        None => (Some(Coherence::Detect), true),
    });
    match coherence {
        None => return Ok(()),
        Some(coherence) if is_due && !with_content => return Ok(refresh_name(path, coherence)?),
        Some(coherence) if is_due => refresh_content(path, coherence)?,
        Some(_) => {}
    }
    // Each listing of the folder since may have led the name back to a file that was replaced.
    forget_stale_name(path);
    Ok(())
}

/// A name in a folder.
#[derive(Debug)]
pub struct Entry {
    pub name: OsString,
    pub inode: u64,
    /// `None` if it could not be had, as for a file that has just been removed.
    pub file_type: Option<FileType>,
}

/// A file's id attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    Id(u64),
    Absent,
    Unsupported,
}

/// Does not follow a symbolic link.
pub fn link_metadata(path: &Path) -> io::Result<Metadata> {
    refresh(path, true).and_then(|()| fs::symlink_metadata(path))
}

pub fn metadata(path: &Path) -> io::Result<Metadata> {
    refresh(path, true).and_then(|()| fs::metadata(path))
}

/// A folder that is absent or cannot be listed, such as a drop box, has no entries.
pub fn list(folder: &Path) -> Result<Vec<Entry>> {
    let convert = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok(Entry { name: entry.file_name(), inode: entry.ino(), file_type: entry.file_type().ok() })
    };
    match refresh(folder, false).and_then(|()| fs::read_dir(folder)) {
        Err(error) if is_out_of_reach(error.kind()) => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(convert).collect())
            .map_err(|error| Error::os(error).about(folder)),
    }
}

/// Opens only a regular file, because opening a pipe waits for its other end.
pub fn open(path: &Path, access: Access) -> Result<File> {
    if !metadata(path).map_err(Error::os)?.is_file() {
        return Err(Error::new(ErrorKind::InvalidData, "it is not a regular file"));
    }
    File::options().read(access.read).write(access.write).open(path).map_err(Error::os)
}

pub fn attribute(path: &Path) -> Result<Attribute> {
    refresh(path, false).map_err(Error::os)?;
    let mut value = [0; 32];
    match rustix::fs::getxattr(path, Mark::ATTRIBUTE, &mut value) {
        Ok(len) => Ok(Mark::parse_id(&value[..len]).map_or(Attribute::Absent, Attribute::Id)),
        Err(Errno::NODATA | Errno::RANGE) => Ok(Attribute::Absent),
        Err(Errno::NOTSUP | Errno::NOSYS | Errno::ACCESS) => Ok(Attribute::Unsupported),
        Err(error) => Err(Error::os(error)),
    }
}

/// The absolute path of the file itself, if `path` is a symbolic link.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let is_link = link_metadata(path).is_ok_and(|file| file.is_symlink());
    if is_link { fs::canonicalize(path) } else { path::absolute(path) }.map_err(Error::os)
}

pub fn exists(path: &Path) -> bool {
    // A name that cannot be refreshed must not pass for a free one.
    refresh(path, false).is_err() || fs::symlink_metadata(path).is_ok()
}

pub fn is_same(one: &Path, another: &Path) -> bool {
    let identity = |path| metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(another))
}

pub fn is_out_of_reach(error: ErrorKind) -> bool {
    matches!(error, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}

/// Runs `call`, and tells whether it found the file. Another replacement may be removing that.
pub fn if_present<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> Result<bool> {
    match exists(path).then(|| call(path)).transpose() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        done => done.map(|done| done.is_some()).map_err(|error| Error::os(error).about(path)),
    }
}

pub fn remove_file(path: &Path) -> Result<()> {
    if_present(path, |path| fs::remove_file(path)).map(drop)
}
