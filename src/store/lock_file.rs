//! A file that exists only to be locked, by processes of any host.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::range_lock::{self, Kind};
use super::{Coherence, refresh_name};
use crate::hash::unique_number;
use crate::{Error, Result};

/// How long a rival is given to go. It may be only trying too, or removing the lock file.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_MICROS: u64 = 20_000;
const FIRST_BYTE: Range<u64> = 0..1;

/// Repeats an `attempt` that meets a rival, and so gives `None`. Gives `None` itself if locks fail.
pub fn persist<T>(
    attempt: impl Fn() -> io::Result<Option<T>>,
    busy: impl FnOnce() -> Error,
) -> Result<Option<T>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let is_last = Instant::now() > deadline;
        match attempt() {
            Ok(None) if is_last => return Err(busy()),
            // Rivals must not keep step.
            Ok(None) => {
                thread::sleep(Duration::from_micros(unique_number() % LONGEST_PAUSE_MICROS))
            }
            locked => return Ok(locked.ok().flatten()),
        }
    }
}

/// A descriptor that has locks.
#[derive(Debug)]
pub struct Locked(pub File);

impl Drop for Locked {
    /// Closing is not enough: a child process may have a copy, and FUSE closes in the background.
    fn drop(&mut self) {
        let _ = range_lock::unlock_all(&self.0);
    }
}

/// Only the holder of its write lock removes it, and whoever locks it then checks that it has its name.
#[derive(Debug)]
pub struct LockFile {
    /// `None` only during the drop.
    file: Option<Locked>,
    path: PathBuf,
}

impl LockFile {
    /// Fails as `busy` if a rival stays. Gives `None` if locks fail.
    pub fn new(path: &Path, kind: Kind, busy: impl FnOnce() -> Error) -> Result<Option<Self>> {
        persist(|| Self::try_lock(path.into(), kind), busy)
    }

    fn try_lock(path: PathBuf, kind: Kind) -> io::Result<Option<Self>> {
        let lock = || {
            let mut options = File::options();
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
            options.read(true).write(true).custom_flags(flags);
            // Another user's opening must be able to lock it too.
            let open_to_all = |it: &File| _ = it.set_permissions(Permissions::from_mode(0o666));
            let made = options.clone().create_new(true).open(&path).inspect(open_to_all);
            // With `O_CREAT`, a sticky folder would refuse another user's file.
            let file = Locked(match made {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => options.open(&path),
                made => made,
            }?);
            let is_held =
                range_lock::try_lock(&file.0, kind, FIRST_BYTE)? && has_name(&file.0, &path)?;
            io::Result::Ok(is_held.then_some(file))
        };
        match lock().map_err(|error| (error.raw_os_error().map(Errno::from_raw_os_error), error)) {
            Ok(file) => Ok(file.map(|file| Self { file: Some(file), path })),
            // Its last holder has just removed it, unless the folder is gone.
            Err((Some(Errno::NOENT | Errno::STALE), _)) => {
                refresh_name(&path, Coherence::Detect)?;
                fs::metadata(path.with_file_name(".")).map(|_| None)
            }
            // There are no locks here, so nobody holds it.
            Err((Some(Errno::NOSYS | Errno::NOLCK | Errno::OPNOTSUPP), error)) => {
                fs::remove_file(&path).and(Err(error))
            }
            Err((_, error)) => Err(error),
        }
    }

    fn remove_if_last(&self, file: Locked) -> io::Result<()> {
        let lock = || range_lock::try_lock(&file.0, Kind::Write, FIRST_BYTE);
        // Two creators that leave together must not each see the other stay.
        if lock()? || {
            range_lock::unlock_all(&file.0)?;
            lock()? && has_name(&file.0, &self.path)?
        } {
            // NFS and FUSE would give a file that is removed while open another name, and for a while.
            let unused = self.path.with_extension("unlocked");
            fs::rename(&self.path, &unused)?;
            drop(file);
            fs::remove_file(unused)?;
        }
        Ok(())
    }
}

impl Drop for LockFile {
    /// One that stays does no harm, and its next holder removes it.
    fn drop(&mut self) {
        let _ = self.file.take().map(|file| self.remove_if_last(file));
    }
}

fn has_name(file: &File, path: &Path) -> io::Result<bool> {
    refresh_name(path, Coherence::Detect)?;
    Ok(fs::metadata(path)?.ino() == file.metadata()?.ino())
}
